"""Puts each node after those that it reads. Converters often do not, and ONNX Runtime lets that pass."""

import onnx

from modelmake.core.base.errors import StageError
from modelmake.stages.onnx.protos import assign
from modelmake.stages.onnx.scopes import all_graphs, used_names


def sort_nodes(main: onnx.GraphProto, label: str) -> None:
    # Inner graphs first, since moving a node copies those that it holds.
    for graph in reversed(all_graphs(main)):
        order = _order(graph, label)
        if order != sorted(order):
            assign(graph.node, [graph.node[index] for index in order])


def _order(graph: onnx.GraphProto, label: str) -> list[int]:
    makers = {name: index for index, node in enumerate(graph.node) for name in node.output}
    needs = [sorted(makers[name] for name in used_names(node) if name in makers) for node in graph.node]
    done: dict[int, None] = {}
    entered: set[int] = set()
    pending = list(reversed(range(len(needs))))
    while pending:
        index = pending[-1]
        missing = [need for need in needs[index] if need not in done]
        if not missing:
            done[pending.pop()] = None
        elif index in entered:
            raise StageError(
                f'{label} is not valid: "{graph.node[index].output[0]}" is computed from itself.\n'
                "Export it again."
            )
        else:
            entered.add(index)
            pending += missing
    return list(done)
