import numpy as np
import onnx
import pytest

from modelmake import UsageError
from tests.stages.onnx.classifier import operators, set_up, weights
from tests.stages.onnx.lossy import listed
from tests.stages.onnx.small_models import floats, parse, run, unary
from tests.stages.tflite.tiny import save_model


def stored(path, dtype):
    arrays = map(onnx.numpy_helper.to_array, onnx.load(path).graph.initializer)
    return [array for array in arrays if array.dtype == dtype and array.ndim > 1]


@pytest.mark.parametrize(
    ("mode", "dtypes", "ratio"),
    [
        ("fp16", {"float16": 3}, 0.55),
        ("int8-dynamic", {"uint8": 3}, 0.3),
        ("int8", {"int8": 1, "uint8": 2}, 0.3),
    ],
)
def test_each_mode_narrows_every_weight_and_reports_its_quality(project, mode, dtypes, ratio):
    set_up(project, opset=11)
    project.rules(f'quantize("small", "net.onnx", mode="{mode}", calibration="data/*.npz")')
    project.build()
    assert {dtype: len(stored(project.path("small"), dtype)) for dtype in dtypes} == dtypes
    # Signed weights of more than seven bits overflow on processors without VNNI.
    assert all(np.abs(array).max() <= 64 for array in stored(project.path("small"), np.int8))
    onnx.checker.check_model(project.path("small"), full_check=True)

    cosines = []
    for seed in range(4):
        image = floats(8, 3, 8, 8, seed=seed)
        ours, theirs = (
            run(path, image=image)["logits"] for path in (project.path("small"), project / "net.onnx")
        )
        assert ours.dtype == np.float32
        cosines.append(np.vdot(ours, theirs) / np.linalg.norm(ours) / np.linalg.norm(theirs))
    report = project.manifest("small")["verification"]
    assert report["status"] == "passed"
    assert report["cosine"] == pytest.approx(min(cosines), abs=1e-5)
    assert report["top1_agreement"]["logits"] == report["agreement"]["label"] > 0.9
    assert report["size"] < ratio * report["source_size"]
    if mode == "int8":
        assert project.output("small") == project.clean_build().output("small")


def test_a_miss_of_the_gate_names_the_layer_and_excluding_it_passes(project):
    # Weights on inputs that are always zero change no result, but take up the whole 8-bit range.
    hidden, shift = weights()["hidden.weight"], weights()["shift"]
    hidden[:, 0], shift[0] = 100, -100
    set_up(project, **{"hidden.weight": hidden, "shift": shift})
    project.rules('quantize("small", "net.onnx", mode="int8", calibration="data")')
    error = project.failure()
    assert "min_cosine is 0.99" in error
    assert listed(error)[0] == "hidden"

    project.edit("rules/main.py", '"data"', '"data", exclude=["hidden"]')
    assert project.build().ran() == ["small:link", "small:quantize", "small:verify"]
    assert [array.shape for array in stored(project.path("small"), np.float32)] == [(512, 64)]

    project.edit("rules/main.py", '"hidden"', '"hiden"')
    assert 'Did you mean "hidden"?' in project.failure()


def test_what_a_layer_loses_on_padded_tokens_does_not_count(project):
    text = """g (float[b,s,32] x, float[b,s,32] z, int64[b,s] attention_mask) => (float[b,s,8] y) {
        p = MatMul(x, "clipped.weight")\n q = MatMul(z, "coarse.weight")\n y = Add(p, q) }"""
    weights = {"clipped.weight": floats(32, 8), "coarse.weight": floats(32, 8, seed=1)}
    project.write("dense.onnx", parse(text, **weights).SerializeToString())
    x, z = floats(1, 9, 32), floats(1, 9, 32, seed=1)
    np.savez(project / "calm.npz", x=x, z=z * 10, attention_mask=np.ones((1, 9), np.int64))
    project.rules("""
        quantize("small", "dense.onnx", mode="int8", calibration="calm.npz", samples="x.npz", min_cosine=1)
    """)
    x[0, -1] *= 100
    for last, worst in ((1, "clipped"), (0, "coarse")):
        np.savez(project / "x.npz", x=x, z=z, attention_mask=[[1] * 8 + [last]])
        assert listed(project.failure())[0] == worst


