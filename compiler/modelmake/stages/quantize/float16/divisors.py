"""Finds the values whose smallest elements matter: divisors, and the operands of logarithms and roots."""

from collections.abc import Collection, Mapping

from onnx import NodeProto

from modelmake.stages.onnx.protos import attribute
from modelmake.stages.quantize.float16.extremes import KEEPING_SCALE, Extremes
from modelmake.stages.quantize.float16.flow import MOVING, Flow
from modelmake.stages.quantize.float16.limits import LOW, SMALLEST
from modelmake.stages.quantize.float16.magnitudes import Magnitude

COMPARING = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal")
_MAGNIFYING = {"Div": 1, "Reciprocal": 0, "Log": 0, "Sqrt": 0, "Pow": 0, "ReduceLogSum": 0}
# Operators that make very small numbers of ordinary ones.
_SHRINKING = {"Pow", "Exp", "Softmax", "Sigmoid", "Softplus", "ReduceSumSquare", "ReduceL2", "ReduceProd"}
_PASSING = KEEPING_SCALE | {"Mul", "Div", "Sqrt", "Relu"}


def magnified(flow: Flow, node: NodeProto) -> str | None:
    """The operand whose smallest elements decide the node's result, if it has one."""
    if node.op_type not in _MAGNIFYING or node.domain:
        return None
    if node.op_type == "Pow" and node.input[1] in flow.constants and (flow.array(node.input[1]) >= 1).all():
        return None
    return str(node.input[_MAGNIFYING[node.op_type]])


def near_zero(
    flow: Flow, extremes: Extremes, seen: Mapping[str, Magnitude], known: Collection[str]
) -> set[str]:
    """The values that are `known` to be too small or are magnified when they are, and their origins."""
    small, sources = set(known), set(extremes.small)
    for node in flow.nodes:
        if _shrinks(flow, node, sources) or _has_small_floor(node):
            sources.update(node.output)
    pending = list(known)
    for node in flow.nodes:
        if (name := magnified(flow, node)) and _gets_small(flow, name, extremes, seen):
            small.add(name)
            pending.append(name)
        elif node.op_type in COMPARING and any(n in extremes.small for n in node.input):
            pending += node.input
    visited = set()
    while pending:
        if (name := pending.pop()) in sources and name not in visited:
            visited.add(name)
            producer = flow.producers.get(name)
            if producer and _is_source(producer):
                small.update(_mean(flow, producer.input[0]))
            elif producer:
                pending += producer.input
    return set(flow.floats(list(small | visited)))


def _mean(flow: Flow, name: str) -> list[str]:
    """The values from a mean's sum on, if `name` is a mean. In mean(x²) - mean(x)², most digits cancel."""
    path = []
    while producer := flow.producers.get(name):
        path.append(name)
        if producer.op_type in ("ReduceSum", "ReduceMean", "GlobalAveragePool"):
            return path
        operands = [operand for operand in flow.floats(producer.input) if operand not in flow.constants]
        if len(operands) != 1 or producer.op_type not in {*MOVING, "Mul", "Div"}:
            break
        name = operands[0]
    return []


def _gets_small(flow: Flow, name: str, extremes: Extremes, seen: Mapping[str, Magnitude]) -> bool:
    if name in extremes.spans:
        return 0 < extremes.spans[name].smallest < SMALLEST
    if name in flow.producers and _has_small_floor(flow.producers[name]):
        return True
    return name in extremes.small or (name in seen and seen[name].smallest < LOW)


def _has_small_floor(node: NodeProto) -> bool:
    """Whether a Clip has a tiny lower bound as an attribute, where it was before opset 11."""
    return node.op_type == "Clip" and 0 < attribute(node, "min", 0) < SMALLEST


def _is_source(node: NodeProto) -> bool:
    return node.op_type in _SHRINKING or (node.op_type == "Mul" and node.input[0] == node.input[1])


def _shrinks(flow: Flow, node: NodeProto, sources: set[str]) -> bool:
    """Whether a node makes very small numbers, or passes them on."""
    if _is_source(node):
        return True
    if not sources.intersection(node.input):
        return False
    if node.op_type == "MatMul":  # A filter bank, as between a power spectrum and its logarithm.
        return any(name in flow.constants and flow.array(name).min(initial=0) >= 0 for name in node.input)
    return node.op_type in _PASSING
