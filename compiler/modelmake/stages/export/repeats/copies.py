"""Puts a copy of its original's nodes in the place of each repeated layer."""

from collections.abc import Iterator, Mapping, Sequence

import onnx_ir as ir
from onnx_ir.tensor_adapters import TorchTensor

from modelmake.stages.export.repeats.marks import BEGIN, DOMAIN, END, REPEAT
from modelmake.stages.export.repeats.survey import Repeat
from modelmake.stages.torch.flat_module import FlatModule
from modelmake.stages.torch.locate import SCOPES
from modelmake.stages.torch.tensors import registered_tensors


class NotRepeatable(Exception):
    """The traced graph does not have a layer's nodes apart from the rest."""


def fill_in(model: ir.Model, flat: FlatModule, repeats: Mapping[str, Repeat], outputs: Sequence[str]) -> None:
    """Replace the marks in `model`, which is the trace of `flat` and has these `outputs`."""
    graph = model.graph
    marks = {(n.op_type, n.attributes["layer"].as_string()): n for n in graph if n.domain == DOMAIN}
    # The exporter has left out the weights that nothing used.
    for name, weight in registered_tensors(flat).items():
        if name not in graph.initializers and not repeats.keys().isdisjoint(_modules_above(name)):
            tensor = TorchTensor(weight, name)
            graph.register_initializer(ir.val(name, tensor.dtype, tensor.shape, const_value=tensor))
    inputs = [spec.name for spec in flat.signature.inputs]
    given = {**dict(zip(inputs, graph.inputs, strict=False)), **graph.initializers}
    results = dict(zip(outputs, graph.outputs, strict=True))
    positions = {name: position for position, name in enumerate(outputs)}
    bodies: dict[str, list[ir.Node]] = {}
    try:
        for name, repeat in repeats.items():
            original, place = repeat.original, marks[REPEAT, name]
            begin, end = marks[BEGIN, original], marks[END, original]
            values = {given[old]: given[new] for old, new in repeat.names.items() if old in given}
            values[begin.outputs[0]] = _operand(place)
            handed_on = {new: results[old] for old, new in repeat.names.items() if old in results}
            if original not in bodies:
                bodies[original] = _between(graph, set(values), {_operand(end), *handed_on.values()})
            graph.insert_before(place, [_copy(node, values, original, name) for node in bodies[original]])
            place.replace_input_with(0, values[_operand(end)])
            for output, value in handed_on.items():
                graph.outputs[positions[output]] = values[value]
    except KeyError as error:
        raise NotRepeatable(f"it lacks {error}") from error
    for mark in marks.values():
        mark.outputs[0].replace_all_uses_with(_operand(mark), replace_graph_outputs=True)
        graph.remove(mark, safe=True)
    model.opset_imports.pop(DOMAIN, None)


def _modules_above(name: str) -> Iterator[str]:
    while name := name.rpartition(".")[0]:
        yield name


def _operand(mark: ir.Node) -> ir.Value:
    assert mark.inputs[0]
    return mark.inputs[0]


def _between(graph: ir.Graph, sources: set[ir.Value], results: set[ir.Value]) -> list[ir.Node]:
    """The nodes that compute `results` from `sources`. What does not depend on those, all layers share."""
    following, reached = [], set(sources)
    for node in graph:
        if any(attribute.type == ir.AttributeType.GRAPH for attribute in node.attributes.values()):
            raise NotRepeatable(f"it has the operator {node.op_type}, with a graph inside")
        # Every cache is as long as the others.
        is_length = node.op_type == "Shape" and _operand(node).is_graph_input()
        if node.domain != DOMAIN and not is_length and not reached.isdisjoint(node.inputs):
            following.append(node)
            reached.update(node.outputs)
    needed: set[ir.Value | None] = set(results)
    for node in reversed(following):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.inputs)
    return [node for node in following if not needed.isdisjoint(node.outputs)]


def _copy(node: ir.Node, values: dict[ir.Value, ir.Value], original: str, layer: str) -> ir.Node:
    """A node of `original` for `layer`. It reads the counterparts in `values`, and adds its own to them."""
    number = layer.rpartition(".")[2]
    scopes = node.metadata_props.get(SCOPES, "[]").replace(f"{original}.", f"{layer}.")
    copy = ir.Node(
        node.domain,
        node.op_type,
        [value and values.get(value, value) for value in node.inputs],
        node.attributes.values(),
        outputs=[ir.Value(name=f"{v.name}_in_{number}", type=v.type, shape=v.shape) for v in node.outputs],
        version=node.version,
        name=f"{node.name}_in_{number}",
        metadata_props={SCOPES: scopes.replace(f"{original}'", f"{layer}'")},
    )
    values.update(zip(node.outputs, copy.outputs, strict=True))
    return copy
