"""Computes in a wider type, where an older operator lacks the node's own and the result is the same."""

from collections.abc import Callable, Iterator

from onnx import TensorProto as T
from onnx.defs import OpSchema

from modelmake.stages.onnx.opset.schemas import formal_types
from modelmake.stages.onnx.opset.site import Site, Value

_WIDER_FLOATS = {T.BFLOAT16: (T.FLOAT,), T.FLOAT16: (T.FLOAT,)}
_WIDER_INTEGERS = {
    **dict.fromkeys((T.BOOL, T.INT8, T.UINT8, T.INT16, T.UINT16), (T.INT32, T.INT64)),
    **dict.fromkeys((T.INT32, T.UINT32), (T.INT64,)),
}
_FLOATS_FOR_INTEGERS = {
    **dict.fromkeys((T.BOOL, T.INT8, T.UINT8, T.INT16, T.UINT16), (T.FLOAT,)),
    **dict.fromkeys((T.INT32, T.UINT32), (T.DOUBLE,)),
}

# These move, compare or choose among their inputs, so any type that holds the values will do.
_CHOOSING = frozenset(
    """ArgMax ArgMin Clip Compress Concat DepthToSpace Equal Expand Flatten Gather GatherElements GatherND
    Greater GreaterOrEqual Identity Less LessOrEqual Max MaxPool Min NonZero OneHot Pad ReduceMax ReduceMin
    Relu Reshape ReverseSequence Shape Sign Size Slice SpaceToDepth Split Squeeze Tile TopK Transpose Trilu
    Unique Unsqueeze Where""".split()  # noqa: SIM905
)
# Casting an integer back drops its high bits, just as overflow would have.
_WRAPPING = frozenset(("Abs", "Add", "CumSum", "Div", "Mod", "Mul", "Neg", "Sub"))
# Their output's type is set by an attribute or a subgraph, or the bits themselves matter.
_FIXED = frozenset(
    """Bernoulli BitCast Cast CastLike Constant ConstantOfShape EyeLike If Loop RandomNormal RandomNormalLike
    RandomUniform RandomUniformLike Scan""".split()  # noqa: SIM905
)


def widen(site: Site, schema: OpSchema, variable: str, fits: Callable[[int], bool]) -> list[Value] | None:
    """Write the node with a wider type for `variable`, if there is one that `fits`."""
    formal_inputs, formal_outputs = formal_types(schema.name, schema.since_version)
    inputs = site.inputs
    chosen = [
        v for i, v in enumerate(inputs) if v and formal_inputs[min(i, len(formal_inputs) - 1)] == variable
    ]
    narrow = next((value.dtype for value in chosen if value.dtype), 0)
    wide = next(filter(fits, _candidates(schema.name, narrow)), None)
    if wide is None:
        return None
    operands = [value.cast(wide) if value and value in chosen else value for value in inputs]
    results = site.ops(len(site.node.output), schema.name, *operands, opset=site.target, **site.attributes)
    return [
        value.cast(narrow) if formal_outputs[min(index, len(formal_outputs) - 1)] == variable else value
        for index, value in enumerate(results)
    ]


def _candidates(operator: str, dtype: int) -> Iterator[int]:
    if operator not in _FIXED:
        yield from _WIDER_FLOATS.get(dtype, ())
    if operator in _CHOOSING | _WRAPPING:
        yield from _WIDER_INTEGERS.get(dtype, ())
    if operator in _CHOOSING:
        yield from _FLOATS_FOR_INTEGERS.get(dtype, ())
    if dtype == T.UINT64 and operator in ("Add", "Equal", "Mul", "Sub", "Where"):
        yield T.INT64  # No wider, but the cast keeps every bit, and these do not care about the sign.
