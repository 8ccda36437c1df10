"""What conversion does with a whole model: its subgraphs, functions, slots and names."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

from modelmake.stages.onnx.opset import convert_opset
from modelmake.stages.onnx.slots import Slot, slot_tensor
from tests.stages.onnx.opset.comparing import (
    LOCAL,
    assert_converts,
    assert_gives,
    converted,
    floats,
    function,
    ints,
    operators,
    parse,
    run,
    single,
)


def test_softmax_on_a_middle_axis_is_right_in_opset_11():
    x = floats(2, 3, 4)
    model, feeds = single("Softmax", 18, [x], axis=1)
    assert_gives(converted(model, 11), feeds, [np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)])


def test_softmax_after_a_computed_reshape_stays_one_node():
    model = parse(
        11,
        """g (float[a, b] x) => (float[a, b, 1] y) {
            one = Constant<value = int64[1] {1}>()
            sizes = Shape(x)
            shape = Concat<axis = 0>(sizes, one)
            h = Reshape(x, shape)
            r = Relu(h)
            s = Softmax<axis = 2>(r)
            y = Neg(s)
        }""",
    )
    assert operators(converted(model, 17)) == operators(model)


@pytest.mark.parametrize(("approximate", "fused"), [("none", "Gelu"), ("tanh", "FastGelu")])
def test_onnx_runtime_fuses_lowered_layers_again(tmp_path, approximate, fused):
    model = parse(
        20,
        f"""g (float[n, 2] x) => (float[n, 2] y) <float[2] w = {{1, 2}}, float[2] b = {{3, 4}}> {{
            h = LayerNormalization(x, w, b)
            g = Gelu<approximate = "{approximate}">(h)
            y = Neg(g)
        }}""",
    )
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(converted(model, 13).SerializeToString(), options)
    assert operators(onnx.load(tmp_path / "fused.onnx")) == ["LayerNormalization", fused, "Neg"]


def test_constant_axes_become_attributes_and_leave_nothing_behind():
    model = parse(
        20,
        """g (float[n, 3, 4] x) => (float[n, 3] y) <int64 last = {-1}, int64[1] flat = {-1}> {
            axes = Reshape(last, flat)
            y = ReduceMean<keepdims = 0>(x, axes)
        }""",
    )
    result = converted(model, 13)
    assert [node.op_type for node in result.graph.node] == ["ReduceMean"]
    assert not result.graph.initializer
    assert_gives(result, {"x": floats(2, 3, 4)}, [floats(2, 3, 4).mean(-1)])


def test_an_initializer_that_a_caller_may_replace_is_not_taken_for_a_constant():
    model = parse(
        18,
        "g (float[2, 3] x, int64[1] axes) => (float[] y) <int64[1] axes = {0}> { y = ReduceMax(x, axes) }",
    )
    x = floats(2, 3)
    assert_gives(convert_opset(model, 13), {"x": x, "axes": ints(1)}, [x.max(1, keepdims=True)])


def test_stale_sizes_in_value_info_do_not_end_up_in_the_result():
    model = parse(
        20,
        """g (float[n, 4] x) => (float[n, 4] y) <float[1, 4] h, float[4] w = {1, 2, 3, 4}> {
            h = Relu(x)
            t = Trilu(h)
            y = LayerNormalization(t, w)
        }""",
    )
    assert_gives(convert_opset(model, 11), {"x": floats(3, 4)}, run(model, {"x": floats(3, 4)}))


def test_subgraphs_are_converted_and_see_the_constants_around_them():
    model = parse(
        20,
        """g (float[2, 3, 4] x, bool c, int64 n) => (float[2, 3, 4] y) <int64[1] axes = {1}> {
            y = Loop<body = each (int64 i, bool go, float[2, 3, 4] h) => (bool on, float[2, 3, 4] next) {
                on = Identity(go)
                next = If(c) <
                    then_branch = yes () => (float[2, 3, 4] r) { m = ReduceMean(h, axes)  r = Sub(h, m) },
                    else_branch = no () => (float[2, 3, 4] r) { m = Gelu(h)  r = Softmax<axis = 0>(m) }>
            }>(n, "", x)
        }""",
    )
    for condition in (True, False):
        assert_converts(model, {"x": floats(2, 3, 4), "c": np.array(condition), "n": np.array(2)}, 11, 17, 23)
    assert not converted(model, 17).graph.initializer


def test_local_functions_are_kept_and_converted():
    model = parse(
        20,
        """g (float[2, 3] x, double[4] d) => (float[2, 3] y, double[4] z) {
            h = local.Outer<slope = 0.1>(x)
            y = local.Outer<slope = 0.3>(h)
            z = local.Shift(d)
        }"""
        + function(
            20, "Outer <slope> (a) => (b) { l = LeakyRelu<alpha: float = @slope>(a)  b = local.Shift(l) }"
        )
        + function(
            20, "Shift (a) => (b) { k = Constant<value_ints = [0]>()  m = ReduceMax(a, k)  b = Sub(a, m) }"
        )
        + function(20, "Spare (a) => (b) { b = Relu(a) }"),
        LOCAL,
    )
    assert_converts(model, {"x": floats(2, 3), "d": floats(4, dtype=np.float64)}, 11, 13, 25)
    result = converted(model, 13)
    assert [f.name for f in result.functions] == ["Outer", "Shift", "Spare"]
    assert result.ir_version == 8


def test_a_function_is_split_where_its_calls_need_different_nodes():
    model = parse(
        18,
        """g (float[2, 3, 4] x) => (float[2, 3, 4] a, float[2, 3, 4] b, float[2, 3, 4] c) {
            a = local.Soft<along = 1>(x)
            b = local.Soft<along = 2>(x)
            c = local.Soft<along = 1>(b)
        }"""
        + function(18, "Soft <along> (v) => (w) { w = Softmax<axis: int = @along>(v) }"),
        LOCAL,
    )
    assert_converts(model, {"x": floats(2, 3, 4)}, 11)
    assert operators(converted(model, 11)) == ["Soft", "Soft_2", "Soft"]


def test_a_function_with_defaults_and_an_omitted_input():
    model = parse(
        18,
        "g (float[2, 3] x) => (float y) { y = local.Total(x) }"
        + function(
            18, "Total <keep: int = 0> (v, axes) => (w) { w = ReduceMean<keepdims: int = @keep>(v, axes) }"
        ),
        LOCAL,
    )
    assert_gives(converted(model, 13), {"x": floats(2, 3)}, [np.asarray(floats(2, 3).mean())])


def test_names_notes_sparse_initializers_and_other_domains_survive():
    model = parse(
        20,
        """g (float[n, 4] x) => (float[n, 4] y) {
            [sum] s = Add(x, w)
            [act] g = Gelu(s)
            [theirs] q = com.microsoft.QuickGelu<alpha = 1.5>(g)
            [last] y = Relu(q)
        }""",
        ', "com.microsoft": 1',
    )
    values = onnx.numpy_helper.from_array(np.float32([5]), "w")
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, onnx.numpy_helper.from_array(ints(2)), [4])
    )
    model.doc_string = model.graph.node[1].doc_string = "kept"
    model.metadata_props.add(key="licence", value="MIT")
    result = convert_opset(model, 13)

    assert_gives(result, {"x": floats(2, 4)}, run(model, {"x": floats(2, 4)}))
    for field in ("input", "output", "sparse_initializer"):
        assert getattr(result.graph, field) == getattr(model.graph, field)
    assert (result.doc_string, result.metadata_props) == ("kept", model.metadata_props)
    nodes = {node.name: node for node in result.graph.node}
    assert (nodes["act"].output, nodes["act"].doc_string) == (["g"], "kept")
    assert nodes["theirs"] == model.graph.node[2]


def test_a_type_is_deduced_after_an_operator_that_onnx_does_not_know():
    model = parse(
        20,
        """g (float[n, 2] x) => (float[n, 2] y) <float[2] b = {1, 2}> {
            q = com.microsoft.QuickGelu(x)
            s = Add(q, b)
            g = Gelu(s)
            y = Neg(g)
        }""",
        ', "com.microsoft": 1',
    )
    assert_gives(convert_opset(model, 11), {"x": floats(3, 2)}, run(model, {"x": floats(3, 2)}))


def test_onnx_runtimes_own_operators_in_the_standard_domain_are_kept():
    model, feeds = single("SimplifiedLayerNormalization", 17, [floats(2, 3), floats(3)])
    assert_gives(convert_opset(model, 13), feeds, run(model, feeds))


def test_new_names_avoid_those_of_the_model():
    model, feeds = single("Softmax", 18, [floats(2, 3)], axis=0)
    model.graph.node.insert(0, helper.make_node("Neg", ["x0"], ["y0/Transpose"], "y0/Softmax"))
    model.graph.node[1].input[0] = "y0/Transpose"
    assert_converts(model, feeds, 11)


def test_nodes_that_are_out_of_order_are_all_kept():
    model = parse(18, "g (float[2] x) => (float[2] y) { y = Relu(h)  h = Neg(x) }")
    assert_gives(convert_opset(model, 13), {"x": np.float32([1, -1])}, [np.float32([0, 1])])


def test_slots_stay_where_they_are_even_when_no_longer_read():
    model = parse(
        20, "g (float[n, 9] x) => (float[n, 9] y) { h = CastLike(x, like)  y = LayerNormalization(h, w) }"
    )
    model.graph.initializer.append(slot_tensor("w", TensorProto.FLOAT, [9], Slot(0, "norm.weight")))
    model.graph.initializer.append(slot_tensor("like", TensorProto.FLOAT, [1 << 40], Slot(1, "huge")))
    result = converted(model, 11)
    assert result.graph.initializer == model.graph.initializer
    assert result == converted(model, 11)


def test_the_same_opset_changes_nothing():
    model, _ = single("Gelu", 20, [floats(2)])
    assert convert_opset(model, 20) == model


def test_a_model_of_only_ml_operators_passes_unchanged():
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["ai.onnx.ml": 3]>'
        "g (float[2] x) => (float[2] y) { y = ai.onnx.ml.Binarizer(x) }"
    )
    assert convert_opset(model, 13) == model


def test_the_standard_domain_may_be_spelled_out():
    model, feeds = single("Softmax", 18, [floats(2, 3)], axis=0)
    expected = run(model, feeds)
    model.opset_import[0].domain = model.graph.node[0].domain = "ai.onnx"
    assert_gives(convert_opset(model, 11), feeds, expected)


def test_old_models_can_meet_below_opset_11():
    assert_converts(*single("Upsample", 7, [floats(1, 1, 2, 2)], scales=[1.0, 1.0, 2.0, 2.0]), 9, 10)


def test_opset_29_which_onnx_writes_by_default_is_lowered():
    model = parse(
        29,
        "g (float[2, 3] a, float[4, 2, 3] t, float[3, 5] b) => (float[2, 5] y, float[4, 2, 5] z)"
        "{ y = Gemm(a, b)  z = Gemm(t, b) }",
    )
    a, t, b = floats(2, 3), floats(4, 2, 3), floats(3, 5)
    assert_gives(converted(model, 17), {"a": a, "t": t, "b": b}, [a @ b, t @ b])
