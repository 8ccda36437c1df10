"""`portable`, `calibration_method` and `auto_exclude`, and the forms of a linear layer."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantType, quantize_dynamic

from tests.stages.onnx.classifier import operators, set_up, weights
from tests.stages.onnx.small_models import floats, parse, run


def initializers(path):
    return {t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(path).graph.initializer}


@pytest.mark.parametrize("portable", [True, False])
@pytest.mark.parametrize("per_channel", [True, False])
def test_dynamic_weights_are_those_of_onnx_runtimes_own_quantizer(project, portable, per_channel):
    text = "g (float[b,32] x) => (float[b,8] y) { h = MatMul(x, w)\n r = Relu(h)\n y = MatMul(r, v) }"
    w = floats(32, 16)
    w[:, 0], w[:, 1] = 0, np.abs(w[:, 1])
    project.write("net.onnx", parse(text, w=w, v=floats(16, 8, seed=1)).SerializeToString())
    project.rules(f'quantize("small", "net.onnx", portable={portable}, per_channel={per_channel})')
    project.build()
    kind = QuantType.QUInt8 if portable else QuantType.QInt8
    quantize_dynamic(project / "net.onnx", project / "theirs.onnx", weight_type=kind, per_channel=per_channel)
    ours, theirs = initializers(project.path("small")), initializers(project / "theirs.onnx")
    assert ours.keys() == theirs.keys()
    for name, array in theirs.items():
        np.testing.assert_array_equal(ours[name], array, strict=True, err_msg=name)


def test_static_weights_that_are_not_portable_use_all_eight_signed_bits(project):
    set_up(project)
    project.rules('quantize("small", "net.onnx", mode="int8", calibration="data", portable=False)')
    project.build()
    matrices = [array for array in initializers(project.path("small")).values() if array.ndim > 1]
    assert [(array.dtype, np.abs(array).max()) for array in matrices] == [(np.int8, 127)] * 3
    assert project.manifest("small")["verification"]["status"] == "passed"


def test_percentiles_keep_one_huge_value_from_taking_the_whole_range(project):
    text = "g (float[b,64] x) => (float[b,8] y) { y = MatMul(x, w) }"
    project.write("net.onnx", parse(text, w=floats(64, 8)).SerializeToString())
    x = floats(4000, 64)
    np.savez(project / "usual.npz", x=x[:20])
    x[-1, 0] = 1000
    np.savez(project / "all.npz", x=x)
    options = 'mode="int8", calibration="all.npz", samples="usual.npz", per_channel=False'
    project.rules(f'quantize("small", "net.onnx", {options})')
    assert "min_cosine is 0.99" in project.failure()
    project.rules(f'quantize("small", "net.onnx", {options}, calibration_method="percentile")')
    project.build()
    assert project.manifest("small")["verification"]["cosine"] > 0.999


@pytest.mark.parametrize("mode", ["int8", "int8-dynamic", "int4"])
def test_auto_exclude_leaves_only_the_layer_that_loses_too_much(project, mode):
    # Weights on inputs that are always zero change no result, but take up the whole range.
    hidden, shift = weights()["hidden.weight"], weights()["shift"]
    hidden[:, 0], shift[0] = 1000, -100
    set_up(project, **{"hidden.weight": hidden, "shift": shift})
    project.rules(f'quantize("small", "net.onnx", mode="{mode}", calibration="data", min_cosine=0.98)')
    if mode == "int4":
        # Only its first block is spoiled.
        project.edit("rules/main.py", "0.98", "0.98, block_size=256")
    assert "min_cosine" in project.failure()
    project.edit("rules/main.py", "0.98", "0.98, auto_exclude=True")
    project.build()
    manifest = project.manifest("small")
    assert (manifest["auto_excluded"], manifest["verification"]["status"]) == (["hidden"], "passed")

    if mode != "int8":
        set_up(project, **{"hidden.weight": hidden * 1.01, "shift": shift})
        assert project.build().ran("quantize") == []
    project.edit("rules/main.py", "0.98", "1")
    assert "even if only the layer that loses least is quantized" in project.failure()


@pytest.mark.parametrize("mode", ["int8-dynamic", "int8", "int8-weights"])
def test_a_weight_on_the_left_of_a_product_is_quantized(project, mode):
    text = """g (float[b,32,5] x, float[32] v) => (float[b,16,5] y, float[16] z) {
        y = MatMul(w, x)\n z = MatMul(w, v) }"""
    project.write("net.onnx", parse(text, w=(w := floats(16, 32))).SerializeToString())
    np.savez(project / "x.npz", x=(x := floats(8, 32, 5)), v=floats(32))
    project.rules(f'quantize("small", "net.onnx", mode="{mode}", calibration="x.npz")')
    project.build()
    assert not [
        a for a in initializers(project.path("small")).values() if a.dtype == "f4" and a.size == w.size
    ]
    assert operators(project.path("small"))["Transpose"] == 2
    np.testing.assert_allclose(run(project.path("small"), x=x, v=floats(32))["y"], w @ x, atol=0.4)
