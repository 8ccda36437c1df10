"""Moves the weights of Constant nodes and of subgraphs to the main graph's initializers."""

from collections import Counter

import onnx

from modelmake.stages.onnx.protos import FREE_INITIALIZERS, STANDARD, constant_tensor
from modelmake.stages.onnx.scopes import Names, all_graphs, defined_names, rename_values
from modelmake.stages.onnx.split.structure import Structure


def hoist_weights(model: onnx.ModelProto, structure: Structure) -> tuple[list[onnx.TensorProto], list[str]]:
    """Return the main graph's weights, the moved ones last, and the names of those from Constant nodes."""
    main = model.graph
    weights = [tensor for tensor in main.initializer if structure.is_weight(tensor.name, tensor)]
    graphs = all_graphs(main)
    definitions = Counter(name for graph in graphs for name in defined_names(graph))
    names = Names(definitions)
    from_nodes: list[str] = []
    for graph in graphs:
        found = _remove_constants(graph, structure)
        constants = [tensor.name for tensor in found]
        returned: set[str] = set()
        if graph is not main:
            found += _remove_initializers(graph, structure)
            # A subgraph cannot return an outer value as it is.
            returned = {value.name for value in graph.output}
        renamed = {
            t.name: names.fresh(t.name) for t in found if definitions[t.name] > 1 or t.name in returned
        }
        if renamed:
            _rename_inside(graph, renamed)
        from_nodes += [renamed.get(name, name) for name in constants]
        for tensor in found:
            tensor.name = renamed.get(tensor.name, tensor.name)
            main.initializer.append(tensor)
            weights.append(main.initializer[-1])
            if model.ir_version < FREE_INITIALIZERS:
                main.input.append(
                    onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                )
    return weights, from_nodes


def _rename_inside(graph: onnx.GraphProto, renamed: dict[str, str]) -> None:
    """Rename values, while the graph's outputs keep their names."""
    outputs = [value.name for value in graph.output]
    rename_values(graph, renamed)
    for value, name in zip(graph.output, outputs, strict=True):
        value.name = name
    graph.node.extend(
        onnx.helper.make_node("Identity", [new], [old]) for old, new in renamed.items() if old in outputs
    )


def _remove_initializers(graph: onnx.GraphProto, structure: Structure) -> list[onnx.TensorProto]:
    inputs = {value.name for value in graph.input}
    moved = [
        i for i, t in enumerate(graph.initializer) if t.name not in inputs and structure.is_weight(t.name, t)
    ]
    return [graph.initializer.pop(index) for index in reversed(moved)][::-1]


def _remove_constants(graph: onnx.GraphProto, structure: Structure) -> list[onnx.TensorProto]:
    """A scalar in a Constant node is a literal of the model's code, and stays."""
    moved = {}
    for index, node in enumerate(graph.node):
        tensor = constant_tensor(node) if node.op_type == "Constant" and node.domain in STANDARD else None
        if tensor is not None and tensor.dims and structure.is_weight(node.output[0], tensor):
            tensor.name = node.output[0]
            moved[index] = tensor
    for index in reversed(moved):
        del graph.node[index]
    return list(moved.values())
