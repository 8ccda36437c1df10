"""Graphs that ONNX Runtime's quantizer would spoil or refuse if it got them as they are."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from modelmake.stages.onnx.scopes import all_graphs
from tests.stages.onnx.small_models import floats, parse, run
from tests.stages.quantize.test_unrounded import IMAGES, ROWS, B, C, K, L, W, dense, image, recurrent, set_up

DYNAMIC, STATIC, WHOLE = 'mode="int8-dynamic"', 'mode="int8"', "per_channel=False"
IDS, STEPS = np.arange(64), floats(6, 8, 32)


def branches(kind, taken, other):
    return f"""total = ReduceSum<keepdims=0>(h)\n known = IsNaN(total)
        y = If(known) <
            then_branch = yes () => ({kind} p) {{ p = {other} }},
            else_branch = no () => ({kind} q) {{ q = {taken} }}>"""


def embedding(body):
    text = f"g (int64[b] x) => (float[b,64] y) {{ h = Gather(table, x)\n {body} }}"
    return parse(text, table=floats(64, 64)), IDS


def lstm(body):
    text = f"g (float[6,b,32] x) => (float[6,1,b,32] y) {{ {body} }}"
    return parse(text, w=floats(1, 128, 32) / 6, r=floats(1, 128, 32, seed=1) / 6, one=np.array([1])), STEPS


def convolution(outputs, body, **weights):
    text = f"g (float[b,3,8,8] x) => ({outputs}) {{ h = Conv(x, k, shift)\n {body} }}"
    return parse(text, k=K, shift=C, **weights), IMAGES


def attention_with_a_bias():
    text = """g (float[6,b,32] x) => (float[b,6,32] y) {
        t = Transpose<perm=[1,0,2]>(x)
        a = com.microsoft.Attention<num_heads=2>(t, qkv, bias, "", "", positions)\n y = MatMul(a, w) }"""
    weights = {"qkv": floats(32, 96) / 8, "bias": floats(96) / 4, "positions": floats(1, 2, 6, 6), "w": W}
    return parse(text, domains={"com.microsoft": 1}, **weights), STEPS


MAPS = "float[b,8,6,6]"
GRAPHS = {
    "a bias that is a row": (lambda: dense("y = Gemm(x, w, bias)", bias=B[None]), [STATIC]),
    "a bias that is one number": (lambda: dense("y = Gemm(x, w, bias)", bias=B[0]), [STATIC]),
    "values named as scales": (
        lambda: dense("x_scale = Tanh(x)\n h = MatMul(x, w)\n y = Sum(h, x_scale, w_scale)", w_scale=B * 2),
        [DYNAMIC, STATIC],
    ),
    "an output named as an input's scale": (
        lambda: convolution(f"{MAPS} x_scale", "x_scale = Tanh(h)"),
        [DYNAMIC, STATIC],
    ),
    "an LSTM that runs twice": (
        lambda: lstm(
            "a = LSTM<hidden_size=32>(x, w, r)\n s = Squeeze(a, one)\n y = LSTM<hidden_size=32>(s, w, r)"
        ),
        [DYNAMIC, WHOLE],
    ),
    "an LSTM in a branch": (
        lambda: lstm(
            "h = Tanh(x)\n"
            + branches("float[6,1,b,32]", "LSTM<hidden_size=32>(h, w, r)", "LSTM<hidden_size=32>(x, r, r)")
        ),
        [DYNAMIC],
    ),
    "a Conv in a branch": (
        lambda: convolution(f"{MAPS} y", branches(MAPS, "Conv(h, l, shift)", "Conv(h, l)"), l=L),
        [DYNAMIC],
    ),
    "an embedding that only a branch reads": (
        lambda: embedding(branches("float[b,64]", "Tanh(h)", "Neg(h)")),
        [DYNAMIC],
    ),
    "a table that a MatMul reads first": (
        lambda: (
            parse(
                """g (float[b,32] x) => (float[b,32] y) {
                    h = MatMul(x, w)\n n = ArgMax<axis=1, keepdims=0>(x)
                    e = Gather(w, n)\n y = Add(h, e) }""",
                w=W,
            ),
            ROWS,
        ),
        [DYNAMIC, STATIC],
    ),
    "a decoder with its encoder's weight": (
        lambda: convolution("float[b,3,8,8] y", "y = ConvTranspose(h, k, last)", last=C[:3]),
        [STATIC],
    ),
    "an excluded layer with another's weights": (
        lambda: image("[first] d = Conv(c, l, shift)\n r = Relu(d)\n y = Conv(r, l, shift)"),
        [f'{mode}, exclude="first"' for mode in (DYNAMIC, STATIC)],
    ),
    "a Relu of an output": (lambda: convolution(f"{MAPS} h, {MAPS} y", "y = Relu(h)"), [STATIC]),
    "a Relu of what a branch reads": (
        lambda: convolution(
            f"{MAPS} y",
            "r = Relu(h)\n" + branches(MAPS, "Sub(r, h)", "Neg(r)").replace("(h)\n known", "(x)\n known"),
        ),
        [STATIC],
    ),
    "Attention with a bias for its scores": (attention_with_a_bias, [DYNAMIC]),
}


def build(project, model, x, variants):
    set_up(project, model, x)
    rules = (f'quantize("q{n}", "net.onnx", calibration="x.npz", {text})' for n, text in enumerate(variants))
    project.rules("\n".join(rules))
    project.build()
    return [f"q{n}" for n in range(len(variants))]


def initializers(path):
    return [
        numpy_helper.to_array(t) for graph in all_graphs(onnx.load(path).graph) for t in graph.initializer
    ]


@pytest.mark.parametrize("kind", GRAPHS)
def test_the_graph_is_quantized_and_only_rounded(project, kind):
    make, variants = GRAPHS[kind]
    model, x = make()
    for name in build(project, model, x, variants):
        manifest = project.manifest(name)
        assert manifest["verification"]["max_error_unrounded"] < 3e-5
        assert [text for text in manifest["warnings"] if "inconclusive" not in text] == []
        actual = run(project.path(name), x=x)
        for output, expected in run(model, x=x).items():
            assert np.linalg.norm(actual[output] - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.parametrize("mode", [DYNAMIC, STATIC])
def test_an_excluded_layer_keeps_a_weight_that_it_shares(project, mode):
    text = (
        "g (float[b,32] x) => (float[b,32] h, float[b,32] y) { [first] h = MatMul(x, w)\n y = MatMul(h, w) }"
    )
    (name,) = build(project, parse(text, w=W), ROWS, [f'{mode}, exclude="first"'])
    np.testing.assert_allclose(run(project.path(name), x=ROWS)["h"], ROWS @ W, atol=1e-5)


def test_an_lstm_gets_unsigned_weights_whose_products_cannot_overflow(project):
    model, x = recurrent()
    for name in build(project, model, x, [DYNAMIC, WHOLE]):
        assert {array.dtype.name for array in initializers(project.path(name)) if array.ndim == 3} == {
            "uint8"
        }
        assert project.manifest(name)["verification"]["cosine"] > 0.999


def test_a_classifier_that_ends_in_a_map_is_optimized_and_quantized(project):
    text = """g (float[b,32] x) => (float[b,32] h) {
        h = MatMul(x, w)\n p = Softmax(h)\n scores = ai.onnx.ml.ZipMap<classlabels_int64s=%s>(p) }"""
    model = parse(text % list(range(32)), domains={"ai.onnx.ml": 1}, w=W)
    one = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    model.graph.output.append(helper.make_value_info("scores", helper.make_sequence_type_proto(one)))
    set_up(project, model, ROWS)
    project.rules("""
        optimize("fast", "net.onnx")
        for mode in ("fp16", "int8-dynamic", "int8"):
            quantize(mode, "net.onnx", mode=mode, calibration="x.npz")
    """)
    project.build()
    expected = run(model, x=ROWS)["scores"][0]
    for name in ("fast", "fp16", "int8-dynamic", "int8"):
        built = onnx.load(project.path(name))
        assert built.graph.output[1] == model.graph.output[1]
        assert {entry.domain for entry in built.opset_import} == {"", "ai.onnx.ml"}
        assert project.manifest(name)["verification"]["status"] == "passed"
        assert run(built, x=ROWS)["scores"][0] == pytest.approx(expected, abs=0.01)


def test_a_source_that_is_quantized_already_is_called_so(project):
    set_up(project, *dense("y = MatMul(x, w)"))
    project.rules("""
        small = quantize("small", "net.onnx", calibration="x.npz")
        quantize("half", small, mode="fp16")
        quantize("again", small)
    """)
    project.build("half")
    (warning,) = project.manifest("half")["warnings"]
    assert warning.startswith("its source is quantized already, so fp16 changes")
    assert "It is quantized already." in project.failure("again")
