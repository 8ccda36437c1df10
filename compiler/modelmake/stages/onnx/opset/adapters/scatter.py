"""Operators that write into a copy of a tensor."""

from onnx import TensorProto as T

from modelmake.stages.onnx.opset.registry import Replacement, lowers, raises
from modelmake.stages.onnx.opset.schemas import Blocked
from modelmake.stages.onnx.opset.site import Site, Value, tensor_type

_COMBINE = {"add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


@raises(11, "Scatter")
def renamed(at: Site) -> Replacement:
    return at.op("ScatterElements", *at.inputs, **at.attributes)


@lowers(29, "GatherND", "ScatterND", "ScatterElements")
def mean_and_narrow_indices(at: Site) -> Replacement:
    """int32 indices are widened like any type that an opset lacks."""
    if at.get("reduction") == "mean":
        raise Blocked("it takes the mean of its updates, which needs opset 29")
    return None


@lowers(18, "ScatterElements", "ScatterND")
@lowers(16, "ScatterElements", "ScatterND")
def reduction(at: Site) -> Replacement:
    kind = at.get("reduction")
    if kind == "none" or (at.version == 18 and kind in ("add", "mul")):
        return None
    data, indices, updates = at[0], at[1].cast(T.INT64), at[2]
    shape = data.op("Shape")
    # Gathering from a tensor that holds its own offsets tells where each update goes.
    offsets = at.op("Range", 0, data.op("Size"), 1).reshape(shape)
    if at.node.op_type == "ScatterND":
        places = offsets.op("GatherND", indices)
    else:
        places = offsets.op("GatherElements", indices, axis=at.get("axis"))
    flat = [value.op("Reshape", [-1]) for value in (data, places, updates)]
    return _in_rounds(at, _COMBINE[kind], *flat).reshape(shape)


def _in_rounds(at: Site, combine: str, data: Value, places: Value, updates: Value) -> Value:
    """Each round applies one update for each place, until none is left."""
    if data.known_dtype() == T.BOOL:
        combine = "Or" if combine in ("Add", "Max") else "And"

    def one_round(_: Value, __: Value, result: Value, places: Value, updates: Value) -> list[Value]:
        # Of the updates that share a place, it does not matter whose number is the one that stays there.
        numbers = places.positions(0)
        owners = at.op("Expand", 0, result.op("Shape")).op("ScatterElements", places, numbers)
        won = owners.op("Gather", places).op("Equal", numbers)
        now, values = (value.op("Compress", won, axis=0) for value in (places, updates))
        result = result.op("ScatterElements", now, result.op("Gather", now).op(combine, values))
        places, updates = (value.op("Compress", ~won, axis=0) for value in (places, updates))
        return [places.op("Size") > 0, result, places, updates]

    vectors = [tensor_type(dtype, [None]) for dtype in (data.dtype, T.INT64, data.dtype)]
    body = at.subgraph(one_round, tensor_type(T.INT64, []), tensor_type(T.BOOL, []), *vectors)
    return at.ops(3, "Loop", None, places.op("Size") > 0, data, places, updates, body=body)[0]


@lowers(24, "TensorScatter")
def cache_update(at: Site) -> Replacement:
    cache, update, starts = at[0], at[1], at.optional(2)
    axis, rank = at.get("axis"), cache.known_rank()
    places = update.positions(axis).along(axis, rank)
    places = places + starts.along(0, rank) if starts else places
    places = places % cache.size(axis) if at.get("mode") == "circular" else places
    return cache.op("ScatterElements", places.op("Expand", update.op("Shape")), update, axis=axis)
