"""The check that a quantized model differs from its source only by rounding."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.stages.onnx.lossy import listed
from tests.stages.onnx.small_models import floats, parse, run

MODES = ("fp16", "int8-dynamic", "int8")
ROWS, IMAGES = floats(64, 32), floats(16, 3, 8, 8)
DENSE, IMAGE = "g (float[b,32] x) => (float[b,32] y)", "g (float[b,3,8,8] x) => (float[b,8,8,8] y)"
W, V, B = floats(32, 32, seed=1) / 6, floats(32, 32, seed=2) / 6, floats(32, seed=3)
K, L, C = floats(8, 3, 3, 3, seed=1) / 5, floats(8, 8, 1, 1, seed=2) / 3, floats(8, seed=3) / 2
CONV = "c = Conv<pads=[1,1,1,1]>(x, k, shift)"


def scalar(value):
    return np.array(value, np.float32)


def dense(body, **weights):
    return parse(f"{DENSE} {{ {body} }}", **{"w": W, "v": V, "bias": B} | weights), ROWS


def image(body, **weights):
    return parse(f"{IMAGE} {{ {CONV}\n {body} }}", **{"k": K, "l": L, "shift": C} | weights), IMAGES


def recurrent():
    text = """g (float[b,6,32] x) => (float[6,2,b,8] y) {
        t = Transpose<perm=[1,0,2]>(x)
        y = LSTM<direction="bidirectional", hidden_size=8>(t, w, r) }"""
    return parse(text, w=floats(2, 32, 32) / 6, r=floats(2, 32, 8, seed=1) / 3), floats(8, 6, 32)


def attention():
    text = """g (float[b,6,32] x) => (float[b,6,32] y) {
        a = com.microsoft.Attention<num_heads=2>(x, qkv, bias)\n y = MatMul(a, v) }"""
    weights = {"qkv": floats(32, 96) / 8, "bias": floats(96, seed=1) / 4, "v": V}
    return parse(text, domains={"com.microsoft": 1}, **weights), floats(8, 6, 32)


def outliers():
    model, rows = dense("h = MatMul(x, w)\n y = MatMul(h, v)")
    return model, rows * np.where(np.arange(32) == 3, 20, 1).astype(np.float32)


def switched_off():
    """Training has left one channel with only its bias."""
    weight = W.copy()
    weight[:, 5] *= 1e-9
    return dense("y = Gemm(x, w, bias)", w=weight)


def in_branches():
    return dense("""h = MatMul(x, w)\n total = ReduceSum<keepdims=0>(x)\n known = IsNaN(total)
        y = If(known) <
            then_branch = yes () => (float[b,32] p) { p = MatMul(h, w) },
            else_branch = no () => (float[b,32] q) { m = Gemm<transB=1>(h, v, bias)\n q = Tanh(m) }>""")


SOUND = {
    "alpha and beta": lambda: dense("y = Gemm<alpha=0.9, beta=0.8, transB=1>(x, w, bias)"),
    "a shared bias": lambda: dense("h = Gemm(x, w, bias)\n y = Gemm(h, v, bias)"),
    "a computed, shared weight": lambda: dense(
        "u = Neg(w)\n h = Gemm<transB=1>(x, u)\n y = Gemm<transB=1>(h, u)"
    ),
    "a weight that a float node reads too": lambda: dense(
        'h = MatMul(x, w)\n y = Einsum<equation="bi,ij->bj">(h, w)'
    ),
    "float16 in the source": lambda: dense("h = MatMul(x, w)\n s = Cast<to=10>(h)\n y = Cast<to=1>(s)"),
    "a switched-off channel": switched_off,
    "outliers": outliers,
    "branches": in_branches,
    "LSTM": recurrent,
    "Attention": attention,
    "Relu at the end": lambda: image("y = Relu(c)"),
    "Relu and Clip": lambda: image('r = Relu(c)\n s = Clip(r, "", high)\n y = Conv(s, l)', high=scalar(2)),
    "Clip above zero": lambda: image("s = Clip(c, low)\n y = Conv(s, l)", low=scalar(0.1)),
    "Clip to a computed bound": lambda: image(
        "m = ReduceMean<keepdims=0>(x)\n s = Clip(c, m)\n y = Conv(s, l)"
    ),
    "a residual": lambda: image("r = Relu(c)\n d = Conv(r, l, shift)\n a = Add(d, c)\n y = Relu(a)"),
}


def set_up(project, model, x):
    project.write("net.onnx", model.SerializeToString())
    np.savez(project / "x.npz", x=x)


@pytest.mark.parametrize("kind", SOUND)
def test_a_sound_model_equals_its_source_once_its_rounding_is_taken_out(project, kind):
    set_up(project, *SOUND[kind]())
    project.rules(f"""
        for mode in {MODES}:
            quantize(mode, "net.onnx", mode=mode, calibration="x.npz", min_cosine=0.9)
        quantize("whole", "net.onnx", calibration="x.npz", per_channel=False, min_cosine=0.9)
    """)
    targets = [name for name in (*MODES, "whole") if (name, kind) != ("int8", "LSTM")]
    project.build(*targets)
    for name in targets:
        manifest = project.manifest(name)
        assert [text for text in manifest["warnings"] if "rounding" in text or "fault" in text] == []
        report = manifest["verification"]
        assert report["max_error_unrounded"] < (4e-3 if "float16" in kind else 3e-5), name


@pytest.mark.parametrize("kind", ["alpha and beta", "a switched-off channel"])
def test_int8_keeps_the_bias_of_a_gemm(project, kind):
    model, x = SOUND[kind]()
    set_up(project, model, x)
    project.rules('quantize("small", "net.onnx", mode="int8", calibration="x.npz")')
    project.build()
    difference = run(project.path("small"), x=x)["y"] - run(model, x=x)["y"]
    assert np.abs(difference.mean(0)).max() < 0.01


DAMAGING = """
    import onnx
    from modelmake.rules.actions.quantization import Narrowed, fold, quantized_artifact
    from modelmake.rules.actions.verify import QualityGate
    from modelmake.rules.base.rule import Rule
    from modelmake.rules.inputs.onnx_source import import_file
    from modelmake.rules.keywords.options import OnnxOptions
    from modelmake.stage_args.quantize import Scheme
    from modelmake.stage_args.verify import QualityLimits

    quantize("sound", "net.onnx", mode={mode!r}, calibration="x.npz")
    rule = Rule(quantize, "damaged", {{"samples": "x.npz"}}, OnnxOptions)

    def plan():
        source, damaged = (import_file(rule, "file", name) for name in ("net.onnx", "damaged.onnx"))
        folded = fold(rule, source, {mode!r})
        narrowed = Narrowed(Scheme(mode={mode!r}), damaged.graph, damaged.weights, folded)
        return quantized_artifact(rule, source, narrowed, QualityGate(QualityLimits({limits}), None))

    rule.declare(plan)
