"""Softmax and the normalization layers."""

from onnx import TensorProto as T

from modelmake.stages.onnx.opset.registry import Replacement, lowers, raises
from modelmake.stages.onnx.opset.schemas import Blocked
from modelmake.stages.onnx.opset.site import Site, Value

_SOFTMAX = ("Softmax", "LogSoftmax", "Hardmax")


@lowers(13, *_SOFTMAX)
@raises(13, *_SOFTMAX)
def softmax_axes(at: Site) -> Replacement:
    """Convert the axis of Softmax and its relatives.

    Before opset 13, they worked on all the axes from `axis` on, as one. The default changed too.
    """
    x, axis, operator = at[0], at.get("axis"), at.node.op_type
    if axis == -1 or (x.dims is not None and axis == len(x.dims) - 1):
        at.set(axis=axis)
        return None
    if at.version < 13:
        return x.op("Flatten", axis=axis).op(operator, axis=-1).reshape(x.op("Shape"))
    order = list(range(x.known_rank()))
    order[axis], order[-1] = order[-1], order[axis]
    return x.op("Transpose", perm=order).op(operator, axis=-1).op("Transpose", perm=order)


@lowers(17, "LayerNormalization")
def layer_normalization(at: Site) -> Replacement:
    """The operator's own body takes E[x²] - E[x]², which loses all digits when the mean is large."""
    x, bias = at[0], at.optional(2)
    normalized, mean, deviation = _standardize(_stashed(at, x), _trailing_axes(at, x), at.get("epsilon"))
    y = normalized.cast_like(x) * at[1]
    stash = at.get("stash_type")
    return [
        y + bias if bias else y,
        mean.cast(stash) if at.gives(1) else None,
        deviation.op("Reciprocal").cast(stash) if at.gives(2) else None,
    ]


@lowers(23, "RMSNormalization")
def rms_normalization(at: Site) -> Replacement:
    x = _stashed(at, at[0])
    epsilon: float = at.get("epsilon")
    root = ((x * x).op("ReduceMean", _trailing_axes(at, x)) + epsilon).op("Sqrt")
    return (x / root).cast_like(at[1]) * at[1]


@lowers(18, "GroupNormalization")
@lowers(21, "GroupNormalization")
@raises(21, "GroupNormalization")
def group_normalization(at: Site) -> Replacement:
    """Version 18 has a scale and a bias for each group, and version 21 for each channel."""
    x = at[0]
    groups = _stashed(at, x).op("Reshape", [0, at.get("num_groups"), -1])
    y = _standardize(groups, [2], at.get("epsilon"))[0].cast_like(x)
    if at.version >= 21:
        y = y.op("Reshape", at.vector(0, x.size(1), -1))
    scale, bias = (at[index].op("Reshape", [-1, 1]) for index in (1, 2))
    return (y * scale + bias).op("Reshape", x.op("Shape"))


def _stashed(at: Site, x: Value) -> Value:
    """Cast `x` to the type in which statistics are taken. ONNX Runtime never narrows a double for that."""
    return x.cast(T.DOUBLE if T.DOUBLE in (x.dtype, at.get("stash_type")) else T.FLOAT)


def _trailing_axes(at: Site, x: Value) -> range:
    axis = at.get("axis")
    return range(axis, 0 if axis < 0 else x.known_rank())


def _standardize(x: Value, axes: range | list[int], epsilon: float) -> tuple[Value, Value, Value]:
    """Standardize `x` in the very form that runtimes recognize, and fuse again."""
    mean = x.op("ReduceMean", axes)
    centered = x - mean
    variance = centered.op("Pow", x.site.literal(2, centered)).op("ReduceMean", axes)
    deviation = (variance + epsilon).op("Sqrt")
    return centered / deviation, mean, deviation


@lowers(15, "BatchNormalization")
def mixed_types(at: Site) -> Replacement:
    inputs = [at[index] for index in range(5)]
    dtypes = {value.dtype for value in inputs} - {0}
    if len(dtypes) < 2:
        return None
    widest = T.DOUBLE if T.DOUBLE in dtypes else T.FLOAT
    results = at.ops(
        len(at.node.output), "BatchNormalization", *(v.cast(widest) for v in inputs), **at.attributes
    )
    return [result.cast_like(inputs[3 if index else 0]) for index, result in enumerate(results)]


@lowers(14, "BatchNormalization")
def training_mode(at: Site) -> Replacement:
    if not at.pop("training_mode"):
        return None
    x, momentum = at[0], at.get("momentum")
    channels = _stashed(at, x).op("Reshape", [0, 0, -1])
    mean = channels.op("ReduceMean", [0, 2])
    centered = channels - mean
    variance = (centered * centered).op("ReduceMean", [0, 2])
    batch = [statistic.op("Reshape", [-1]).cast_like(x) for statistic in (mean, variance)]
    running = [at[3 + index] * momentum + value * (1 - momentum) for index, value in enumerate(batch)]
    return [x.op("BatchNormalization", at[1], at[2], *batch, epsilon=at.get("epsilon")), *running]


@raises(14, "BatchNormalization")
def training_outputs(at: Site) -> Replacement:
    if any(at.node.output[1:]):
        raise Blocked("it has the outputs of training, whose meaning changed in opset 14")
    del at.node.output[1:]
    return None
