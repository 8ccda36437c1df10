"""Interpolation spelled out as weighted neighbours: GridSample, and the kinds of Resize that came late."""

from functools import reduce
from itertools import product
from typing import NamedTuple

from onnx import TensorProto as T

from modelmake.stages.onnx.opset.registry import Replacement, lowers, raises
from modelmake.stages.onnx.opset.schemas import Blocked
from modelmake.stages.onnx.opset.site import END, FLOATS, Site, Value


def _cubic(distance: Value, a: float) -> Value:
    """The weight of a neighbour in Keys' cubic convolution."""
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return (distance < 1).where(near, (distance < 2).where(far, 0))


def _clamp(position: Value, size: Value) -> Value:
    return position.op("Min", size - 1).op("Max", 0).cast(T.INT64)


@raises(20, "GridSample")
def modes_of_any_rank(at: Site) -> Replacement:
    at.set(mode=at.get("mode").removeprefix("bi"))
    return None


@lowers(20, "GridSample")
def modes_of_images(at: Site) -> Replacement:
    if _spatial_rank(at) != 2 or T.DOUBLE in (at[0].dtype, at[1].dtype):
        return grid_sample(at)
    mode = at.get("mode")
    at.set(mode=mode if mode == "nearest" else f"bi{mode}")
    return None


def _spatial_rank(at: Site) -> int:
    return 2 if at.version < 20 else at[0 if at[0].dims else 1].known_rank() - 2


class _Neighbour(NamedTuple):
    """Along one axis, for every point of the grid."""

    position: Value
    weight: Value | None
    is_inside: Value | None


@lowers(16, "GridSample")
def grid_sample(at: Site) -> Replacement:
    x, grid, rank = at[0], at[1], _spatial_rank(at)
    if x.known_dtype() not in FLOATS:
        raise Blocked(f"it samples other than floats, which needs opset {at.version}")
    dtype = T.DOUBLE if T.DOUBLE in (x.dtype, grid.dtype) else T.FLOAT
    batch, channels = x.size(0), x.size(1)
    points = grid.cast(dtype).reshape(
        at.vector(batch, 1, grid.op("Shape", start=1, end=-1).op("ReduceProd"), rank)
    )
    # The grid lists its coordinates from the last axis to the first.
    sizes = [x.size(2 + axis) for axis in range(rank)]
    by_axis = [
        _neighbours(at, points.op("Gather", rank - 1 - axis, axis=3), size.cast(dtype))
        for axis, size in enumerate(sizes)
    ]
    flat = x.cast(dtype).op("Reshape", at.vector(0, 0, reduce(Value.__mul__, sizes)))
    terms = []
    for corner in product(*by_axis):
        offsets = corner[0].position
        for size, neighbour in zip(sizes[1:], corner[1:], strict=True):
            offsets = offsets * size + neighbour.position
        term = flat.op("GatherElements", offsets.op("Expand", at.vector(1, channels, 1)), axis=2)
        if inside := [neighbour.is_inside for neighbour in corner if neighbour.is_inside]:
            term = reduce(Value.__and__, inside).where(term, 0)
        if weights := [neighbour.weight for neighbour in corner if neighbour.weight]:
            term = term * reduce(Value.__mul__, weights)
        terms.append(term)
    y = reduce(Value.__add__, terms).cast(x.dtype)
    return y.reshape(at.vector(batch, channels, grid.op("Shape", start=1, end=-1)))


def _neighbours(at: Site, coordinate: Value, size: Value) -> list[_Neighbour]:
    aligned, padding = at.get("align_corners"), at.get("padding_mode")
    point = (coordinate + 1) / 2 * (size - 1) if aligned else ((coordinate + 1) * size - 1) / 2
    weighted: list[tuple[Value, Value | None]]
    if (mode := at.get("mode").removeprefix("bi")) == "nearest":
        weighted = [(point.op("Round"), None)]
    else:
        low = point.op("Floor")
        part = point - low
        if mode == "linear":
            weighted = [(low, 1 - part), (low + 1, part)]
        else:
            weighted = [(low + step, _cubic((part - step).op("Abs"), -0.75)) for step in range(-1, 3)]
    neighbours = []
    for position, weight in weighted:
        is_inside = (position > -1) & (position < size) if padding == "zeros" else None
        if padding == "reflection":
            # The mirrors stand on the outermost pixels if corners are aligned, and else at their edges.
            margin, span = (0, (size - 1).op("Max", 1)) if aligned else (0.5, size)
            folded = (position + margin).op("Abs").op("Mod", span * 2, fmod=1)
            position = span - (folded - span).op("Abs") - margin
        neighbours.append(_Neighbour(_clamp(position, size), weight, is_inside))
    return neighbours