def test_without_real_data_quality_is_reported_as_not_checked(project):
    set_up(project)
    project.rules('quantize("small", "net.onnx", min_cosine=1, exclude="Conv", per_channel=False)')
    project.build()
    assert operators(project.path("small"))["Conv"] == 1
    report = project.manifest("small")["verification"]
    assert report["status"] == "quality not checked"
    assert 0.99 < report["cosine"] < 1
    assert "quality not checked" in project.failure(require_verified=True)


@pytest.mark.parametrize("mode", ["int8-dynamic", "int8"])
def test_shared_weights_and_embeddings_survive(project, mode):
    text = """g (int64[b] ids) => (float[b,64] y) {
        e = Gather(table, ids)\n a = Gemm<transB=1>(e, w)
        h = Gemm<transB=1>(a, w)\n y = Gemm<transB=1>(h, table) }"""
    project.write(
        "tied.onnx", parse(text, table=floats(64, 32), w=floats(32, 32, seed=1)).SerializeToString()
    )
    np.savez(project / "ids.npz", ids=np.arange(64))
    project.rules(f'quantize("small", "tied.onnx", mode="{mode}", calibration="ids.npz")')
    project.build()
    assert project.manifest("small")["verification"]["status"] == "passed"
    assert stored(project.path("small"), np.float32) == []


@pytest.mark.parametrize("opset", [13, 18])
def test_one_large_token_does_not_cost_the_others_their_precision(project, opset):
    text = "g (float[b,s,32] x) => (float[b,s,16] y) { y = MatMul(x, w) }"
    project.write("dense.onnx", parse(text, opset, w=floats(32, 16)).SerializeToString())
    project.rules('quantize("small", "dense.onnx", mode="int8-dynamic")')
    project.build()
    tokens = floats(1, 3, 32) * np.array([[1000], [1], [0]], np.float32)
    ours = run(project.path("small"), x=tokens)["y"]
    np.testing.assert_allclose(ours[0, 1:], tokens[0, 1:] @ floats(32, 16), atol=0.2)


def test_one_large_channel_costs_the_others_less_of_their_precision(project):
    text = "g (float[b,s,32] x) => (float[b,s,16] y, float[b,s,16] z) { y = MatMul(x, w)\n z = MatMul(x, v) }"
    x, w, v = floats(4, 9, 32), floats(32, 16), floats(32, 16, seed=1)
    x[..., 3] *= 60
    w[3] = v[3] = 0.01
    project.write("dense.onnx", parse(text, w=w, v=v).SerializeToString())
    np.savez(project / "x.npz", x=x)
    project.rules('quantize("small", "dense.onnx", mode="int8", calibration="x.npz")')
    project.build()
    assert operators(project.path("small"))["Mul"] == 1
    project.edit("rules/main.py", '"x.npz"', '"x.npz", per_channel=False')
    assert "min_cosine is 0.99" in project.failure()


@pytest.mark.parametrize("mode", ["int8-dynamic", "int8"])
def test_weights_that_are_vectors_or_stacks_of_matrices_are_quantized(project, mode):
    text = """g (float[4,b,32] x) => (float[4,b,8] p, float[4,b,8] q, float[4,b] r) {
        p = MatMul(x, matrix)\n q = MatMul(x, stack)\n r = MatMul(x, vector) }"""
    model = parse(text, matrix=floats(32, 8), stack=floats(4, 32, 8), vector=floats(32))
    project.write("net.onnx", model.SerializeToString())
    np.savez(project / "x.npz", x=floats(4, 5, 32))
    project.rules(f'quantize("small", "net.onnx", mode="{mode}", calibration="x.npz")')
    project.build()
    assert project.manifest("small")["verification"]["cosine"] > 0.999
    assert stored(project.path("small"), np.float32) == []


def test_a_transposed_convolution_with_groups_is_quantized(project):
    text = "g (float[b,4,5,5] x) => (float[b,4,6,6] y) { y = ConvTranspose<group=2>(x, w, bias) }"
    project.write("up.onnx", parse(text, w=floats(4, 2, 2, 2), bias=floats(4)).SerializeToString())
    np.savez(project / "x.npz", x=floats(2, 4, 5, 5))
    project.rules('quantize("small", "up.onnx", mode="int8", calibration="x.npz")')
    project.build()
    assert [np.abs(array).max() for array in stored(project.path("small"), np.int8)] == [64]


