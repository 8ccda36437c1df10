"""The limits of lossy targets, through the rules."""

import numpy as np
import pytest

from modelmake import UsageError
from tests.stages.onnx.small_models import floats, parse

DETECTOR = """g (float[b,3,8,8] x) => (float[b,5,8,8] boxes, float[b,16,8,8] features) {
    c = Conv<pads=[1,1,1,1]>(x, "body.weight")\n features = Relu(c)
    boxes = Conv(features, "head.weight", "head.bias") }"""


@pytest.fixture
def detector(project):
    head = floats(5, 16, 1, 1) * np.array([20, 20, 20, 20, 0.05], np.float32).reshape(5, 1, 1, 1)
    bias = np.array([320, 320, 320, 320, 0.5], np.float32)
    weights = {"body.weight": floats(16, 3, 3, 3) / 5, "head.weight": head, "head.bias": bias}
    project.write("net.onnx", parse(DETECTOR, **weights).SerializeToString())
    np.savez(project / "x.npz", x=floats(8, 3, 8, 8))
    return project


def test_a_lost_score_fails_until_its_layer_is_excluded_or_its_output_is_not_judged(detector):
    rule = 'quantize("small", "net.onnx", mode="int8", calibration="x.npz"{})'
    detector.rules(rule.format(""))
    error = detector.compile("build", status=1).stderr
    assert 'channel 4 of output "boxes" (axis 1)' in error
    assert '"head" (Conv)' in error
    for remedy in (', exclude="head"', ', judge="feat*"'):
        detector.rules(rule.format(remedy))
        assert detector.build(require_verified=True).targets["small"]["verification"]["channel_cosine"] > 0.99
    detector.rules(rule.format(', judge="boxs"'))
    assert 'no output is called "boxs". Did you mean "boxes"?' in detector.failure()


@pytest.mark.slow
def test_an_engine_of_a_quantized_model_is_judged_on_its_calibration_data(detector):
    detector.rules("""
        small = quantize("small", "net.onnx", mode="int8", calibration="x.npz", exclude="head")
        engine("engine", small, backend="openvino", ranges={"b": 1})
    """)
    report = detector.build(require_verified=True).targets["engine"]["verification"]
    assert (report["data"], report["cases"]) == ("samples", 8)
    detector.rules('engine("half", "net.onnx", backend="openvino", precision="fp16", samples="x.npz")')
    detector.build(require_verified=True)
    detector.edit("rules/main.py", "samples=", "min_channel_cosine=1, samples=")
    error = detector.failure()
    assert "min_channel_cosine is 1" in error
    assert '"head" (Conv)' in error


def test_a_near_tie_between_labels_is_told_by_the_sources_scores(project):
    weight = floats(32, 8)
    weight[:, 1] = weight[:, 0] + floats(32, seed=1) / 300
    text = (
        "g (float[b,32] x) => (int64[b] label) { s = MatMul(x, w)\n label = ArgMax<axis=1, keepdims=0>(s) }"
    )
    project.write("net.onnx", parse(text, w=weight).SerializeToString())
    np.savez(
        project / "x.npz", x=floats(200, 32, seed=2) + 2 * weight[:, 0] * (np.arange(200) < 190)[:, None]
    )
    project.rules('quantize("small", "net.onnx", samples="x.npz", min_agreement=0.99)')
    assert project.build().targets["small"]["verification"]["status"] == "passed"


@pytest.mark.slow
def test_an_engine_is_not_run_at_a_size_where_a_window_is_larger_than_its_input(project):
    text = "g (float[b,1,h,w] x) => (float[b,1,?,?] y) { y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) }"
    project.write("pool.onnx", parse(text).SerializeToString())
    project.rules('engine("engine", "pool.onnx", backend="openvino")')
    sizes = project.build(require_verified=True).targets["engine"]["verification"]["sizes"]
    assert (min(sizes["b"]), min(sizes["h"]) > 1) == (1, True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ('quantize("a", "net.onnx", min_agreement=80)', "from 0 to 1"),
        ('engine("a", "net.onnx", min_channel_cosine="high")', "a number"),
        ('quantize("a", "net.onnx", judge=[])', "the name of an output"),
        ('tflite("a", "net.onnx", min_agreement=0.9)', "is for a quantized model"),
    ],
)
def test_a_bad_limit_is_refused(detector, call, message):
    detector.rules(call)
    with pytest.raises(UsageError, match=message):
        detector.attempt()
