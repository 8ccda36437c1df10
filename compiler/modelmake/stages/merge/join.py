"""Copies the parts' graphs into one, with every name made unique and every connection made by name."""

from collections import Counter
from collections.abc import Sequence

import onnx

from modelmake.stages.merge.wiring import Port, Wiring
from modelmake.stages.onnx.protos import assign
from modelmake.stages.onnx.scopes import Names, all_nodes, defined_names, rename_values
from modelmake.stages.onnx.slots import Slot, slot_of


def join_graphs(
    joined: onnx.GraphProto,
    graphs: Sequence[onnx.GraphProto],
    prefixes: Sequence[str],
    tables: Sequence[Sequence[int]],
    wiring: Wiring,
) -> None:
    """Fill `joined`, which has its inputs and outputs. `tables[part][i]` is a weight table's new place."""
    values, nodes = Names([*wiring.inputs, *wiring.outputs]), Names()
    names: dict[Port | str, str] = {name: name for name in wiring.inputs}
    for name, port in wiring.outputs.items():
        names.setdefault(wiring.origin(port), name)
    weights: dict[tuple[Slot, int, tuple[int, ...]], str] = {}
    # An input of the composite that feeds just one input can keep that one's default value.
    uses = Counter(source for feed in wiring.feeds for source in feed.values() if isinstance(source, str))
    only_used_once: set[Port | str] = {name for name, count in uses.items() if count == 1}
    for part in wiring.order:
        graph, prefix = graphs[part], prefixes[part]
        own = {name: names[wiring.origin(source)] for name, source in wiring.feeds[part].items()}
        replaced = {name for name, source in wiring.feeds[part].items() if source not in only_used_once}
        for tensor in graph.initializer:
            if slot := slot_of(tensor):
                slot = Slot(tables[part][slot.table], slot.name)
                next(entry for entry in tensor.external_data if entry.key == "location").value = slot.location
                # A part that comes twice would otherwise have its weights written twice.
                if tensor.name not in own and Port(part, tensor.name) not in names:
                    key = (slot, tensor.data_type, tuple(tensor.dims))
                    if key in weights:
                        replaced.add(tensor.name)
                    else:
                        weights[key] = values.fresh(prefix + tensor.name)
                    names[Port(part, tensor.name)] = weights[key]
        for name in defined_names(graph):
            if name not in own:
                own[name] = names.get(Port(part, name)) or values.fresh(prefix + name)
                names[Port(part, name)] = own[name]
        dense = [tensor for tensor in graph.initializer if tensor.name not in replaced]
        sparse = [tensor for tensor in graph.sparse_initializer if tensor.values.name not in replaced]
        typed = [
            v
            for v in (*graph.value_info, *graph.output)
            if v.name not in wiring.feeds[part] and v.name in own
        ]

        rename_values(graph, own, lambda name, prefix=prefix: values.fresh(prefix + name))  # type: ignore[misc]
        for node in all_nodes(graph.node):
            if node.name:
                node.name = nodes.fresh(prefix + node.name)
        joined.node.extend(graph.node)
        joined.initializer.extend(dense)
        joined.sparse_initializer.extend(sparse)
        joined.value_info.extend(typed)
        joined.quantization_annotation.extend(graph.quantization_annotation)

    for name, port in wiring.outputs.items():
        if (source := names[wiring.origin(port)]) != name:
            joined.node.append(onnx.helper.make_node("Identity", [source], [name]))
    inner = {value.name: value for value in joined.value_info if value.name not in wiring.outputs}
    assign(joined.value_info, inner.values())