"""


def damaged(project, mode, damage, limits=""):
    """Declare a target "damaged", which is checked as if `quantize` had made it. Its loss is slight."""
    body = "h = Gemm(x, w, bias)\n [act] r = Relu(h)\n y = Gemm(r, v, bias)"
    rows = ROWS.copy()
    rows[:, 7] = 0
    set_up(project, dense(body, bias=np.array([0.6] + [6] * 31, "f"))[0], rows)
    project.write("damaged.onnx", b"")
    project.rules(DAMAGING.format(mode=mode, limits=limits))
    project.build("sound")
    model = onnx.load(project.path("sound"))
    damage(model.graph)
    project.write("damaged.onnx", model.SerializeToString())


def changing(names, change):
    def damage(graph):
        tensor = next(tensor for tensor in graph.initializer if tensor.name in names)
        tensor.CopyFrom(
            numpy_helper.from_array(np.asarray(change(numpy_helper.to_array(tensor))), tensor.name)
        )

    return damage


def drop_relu(graph):
    next(node for node in graph.node if node.op_type == "Relu").op_type = "Identity"


UNUSED_ROW = changing(("w", "w_quantized"), lambda w: np.concatenate([w[:7], w[8:9], w[8:]]))


@pytest.mark.parametrize("mode", MODES)
def test_a_wrong_weight_fails_though_no_sample_uses_it(project, mode):
    damaged(project, mode, UNUSED_ROW)
    error = project.failure("damaged")
    assert 'the weight "w" is not a rounding of the source\'s\n' in error
    assert "at [7," in error
    assert "exclude=" in error


@pytest.mark.parametrize("mode", MODES)
def test_a_dropped_activation_fails_within_the_limits_and_is_named(project, mode):
    damaged(project, mode, drop_relu)
    error = project.failure("damaged")
    assert 'with its rounding taken out, output "y"' in error
    assert listed(error)[0] == "act"


def test_a_scale_that_integer_kernels_would_misread_fails(project):
    damaged(project, "int8", changing(("x_scale",), lambda scale: scale * np.float32(1.01)))
    assert 'the scale of the bias "bias" is not that of its layer\'s input' in project.failure("damaged")


def test_with_a_lowered_min_cosine_a_fault_is_a_warning(project):
    damaged(project, "int8-dynamic", UNUSED_ROW, "min_cosine=0.9")
    project.build("damaged")
    (warning,) = project.manifest("damaged")["warnings"]
    assert 'the weight "w" is not a rounding' in warning
