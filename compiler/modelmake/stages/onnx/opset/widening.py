"""Computes in a wider type, where an older operator lacks the node's own and the result is the same."""

from collections.abc import Iterator

from onnx import TensorProto as T
from onnx.defs import OpSchema

from modelmake.stages.onnx.opset.schemas import variables
from modelmake.stages.onnx.opset.site import Site, Value

_Wider = dict[int, tuple[int, ...]]

_WIDER_FLOATS: _Wider = {T.BFLOAT16: (T.FLOAT,), T.FLOAT16: (T.FLOAT,)}
_WIDER_INTEGERS: _Wider = {
    **dict.fromkeys((T.BOOL, T.INT8, T.UINT8, T.INT16, T.UINT16), (T.INT32, T.INT64)),
    **dict.fromkeys((T.INT32, T.UINT32), (T.INT64,)),
}
_FLOATS_FOR_INTEGERS: _Wider = {
    **dict.fromkeys((T.BOOL, T.INT8, T.UINT8, T.INT16, T.UINT16), (T.FLOAT,)),
    **dict.fromkeys((T.INT32, T.UINT32), (T.DOUBLE,)),
}

# Operators that move, compare or choose among their inputs, so any type that holds the values will do.
_CHOOSING = frozenset(
    """ArgMax ArgMin Clip Compress Concat DepthToSpace Equal Expand Flatten Gather GatherElements GatherND
    Greater GreaterOrEqual Identity Less LessOrEqual Max MaxPool Min NonZero OneHot Pad ReduceMax ReduceMin
    Relu Reshape ReverseSequence Shape Sign Size Slice SpaceToDepth Split Squeeze Tile TopK Transpose Trilu
    Unique Unsqueeze Where""".split()  # noqa: SIM905
)
# Casting an integer back drops its high bits, just as overflow would have.
_WRAPPING = frozenset(("Abs", "Add", "CumSum", "Div", "Mod", "Mul", "Neg", "Sub"))
# Operators whose output type is set by an attribute or a subgraph, or for which the bits themselves matter.
_FIXED = frozenset(
    """Bernoulli BitCast Cast CastLike Constant ConstantOfShape EyeLike If Loop RandomNormal RandomNormalLike
    RandomUniform RandomUniformLike Scan""".split()  # noqa: SIM905
)


def widen(site: Site, schema: OpSchema, variable: str, wide: int) -> list[Value]:
    """Write the node with the type `wide` for one type variable, and cast its results back."""
    node, (chosen, narrow) = site.node, _inputs_of(site, schema, variable)
    operands = [value.cast(wide) if value and value.name in chosen else value for value in site.inputs]
    results = site.ops(len(node.output), schema.name, *operands, opset=site.target, **site.attributes)
    typed = variables(schema, (), [value.name for value in results])
    return [
        value.cast(narrow) if own == variable else value
        for (own, _), value in zip(typed, results, strict=True)
    ]


def _inputs_of(site: Site, schema: OpSchema, variable: str) -> tuple[list[str], int]:
    """The inputs that have a type variable, and their element type."""
    names = [name for own, name in variables(schema, site.node.input, ()) if own == variable]
    return names, next(filter(None, (Value(site, name).dtype for name in names)), 0)


def wider_types(site: Site, schema: OpSchema, variable: str) -> Iterator[int]:
    """The types that could stand in for that of a type variable, the best first."""
    operator, dtype = schema.name, _inputs_of(site, schema, variable)[1]
    if operator not in _FIXED:
        yield from _WIDER_FLOATS.get(dtype, ())
    if operator in _CHOOSING | _WRAPPING:
        yield from _WIDER_INTEGERS.get(dtype, ())
    if operator in _CHOOSING:
        yield from _FLOATS_FOR_INTEGERS.get(dtype, ())
    if dtype == T.UINT64 and operator in ("Add", "Equal", "Mul", "Sub", "Where"):
        yield T.INT64  # No wider, but the cast keeps every bit, and these do not care about the sign.
