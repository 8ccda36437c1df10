"""Rewrites a folded model in float16, but for the nodes that are to stay in float32.

Every value keeps its name, in the type of the node that gives it. A reader that needs the other type gets a
Cast, so there is none between two nodes of one type. The inputs and outputs of each graph keep their types.
"""

from collections import ChainMap
from collections.abc import Collection

import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper

from modelmake.stages.onnx.protos import assign, attribute
from modelmake.stages.onnx.scopes import all_graphs, subgraphs, unused_names
from modelmake.stages.quantize.float16.flow import MOVING, Flow
from modelmake.stages.recipes.stored import Result
from modelmake.stages.recipes.writer import Recipes

# Operators that count, rank, accumulate, or read bits or scales, or that common runtimes have no float16
# kernel for.
_ALWAYS_FLOAT32 = frozenset(
    """BitCast CumProd CumSum DFT DequantizeLinear Det QuantizeLinear Range ReduceProd RoiAlign STFT TopK
    Upsample""".split()  # noqa: SIM905
)
# Operators that take either type as it comes.
_INDIFFERENT = ("Shape", "Size", "Cast")


def to_float16(
    model: onnx.ModelProto, recipes: Recipes, excluded: Collection[str], kept: Collection[str]
) -> tuple[int, int]:
    """Rewrite `model`. Count the nodes that could be float16 if none were `kept`, and those that are."""
    flow = Flow(model)
    able = {node.name: places for node in flow.nodes if (places := _narrow_inputs(flow, node))}
    able = {name: places for name, places in able.items() if name not in excluded}
    narrow = {name: places for name, places in able.items() if name not in kept}
    for name in _moves_between(flow, narrow):
        del narrow[name]
    _Converter(flow, recipes, narrow, {*excluded, *kept}).convert(model.graph, ChainMap())
    return len(able), len(narrow)


def _narrow_inputs(flow: Flow, node: NodeProto) -> set[int]:
    """The places of the inputs that become float16 with the node. There are none if it cannot."""
    sides = flow.parameters(node)
    if sides is None or node.op_type in (*_ALWAYS_FLOAT32, *_INDIFFERENT) or any(subgraphs(node)):
        return set()
    if node.domain not in ("", "com.microsoft") or _crashes_onnxruntime(flow, node):
        return set()
    if attribute(node, "reduction", b"none") != b"none" and node.op_type.startswith("Scatter"):
        return set()
    inputs, outputs = sides
    if any(flow.types.get(p.name) == 0 for p in (*inputs, *outputs)) or "Sequence" in node.op_type:
        return set()
    if node.op_type == "Resize":
        inputs = inputs[:1]  # The others are coordinates.
    places = {index for index, p in enumerate(inputs) if flow.is_float32(p.name) and p.takes_both}
    variables = {inputs[index].variable for index in places}
    if any(flow.is_float32(p.name) and p.variable not in variables for p in outputs):
        return set()
    return places


def _crashes_onnxruntime(flow: Flow, node: NodeProto) -> bool:
    """Whether ONNX Runtime would crash on the node in float16.

    It does so while it fuses a Transpose of the batch axis into a MatMul, as after an LSTM.
    """
    order = attribute(node, "perm", []) if node.op_type == "Transpose" else []
    readers = flow.readers.get(node.output[0], ())
    return len(order) > 2 and order[0] != 0 and any(reader.op_type == "MatMul" for reader in readers)


def _moves_between(flow: Flow, narrow: Collection[str]) -> set[str]:
    """The nodes that would only round what they move from float32 nodes to float32 nodes."""
    moves: set[str] = set()
    for node in flow.nodes:
        sources = [flow.producers.get(n) for n in flow.floats(node.input) if n not in flow.constants]
        from_float32 = all(
            source and (source.name not in narrow or source.name in moves) for source in sources
        )
        if node.name in narrow and node.op_type in MOVING and sources and from_float32:
            moves.add(node.name)
    for node in reversed(flow.nodes):
        readers = [reader.name for name in node.output for reader in flow.readers.get(name, ())]
        if any(reader in narrow and reader not in moves for reader in readers):
            moves.discard(node.name)
    return moves


class _Converter:
    def __init__(
        self, flow: Flow, recipes: Recipes, narrow: dict[str, set[int]], fixed: Collection[str]
    ) -> None:
        self._flow, self._recipes, self._narrow = flow, recipes, narrow
        self._names = unused_names(flow.model.graph)
        self._edges = {v.name for g in all_graphs(flow.model.graph) for v in (*g.input, *g.output)}
        self._halves = {n for node in flow.nodes if node.name in narrow for n in flow.floats(node.output)}
        # A stored value, or one that is cast from another type, is float16 if all its readers want that.
        free = {tensor.name for graph in all_graphs(flow.model.graph) for tensor in graph.initializer}
        free |= {node.output[0] for node in flow.nodes if node.op_type == "Cast" and node.name not in fixed}
        self._halves |= {name for name in free - self._edges if self._is_read_as_float16(name)}

    def convert(self, graph: GraphProto, outer: ChainMap[str, str]) -> None:
        """Convert one graph in place.

        `outer` has, for values of the enclosing graphs, the name under which they have the other type.
        """
        twins, nodes = outer.new_child(), list[NodeProto]()
        for tensor in graph.initializer:
            if tensor.name in self._halves:
                half = Result(tensor.name, TensorProto.FLOAT16, tensor.dims)
                tensor.CopyFrom(*self._recipes.step("convert", [tensor], [half]))
        for node in graph.node:
            for body in subgraphs(node):
                self.convert(body, twins)
            for index, name in enumerate(node.input):
                wants_half = self._wants_float16(node, index)
                if not self._flow.is_float32(name) or wants_half in (None, name in self._halves):
                    continue
                if name not in twins:
                    twins[name] = self._twin(name, wants_half)
                    nodes.append(self._cast(name, twins[name], wants_half))
                node.input[index] = twins[name]
            nodes.append(node)
            if node.op_type == "Cast" and node.output[0] in self._halves:
                next(entry for entry in node.attribute if entry.name == "to").i = TensorProto.FLOAT16
            for index, name in enumerate(node.output):
                if name in self._halves and name in self._edges:
                    self._halves.remove(name)
                    node.output[index] = twins[name] = self._twin(name, True)
                    nodes.append(self._cast(twins[name], name, False))
        assign(graph.node, nodes)
        for value in graph.value_info:
            if value.name in self._halves:
                value.type.tensor_type.elem_type = TensorProto.FLOAT16

    def _wants_float16(self, node: NodeProto, index: int) -> bool | None:
        """Whether a node's input must be float16 or float32. None if either type will do."""
        if node.op_type in _INDIFFERENT and not node.domain:
            return None
        return index in self._narrow.get(node.name, ())

    def _is_read_as_float16(self, name: str) -> bool:
        wishes = {
            self._wants_float16(reader, index)
            for reader in self._flow.readers.get(name, ())
            for index, operand in enumerate(reader.input)
            if operand == name
        }
        return self._flow.is_float32(name) and wishes == {True}

    def _twin(self, name: str, is_half: bool | None) -> str:
        return self._names.fresh(f"{name}/{'float16' if is_half else 'float32'}")

    def _cast(self, source: str, result: str, is_half: bool | None) -> NodeProto:
        kind = TensorProto.FLOAT16 if is_half else TensorProto.FLOAT
        return helper.make_node("Cast", [source], [result], self._names.fresh(f"{result}/Cast"), to=kind)