def test_a_residual_path_is_not_rounded_with_the_layer_beside_it(project):
    text = "g (float[b,32] x) => (float[b,32] y) { r = Tanh(x)\n p = MatMul(r, w)\n y = Add(r, p) }"
    project.write("block.onnx", parse(text, w=floats(32, 32) * 1e-4).SerializeToString())
    np.savez(project / "x.npz", x=floats(8, 32))
    project.rules('quantize("small", "block.onnx", mode="int8", calibration="x.npz")')
    project.build()
    assert project.manifest("small")["verification"]["max_error"] < 1e-4


def test_quantizing_nothing_is_an_error(project):
    project.write("relu.onnx", unary("Relu").SerializeToString())
    project.rules('quantize("small", "relu.onnx", mode="int8-dynamic")')
    assert "would quantize nothing" in project.failure()


def test_calibration_data_that_is_not_finite_is_named(project):
    set_up(project)
    np.savez(project / "data/2.npz", image=np.full((1, 3, 8, 8), np.nan))
    project.rules('quantize("small", "net.onnx", mode="int8", calibration="data/*.npz")')
    assert "data/2.npz holds NaN" in project.failure()
    np.savez(project / "data/2.npz", image=np.full((1, 3, 8, 8), np.inf))
    assert 'data/2.npz, "image" is NaN or infinite' in project.failure()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ('mode="int8"', "needs calibration data"),
        ('mode="fp61"', 'Did you mean "fp16"'),
        ("min_cosine=99", "from -1 to 1"),
        ("exclude=[3]", "a list of names"),
        ("atol=-1", "zero or more"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(project, arguments, message):
    set_up(project)
    project.rules(f'quantize("small", "net.onnx", {arguments})')
    with pytest.raises(UsageError, match=message):
        project.attempt()


AWKWARD = """g (float[b,3,8,8] x) => (float[b,3,8,8] x, float[b,4,16,16] up, float[b,4] z, int64[b,2] top) {
    c = Conv<pads=[1,1,1,1]>(x, w)
    r = Clip(c, low, high)
    up = Resize(r, "", scales)
    p = GlobalAveragePool(up)
    f = Flatten(p)
    total = ReduceSum<keepdims=0>(f)
    positive = Greater(total, low)
    z = If(positive) <
        then_branch = yes () => (float[b,4] a) { m = MatMul(f, v)
            a = Max(m, low) },
        else_branch = no () => (float[b,4] n) { n = Celu(f) }>
    k = Constant<value_ints=[2]>()
    best, top = TopK(z, k)
}"""


@pytest.mark.parametrize("mode", ["fp16", "int8-dynamic", "int8"])
def test_subgraphs_pass_through_outputs_and_operators_without_float16_survive(project, mode):
    constants = {"low": 0, "high": 6, "scales": [1, 1, 2, 2]}
    constants = {name: np.array(value, np.float32) for name, value in constants.items()}
    model = parse(AWKWARD, w=floats(4, 3, 3, 3) / 3, v=np.abs(floats(4, 4)), **constants)
    project.write("net.onnx", model.SerializeToString())
    np.savez(project / "x.npz", x=floats(4, 3, 8, 8))
    project.rules(f'quantize("small", "net.onnx", mode="{mode}", calibration="x.npz")')
    project.build()
    onnx.checker.check_model(project.path("small"), full_check=True)
    # The else branch is taken only where every value is 0, which cannot show a loss.
    report = project.manifest("small")["verification"]
    assert report["status"] == "inconclusive"
    assert report["reason"].startswith("no case compared the else branch")


@pytest.mark.slow
def test_calibration_texts_go_through_the_models_own_tokenizer(project):
    save_model(project / "saved", "bert")
    project.write("texts.jsonl", '{"text": "a good film"}\n{"text": "what is it"}\n{"text": "bad"}\n')
    project.rules("""
        folded = optimize("folded", export("net", model="./saved"))
        quantize("small", folded, mode="int8", calibration="texts.jsonl", num_calibration_samples=2)
    """)
    project.build("small")
    report = project.manifest("small")["verification"]
    assert (report["status"], report["data"]) == ("passed", "samples")


def test_an_fp16_model_reads_its_own_samples_once(project):
    set_up(project)
    project.rules('quantize("small", "net.onnx", mode="fp16", samples="data/*.npz")')
    assert project.build().ran("samples") == ["small"]
