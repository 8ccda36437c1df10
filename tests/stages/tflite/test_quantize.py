"""Each mode, on the operators that models from ONNX and Keras are made of."""

import numpy as np
import pytest

from tests.stages.onnx.small_models import floats, parse, run
from tests.stages.tflite.litert import call, edges, operators, size

pytestmark = pytest.mark.slow


def real(project, target, **feeds):
    """What a program gets that quantizes and dequantizes by the manifest."""
    manifest = project.manifest(target)
    for entry in manifest["inputs"]:
        if "scale" in entry:
            steps = np.round(feeds[entry["name"]] / entry["scale"]) + entry["zero_point"]
            feeds[entry["name"]] = steps.astype(entry["dtype"])
    results = call(project, target, **feeds)
    return {
        e["name"]: (results[e["name"]].astype(float) - e.get("zero_point", 0)) * e.get("scale", 1)
        for e in manifest["outputs"]
    }


def test_tables_and_matrices_shrink_and_keep_their_small_rows(project):
    rows, columns = (np.logspace(-3, 0, count, dtype="f") for count in (500, 128))
    model = parse(
        """g (int64[batch,3] ids) => (float[batch,3,128] embedded, float[batch,3,128] y) {
            embedded = Gather(table, ids)
            y = MatMul(embedded, w)
        }""",
        table=floats(500, 128) * rows[:, None],
        w=floats(128, 128, seed=1) * columns,
    )
    project.write("net.onnx", model.SerializeToString())
    project.rules("""
        for mode in (None, "fp16", "int8-dynamic"):
            tflite(mode or "float", "net.onnx", shapes={"batch": 1}, quantize=mode)
    """)
    project.build()
    ids = np.array([[0, 250, -1]])
    expected = run(model, ids=ids)
    for mode, share, error in (("fp16", 0.52, 0.001), ("int8-dynamic", 0.28, 0.05)):
        assert size(project, mode) < share * size(project, "float")
        results = call(project, mode, ids=ids)
        sizes = rows[ids][..., None]
        np.testing.assert_allclose(results["embedded"] / sizes, expected["embedded"] / sizes, atol=3 * error)
        sizes = sizes * columns * 128**0.5
        np.testing.assert_allclose(results["y"] / sizes, expected["y"] / sizes, atol=3 * error)


def test_fp16_leaves_weights_that_it_cannot_hold(project):
    model = parse(
        """g (float[1,16] x) => (float[1,16] y) {
            a = MatMul(x, huge)
            b = Relu(a)
            c = MatMul(b, tiny)
            d = Relu(c)
            y = MatMul(d, usual)
        }""",
        huge=floats(16, 16) * 1e6,
        tiny=floats(16, 16, seed=1) * 1e-8,
        usual=floats(16, 16, seed=2),
    )
    project.write("net.onnx", model.SerializeToString())
    project.rules('tflite("half", "net.onnx", quantize="fp16")')
    assert "2 of its weights lie outside the range of float16" in project.compile("build").stderr
    assert operators(project, "half").count("DEQUANTIZE") == 1
    x = floats(1, 16)
    np.testing.assert_allclose(call(project, "half", x=x)["y"], run(model, x=x)["y"], atol=1e-3)


def test_fp16_leaves_a_scale_for_each_channel_if_one_would_vanish(project):
    scales = np.float32([1e-9] + [1] * 63).reshape(1, 1, 64)
    text = "g (float[1,2,64] x) => (float[1,2,64] y) { a = Mul(x, scales)\n b = Tanh(a)\n y = MatMul(b, w) }"
    weight = floats(64, 64) / 8
    weight[0, 0] = 1e-9
    model = parse(text, scales=scales, w=weight)
    project.write("net.onnx", model.SerializeToString())
    project.rules('tflite("half", "net.onnx", quantize="fp16")')
    project.build()
    x = floats(1, 2, 64) / scales
    np.testing.assert_allclose(call(project, "half", x=x)["y"], run(model, x=x)["y"], atol=1e-2)
    assert operators(project, "half").count("DEQUANTIZE") == 1


def test_a_classifier_from_pixels_to_labels_needs_no_float(project):
    model = parse(
        """g (uint8[batch,16] pixels) => (int64[batch] label, float[batch,2] best, int64[batch,2] ranks) {
            x = Cast<to=1>(pixels)
            scores = MatMul(x, w)
            label = ArgMax<axis=1, keepdims=0>(scores)
            best, ranks = TopK(scores, k)
        }""",
        w=np.eye(16, dtype="f")[:, ::-1] / 255,
        k=np.array([2]),
    )
    project.write("net.onnx", model.SerializeToString())
    pixels = np.random.default_rng(0).permuted(np.tile(np.arange(16, dtype="u1") * 17, (4, 1)), axis=1)
    np.savez(project / "rows.npz", pixels=pixels)
    project.rules('tflite("int8", "net.onnx", shapes={"batch": 4}, quantize="int8", calibration="rows.npz")')
    project.build()
    assert project.manifest("int8")["float_operators"] == {}
    assert project.manifest("int8")["inputs"] == [{"name": "pixels", "dtype": "uint8", "shape": [4, 16]}]
    results = call(project, "int8", pixels=pixels)
    for name, expected in run(model, pixels=pixels).items():
        np.testing.assert_allclose(results[name], expected, atol=0.01)


def test_every_float_edge_gets_the_dtype_that_was_asked_for(project):
    model = parse(
        """g (float[batch,8] x, float[batch,2] unused)
           => (float[batch,8] h, float[batch,8] s, float[batch,8] x) {
            h = MatMul(x, w)
            s = Sin(h)
        }""",
        w=floats(8, 8) / 4,
    )
    project.write("net.onnx", model.SerializeToString())
    feeds = {"x": floats(4, 8), "unused": floats(4, 2)}
    np.savez(project / "rows.npz", **feeds)
    project.rules("""
        for mode, dtype in (("int8", None), ("int8", "int8"), ("int8", "uint8"), ("int8x16", "uint8")):
            tflite(f"{mode}_{dtype or 'float32'}", "net.onnx", shapes={"batch": 4}, quantize=mode,
                   calibration="rows.npz", fallback_to_float=True, inputs_dtype=dtype, outputs_dtype=dtype)
    """)
    for target in project.build().targets:
        dtype = target.partition("_")[2]
        assert edges(project, target) == [
            [f"x:{dtype}[4,8]", f"unused:{dtype}[4,2]"],
            [f"{name}:{dtype}[4,8]" for name in "hsx"],
        ]
        results = real(project, target, **feeds)
        for name, expected in run(model, **feeds).items():
            np.testing.assert_allclose(results[name], expected, atol=0.05)


def test_a_single_score_is_judged_over_all_samples(project):
    model = parse("g (float[batch,8] x) => (float[batch,1] y) { y = MatMul(x, w) }", w=np.ones((8, 1), "f"))
    project.write("net.onnx", model.SerializeToString())
    rows = np.logspace(-2, 0, 9, dtype="f")[:, None] * np.ones(8, "f")
    np.savez(project / "rows.npz", x=rows)
    np.savez(project / "faint.npz", x=rows / 50)
    project.rules("""
        for name in ("rows", "faint"):
            tflite(name, "net.onnx", shapes={"batch": 1}, quantize="int8", calibration=f"{name}.npz",
                   samples="rows.npz")
    """)
    project.build("rows")
    # Every score is clipped to the same small number, which has the right sign.
    assert 'output "y" has a cosine of 0.6' in project.failure("faint")