@lowers(20, "AffineGrid")
def affine_grid(at: Site) -> Replacement:
    """The operator's own body holds both the 2-D and the 3-D case, and does not load with a constant size."""
    theta, size = at[0], at[1]
    rank, spatial = size.known_length() - 2, size.op("Slice", [2], [END])
    matrix = theta if theta.dtype == T.DOUBLE else theta.cast(T.FLOAT)
    coordinates = []
    for axis in reversed(range(rank)):
        length = spatial.op("Gather", axis).cast_like(matrix)
        remaining = (length - 1 - at.op("Range", 0, length, 1)) * 2
        line = remaining / (length - 1).op("Max", 1) if at.get("align_corners") else (remaining + 1) / length
        coordinates.append((1 - line).along(axis, rank))
    columns = [c.op("Expand", spatial).op("Reshape", [-1, 1]) for c in (*coordinates, at.literal(1, matrix))]
    points = at.op("Concat", *columns, axis=1).op("MatMul", matrix.op("Transpose", perm=[0, 2, 1]))
    return points.op("Reshape", at.vector(0, spatial, rank)).cast_like(theta)


def resample(at: Site, scales: Value | None, sizes: Value | None) -> Value:
    """Resize, one axis after the other."""
    x, rank = at[0], at[0].known_rank()
    if at.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        raise Blocked(f"it crops in a way that needs opset {at.version}")
    if at.get("mode") != "nearest" and x.known_dtype() not in FLOATS:
        raise Blocked(f"it interpolates integers in a way that needs opset {at.version}")
    axes = [axis % rank for axis in at.get("axes") or range(rank)]
    before = x.op("Shape").op("Gather", axes).cast(T.FLOAT)
    policy = at.get("keep_aspect_ratio_policy")
    if sizes is None:
        scales = scales or at[2]
        after = (before * scales).op("Floor")
    else:
        after = sizes.cast(T.FLOAT)
        scales = after / before
        if policy != "stretch":
            scale = scales.op("ReduceMin" if policy == "not_larger" else "ReduceMax")
            scales, after = scale.op("Expand", [len(axes)]), (before * scale + 0.5).op("Floor")
    known = scales.constant
    for index, axis in enumerate(axes):
        if known is None or known[index] != 1:
            x = _resample_axis(at, x, axis, *(value.op("Gather", index) for value in (before, after, scales)))
    return x


def _resample_axis(at: Site, x: Value, axis: int, before: Value, after: Value, scale: Value) -> Value:
    if (mode := at.get("mode")) == "nearest":
        return x.op("Gather", _nearest_positions(at, before, after, scale), axis=axis)

    points = _source_points(at, at.op("Range", 0, after, 1), before, after, scale)
    # Antialiasing stretches the filter by as much as the axis shrinks.
    stretch = scale.op("Min", 1) if at.get("antialias") else at.literal(1.0)
    radius = (at.literal(1.0 if mode == "linear" else 2.0) / stretch).op("Ceil")
    points = points.op("Unsqueeze", [1])
    positions = points.op("Floor") + at.op("Range", 1 - radius, radius + 1, 1)
    distance = (positions - points).op("Abs") * stretch
    weights = (1 - distance).op("Relu") if mode == "linear" else _cubic(distance, at.get("cubic_coeff_a"))
    if at.get("exclude_outside"):
        weights = ((positions > -1) & (positions < before)).where(weights, 0)
    weights = (weights / weights.op("ReduceSum", [1])).cast_like(x)
    if trailing := range(2, at[0].known_rank() - axis + 1):
        weights = weights.op("Unsqueeze", trailing)
    return (x.op("Gather", _clamp(positions, before), axis=axis) * weights).op(
        "ReduceSum", [axis + 1], keepdims=0
    )


def _nearest_positions(at: Site, before: Value, after: Value, scale: Value) -> Value:
    """Found by resizing the positions themselves, since only the runtime knows how it rounds a tie."""
    rounding = {name: at.get(name) for name in ("coordinate_transformation_mode", "nearest_mode")}
    if (transform := at.get("coordinate_transformation_mode")) not in ("half_pixel", "asymmetric"):
        raise Blocked(
            f"it picks nearest neighbours by {transform} at a fractional size, which needs opset {at.version}"
        )
    # Scales round the output's size down, so there must be positions to spare.
    positions = at.op("Range", 0, before + at.literal(2.0) / scale + 1, 1)
    resized = positions.op("Resize", None, scale.op("Unsqueeze", [0]), **rounding)
    return _clamp(resized.op("Slice", [0], at.vector(after.cast(T.INT64))), before)


def _source_points(at: Site, outputs: Value, before: Value, after: Value, scale: Value) -> Value:
    """Where each element of the output lies in the input."""
    match transform := at.get("coordinate_transformation_mode"):
        case "asymmetric":
            return outputs / scale
        case "align_corners":
            return outputs * (before - 1) / (after - 1).op("Max", 1)
    centred = (outputs + 0.5) / scale
    if transform == "half_pixel_symmetric":
        centred = before / 2 * (1 - after / (scale * before)) + centred
    return (after > 1).where(centred - 0.5, 0) if transform == "pytorch_half_pixel" else centred - 0.5
