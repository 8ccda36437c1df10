"""Each adapter on the corners that onnx's node cases leave out. ONNX Runtime on the source is the judge."""

from itertools import product

import numpy as np
import pytest

from modelmake.stages.onnx.opset import convert_opset
from tests.stages.onnx.opset.comparing import (
    assert_converts,
    assert_gives,
    assert_node_converts,
    converted,
    floats,
    ints,
    operators,
    parse,
    single,
)

each = pytest.mark.parametrize
f32 = np.float32
REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64]


def extremes(dtype):
    limits = np.iinfo(dtype)
    return np.array([limits.min, limits.min + 3, 0, 1, 5, limits.max // 3, limits.max - 1, limits.max], dtype)


@each("operator", ["Softmax", "LogSoftmax", "Hardmax"])
@each("axis", [{}, {"axis": 0}, {"axis": 1}, {"axis": -2}, {"axis": 2}])
def test_softmax_keeps_its_axes(operator, axis):
    assert_node_converts(operator, 18, [11, 12], floats(2, 3, 4), **axis)
    assert_node_converts(operator, 11, [13, 21], floats(2, 3, 4), **axis)


@each("kind", REDUCTIONS)
def test_reductions(kind):
    x = np.abs(floats(2, 3, 4)) if kind == "LogSum" else floats(2, 3, 4)
    for axes, keepdims, noop in product([ints(-1, 0), ints(), None], [0, 1], [0, 1]):
        assert_node_converts(f"Reduce{kind}", 18, [11], x, axes, keepdims=keepdims, noop_with_empty_axes=noop)
    assert_node_converts(f"Reduce{kind}", 11, [18], x, axes=[1, -1], keepdims=0)
    assert_node_converts(f"Reduce{kind}", 11, [18], x)


@each("operator", ["ReduceMax", "ReduceMin"])
@each("x", [floats(2, 5) > 0.5, floats(0, 3), floats()])
def test_extremes_of_booleans_scalars_and_nothing(operator, x):
    assert_node_converts(operator, 20, [11, 13], x, ints(-1) if x.ndim else ints())


@each("shape", [(0,), (3, 0), (0, 2, 0, 0), (0, 0, 5), (4, 0, 0)])
def test_a_zero_in_a_shape_stays_a_zero(shape):
    assert_node_converts("Reshape", 14, [11, 13], floats(2, 0, 3), ints(*shape), allowzero=1)


def test_reshape_to_a_computed_shape_is_right_for_full_and_empty_tensors():
    model = parse(
        18,
        """g (float[a, b, 4] x) => (float[b, a, 4] y) {
            shape = Shape(x)
            order = Constant<value_ints = [1, 0, 2]>()
            swapped = Gather(shape, order)
            y = Reshape<allowzero = 1>(x, swapped)
        }""",
    )
    for shape in [(2, 3, 4), (2, 0, 4), (0, 0, 4)]:
        assert_converts(model, {"x": floats(*shape)}, 11, 13)


def test_reshape_to_a_shape_of_unknown_length():
    model = parse(
        14, "g (float[a, b] x, int64[n] shape) => (float[] y) { y = Reshape<allowzero = 1>(x, shape) }"
    )
    for x, shape in [(floats(2, 3), (3, 1, 2)), (floats(2, 3), (-1, 2)), (floats(2, 0), (0, 3, 0))]:
        assert_gives(convert_opset(model, 11), {"x": x, "shape": ints(*shape)}, [x.reshape(shape)])


def test_reshape_that_keeps_its_dynamic_axes_in_place_stays_one_node():
    model = parse(
        18,
        """g (float[a, b, 4] x) => (float[a, b, 2, 2] y) {
            front = Shape<end = 2>(x)
            back = Constant<value_ints = [2, 2]>()
            shape = Concat<axis = 0>(front, back)
            y = Reshape<allowzero = 1>(x, shape)
        }""",
    )
    assert operators(converted(model, 13)) == ["Shape", "Slice", "Concat", "Reshape"]
    assert_converts(model, {"x": floats(2, 0, 4)}, 13)


@each("bounds", [{"start": 1}, {"end": -1}, {"start": -9, "end": 9}, {"start": 2, "end": 1}, {"end": 0}])
def test_part_of_a_shape(bounds):
    assert_node_converts("Shape", 15, [11, 14], floats(2, 3, 4), **bounds)


@each(("size", "parts"), [(6, 3), (7, 3), (7, 4), (5, 1)])
def test_chunks_that_are_uneven(size, parts):
    assert_node_converts("Split", 18, [11, 17], floats(2, size), outputs=parts, num_outputs=parts, axis=-1)


def test_attributes_and_inputs_trade_places():
    x = floats(2, 1, 6)
    assert_node_converts("Split", 13, [11, 18], x, ints(1, 0, 5), outputs=3, axis=2)
    assert_node_converts("Split", 11, [13, 18], x, outputs=2, axis=2, split=[2, 4])
    assert_node_converts("Split", 11, [13, 18], x, outputs=2, axis=2)
    assert_node_converts("Squeeze", 13, [11], x, ints(-2))
    assert_node_converts("Squeeze", 13, [11], x)
    assert_node_converts("Unsqueeze", 13, [11], x, ints(-1, 1))
    assert_node_converts("Unsqueeze", 13, [11], floats(), ints(0))


@each(
    ("operator", "opset", "inputs", "attributes"),
    [
        ("Clip", 7, [], {"min": -0.5}),
        ("Clip", 10, [], {"min": -0.5, "max": 0.2}),
        ("Clip", 10, [], {"max": 0.2}),
        ("Dropout", 7, [], {"ratio": 0.3}),
        ("Flatten", 7, [], {"axis": 2}),
        ("Pad", 7, [], {"pads": [0, 0, 1, 2, 0, 0, 3, 0], "value": 1.5}),
        ("Pad", 10, [], {"pads": [0, 0, 1, 2, 0, 0, 2, 0], "mode": "reflect"}),
        ("Slice", 9, [], {"starts": [0, 1], "ends": [1, 99]}),
        ("Slice", 7, [], {"starts": [1], "ends": [-1], "axes": [3]}),
        ("Squeeze", 7, [], {}),
        ("Unsqueeze", 7, [], {"axes": [0, 5]}),
        ("TopK", 9, [], {"k": 2, "outputs": 2}),
        ("Scatter", 9, [np.ones((1, 1, 1, 1), np.int64), floats(1, 1, 1, 1)], {"axis": 2}),
        ("BatchNormalization", 7, [np.abs(floats(2, seed=seed)) for seed in range(4)], {"spatial": 1}),
        ("AveragePool", 7, [], {"kernel_shape": [2, 2], "pads": [1, 1, 1, 1], "count_include_pad": 1}),
        ("ConvTranspose", 7, [floats(2, 1, 3, 3)], {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ("DepthToSpace", 7, [], {"blocksize": 1}),
        ("Upsample", 7, [], {"scales": [1.0, 1.0, 2.0, 1.5]}),
        ("Upsample", 9, [f32([1, 1, 2, 1.5])], {"mode": "linear"}),
        ("Resize", 10, [f32([1, 1, 0.6, 0.7])], {}),
        ("Resize", 10, [f32([1, 1, 0.6, 1.7])], {}),
        ("Resize", 10, [f32([1, 1, 0.6, 1.7])], {"mode": "linear"}),
        ("Resize", 11, [f32([]), f32([]), ints(1, 2, 3, 9)], {"mode": "cubic"}),
        (
            "Resize",
            11,
            [f32([]), f32([1, 1, 0.6, 2])],
            {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"},
        ),
        ("RoiAlign", 10, [f32([[0.5, 1, 3, 4]]), ints(0)], {"output_height": 2, "output_width": 2}),
        ("GridSample", 16, [floats(1, 3, 3, 2)], {"mode": "bicubic"}),
        ("GroupNormalization", 18, [floats(1), floats(1, seed=1)], {"num_groups": 1}),
        ("LayerNormalization", 12, [floats(6), floats(6, seed=1)], {}),
    ],
)
def test_old_operators_are_raised(operator, opset, inputs, attributes):
    targets = [target for target in (11, 13, 21) if target > opset]
    assert_node_converts(operator, opset, targets, floats(1, 2, 5, 6), *inputs, **attributes)


def test_scan_of_opset_8_keeps_its_batch():
    model = parse(
        8,
        """g (float[2, 3] start, float[2, 4, 3] x) => (float[2, 3] total, float[2, 4, 3] sums) {
            total, sums = Scan<num_scan_inputs = 1, directions = [1], body = b (float[3] s, float[3] row)
                => (float[3] t, float[3] out) { t = Add(s, row)  out = Identity(t) }>("", start, x)
        }""",
    )
    start, x = floats(2, 3), floats(2, 4, 3)
    sums = start[:, None] + np.cumsum(x[:, ::-1], axis=1)
    for opset in (11, 17):
        assert_gives(converted(model, opset), {"start": start, "x": x}, [sums[:, -1], sums])


@each("dtype", [np.float16, f32, np.float64])
@each("axis", [1, -1])
def test_layer_normalization(dtype, axis):
    x = floats(2, 3, 4, dtype=dtype)
    scale = floats(*x.shape[axis:], dtype=dtype)
    assert_node_converts("LayerNormalization", 17, [11, 16], x, scale, scale[::-1], axis=axis)
    assert_node_converts("RMSNormalization", 23, [11, 17], x, scale, axis=axis)


def test_layer_normalization_keeps_its_digits_when_the_mean_is_large():
    x = f32([[1000, 1000.5, 1001, 1001.5]])
    model, feeds = single("LayerNormalization", 17, [x, np.ones(4, f32)])
    assert_gives(converted(model, 13), feeds, [(x - x.mean()) / np.sqrt(x.var() + f32(1e-5))])


def test_group_normalization_has_a_scale_for_each_channel_from_21():
    x, scale = floats(2, 6, 3, 2), floats(6)
    assert_node_converts("GroupNormalization", 21, [11, 18, 20], x, scale, scale[::-1], num_groups=3)


@each("operator", ["MaxPool", "AveragePool", "LpPool"])
@each(("kernel", "stride", "pad"), [(1, 2, 0), (2, 2, 1), (3, 2, 1), (3, 3, 1), (2, 3, 0)])
def test_pooling_windows(operator, kernel, stride, pad):
    kinds = {"MaxPool": {"outputs": [2]}, "AveragePool": {"count_include_pad": [0, 1]}, "LpPool": {"p": [3]}}
    ((name, values),) = kinds[operator].items()
    for size, ceil, dilation, value in product([5, 6], [0, 1], [1, 2], values):
        window = {"kernel_shape": [kernel], "strides": [stride], "pads": [pad, pad], "dilations": [dilation]}
        model, feeds = single(operator, 22, [floats(2, 2, size)], ceil_mode=ceil, **window, **{name: value})
        assert_converts(model, feeds, 11, 19)


@each("opset", [11, 19])
def test_average_pool_with_ceil_mode_and_counted_padding_is_raised(opset):
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}
    assert_node_converts(
        "AveragePool", opset, [22], floats(1, 2, 6, 6), ceil_mode=1, count_include_pad=1, **window
    )


@each("mode", ["constant", "reflect", "edge", "wrap"])
def test_padding_some_axes(mode):
    assert_node_converts("Pad", 19, [11, 18], floats(2, 3, 4), ints(2, 0, 1, 2), None, ints(-1, 1), mode=mode)


def test_wrapping_more_than_once_and_after_a_cut():
    assert_node_converts("Pad", 19, [13], floats(2, 4), ints(5, -1, 0, 2), mode="wrap")


@each("mode", ["linear", "nearest", "cubic"])
@each("padding", ["zeros", "border", "reflection"])
@each("aligned", [0, 1])
def test_grid_sample(mode, padding, aligned):
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": aligned}
    assert_node_converts("GridSample", 20, [13, 16], floats(2, 3, 4, 5), 2 * floats(2, 3, 6, 2), **attributes)
    assert_node_converts("GridSample", 20, [11], floats(1, 1, 1, 2), 2 * floats(1, 3, 6, 2), **attributes)
    if mode != "cubic":
        assert_node_converts(
            "GridSample", 20, [17], floats(2, 2, 3, 4, 5), floats(2, 2, 3, 2, 3), **attributes
        )


@each("aligned", [0, 1])
def test_affine_grid(aligned):
    assert_node_converts("AffineGrid", 20, [11], floats(2, 2, 3), ints(2, 1, 1, 4), align_corners=aligned)
    assert_node_converts("AffineGrid", 20, [17], floats(2, 3, 4), ints(2, 1, 2, 3, 4), align_corners=aligned)


@each("mode", ["linear", "cubic"])
@each(
    "transform", ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
)
@each("exclude", [0, 1])
def test_antialiased_resize(mode, transform, exclude):
    attributes = {"mode": mode, "coordinate_transformation_mode": transform, "exclude_outside": exclude}
    x = floats(2, 3, 11, 7)
    assert_node_converts("Resize", 19, [13], x, None, None, ints(2, 3, 4, 9), antialias=1, **attributes)
    assert_node_converts("Resize", 19, [11], x, None, f32([0.3, 0.6]), axes=[2, 3], antialias=1, **attributes)


@each("mode", ["nearest", "linear", "cubic"])
def test_resize_to_fractional_sizes(mode):
    x = floats(1, 2, 11, 7)
    for policy in ("not_larger", "not_smaller"):
        attributes = {"mode": mode, "axes": [3, 2], "keep_aspect_ratio_policy": policy}
        assert_node_converts("Resize", 18, [13], x, None, None, ints(5, 15), **attributes)
    symmetric = {"mode": mode, "coordinate_transformation_mode": "half_pixel_symmetric"}
    assert_converts(*single("Resize", 19, [x, None, f32([1, 1, 2, 3])], **symmetric), 11, 18)
    if mode != "nearest":
        assert_node_converts("Resize", 19, [11, 18], x, None, f32([1, 1, 0.6, 1.7]), **symmetric)


def test_resize_crops_some_axes():
    attributes = {"mode": "linear", "axes": [3, 2], "coordinate_transformation_mode": "tf_crop_and_resize"}
    assert_node_converts(
        "Resize", 18, [11], floats(1, 2, 5, 7), f32([0.1, 0.3, 0.8, 1.2]), None, ints(4, 3), **attributes
    )


@each("dtype", INTEGERS)
def test_bits_of_extreme_integers(dtype):
    a = extremes(dtype)
    for operator in ("BitwiseAnd", "BitwiseOr", "BitwiseXor"):
        assert_node_converts(operator, 18, [11], a[:, None], a)
    assert_node_converts("BitwiseNot", 18, [11], a)
    width = 8 * a.itemsize
    counts = np.array([0, 1, width - 1, width, 100, -1]).astype(dtype)
    for direction in ("LEFT", "RIGHT"):
        assert_node_converts("BitShift", 28, [11], a[:, None], counts, direction=direction)


@each("dtype", [np.int8, np.uint8, np.int16, np.uint16])
@each("operator", ["Add", "Sub", "Mul", "Div"])
def test_narrow_integers_wrap_around_as_before(operator, dtype):
    a = extremes(dtype)
    assert_node_converts(operator, 14, [11, 13], a[:, None], a[a != 0])


@each("dtype", [np.int8, np.int32, np.int64, np.uint64])
def test_integers_keep_every_digit_where_opset_11_has_only_floats(dtype):
    a = extremes(dtype)
    assert_node_converts("Max", 13, [11], a[:, None], a, a[3])
    assert_node_converts("Clip", 13, [11], a, a[3], a[-2])


def test_powers_of_mixed_types():
    assert_node_converts("Pow", 15, [11], floats(5), np.int64(3))
    assert_node_converts("Pow", 15, [11], ints(-3, 7, dtype=np.int32), ints(3, 9))
    assert_converts(*single("Pow", 15, [ints(3**19, -2), np.int64(2)]), 11)


def test_remainder_of_floats():
    a = f32([-np.inf, -7.5, -6, -0.0, 0, 1e-30, 2, 7.5, np.inf, np.nan])
    assert_node_converts("Mod", 28, [11, 27], a[:, None], a)


@each("dtype", [f32, np.int64, bool])
def test_triangles(dtype):
    for upper, k in product([0, 1], [None, np.int64(-1), np.int64(9)]):
        assert_node_converts("Trilu", 14, [11, 13], (floats(2, 3, 4) * 9).astype(dtype), k, upper=upper)


@each("reduction", ["add", "mul", "max", "min"])
def test_scatter_combines_updates_that_share_a_place(reduction):
    data, indices = floats(3, 4), np.array([[1, 1, -3], [0, 3, -1]])
    assert_node_converts(
        "ScatterElements", 18, [11, 16], data, indices, floats(2, 3), axis=1, reduction=reduction
    )
    for rows in (ints(2, 0, -1, 2), ints()):
        assert_node_converts(
            "ScatterND", 18, [13], data, rows[:, None], floats(len(rows), 4), reduction=reduction
        )


@each("mode", ["linear", "circular"])
def test_cache_update(mode):
    starts = ints(0, 3 if mode == "linear" else 4)
    assert_node_converts("TensorScatter", 24, [13], floats(2, 3, 5, 4), floats(2, 3, 2, 4), starts, mode=mode)


@each("shape", [(2, 4, 3), (2, 0, 3)])
def test_cumulative_product(shape):
    for exclusive, reverse in product([0, 1], repeat=2):
        assert_node_converts(
            "CumProd", 26, [11], floats(*shape), np.int32(-2), exclusive=exclusive, reverse=reverse
        )


def test_columns_to_image_with_blocks_that_stop_short():
    window = {"strides": [3, 2], "dilations": [1, 2], "pads": [1, 0, 0, 2]}
    assert_node_converts("Col2Im", 18, [11, 17], floats(2, 12, 6), ints(6, 6), ints(3, 2), **window)


@each("dtype", [np.int8, np.uint8, np.int16, np.uint16])
@each(("shape", "attributes"), [((), {}), ((1,), {}), ((5,), {"axis": -2}), ((2, 3, 4), {"block_size": 2})])
def test_quantization(dtype, shape, attributes):
    x, scale = floats(2, 5, 4) * 9, np.abs(floats(*shape)) / 9
    zero = np.asarray(np.abs(floats(*shape, seed=1)) * 9).astype(dtype)
    assert_node_converts("QuantizeLinear", 21, [11, 13, 25], x, scale, zero, **attributes)
    assert_node_converts(
        "DequantizeLinear", 21, [11, 13, 25], np.abs(x).astype(dtype), scale, zero, **attributes
    )


def test_quantization_with_other_types():
    x = floats(2, 3) * 50
    assert_node_converts("QuantizeLinear", 21, [11, 19], x, f32(0.5), output_dtype=3)
    assert_node_converts("QuantizeLinear", 19, [11, 13], x.astype(np.float16), np.float16(0.3), np.int8(1))
    assert_node_converts("DequantizeLinear", 19, [11, 13], x.astype(np.int8), np.float16(0.3), np.int8(1))


@each("parts", [1, 2])
@each("length", [None, np.int64(4), np.int64(8)])
def test_fourier_transforms(parts, length):
    x = floats(2, 6, 5, parts)
    for attributes in [{}, {"inverse": 1}, *[{"onesided": 1}] * (parts == 1)]:
        assert_node_converts("DFT", 17, [11, 20], x, length, **attributes)
        assert_converts(*single("DFT", 20, [x, length], **attributes), 13, 17)


def test_short_time_fourier_transform():
    assert_node_converts("STFT", 17, [11], floats(2, 30, 1), np.int64(4), floats(8))
    assert_node_converts("STFT", 17, [13], floats(2, 30, 2), np.int64(5), None, np.int64(6), onesided=0)


@each("causal", [0, 1])
@each("mask", [None, floats(3, 5) > 0, floats(2, 1, 3, 5), np.zeros((3, 5), bool)])
def test_attention(causal, mask):
    q, k, v = floats(2, 4, 3, 8), floats(2, 2, 5, 8), floats(2, 2, 5, 6)
    assert_node_converts("Attention", 23, [11, 17], q, k, v, mask, is_causal=causal)


def test_linear_attention_whose_body_has_a_scan():
    heads = {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear"}
    q, k, v = (floats(2, 3, 8, seed=seed) for seed in range(3))
    assert_node_converts("LinearAttention", 27, [11, 17], q, k, v, outputs=2, **heads)


@each(("operator", "opset"), [("Gelu", 20), ("HardSwish", 14), ("Mish", 18), ("Swish", 24), ("Celu", 12)])
@each("dtype", [np.float16, f32])
def test_activations_in_every_opset(operator, opset, dtype):
    x = np.linspace(-9, 9, 19, dtype=f32 if operator == "Celu" else dtype)
    assert_converts(*single(operator, opset, [x]), *range(11, 29))
