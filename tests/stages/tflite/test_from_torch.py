import numpy as np
import pytest

import modelmake
from tests.stages.onnx.small_models import floats
from tests.stages.tflite.litert import call, edges, operators, size

pytestmark = pytest.mark.slow

MODELS = """
    import os
    import torch
    from torch import nn

    class Edges(nn.Module):
        def forward(self, z, ids, unused):
            twice = z.mul_(2)
            return {"y": twice, "again": twice, "b": ids, "total": twice.sum(), "a": ids + 1}

    def cnn():
        return nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 6 * 10, 20))

    class Wavy(nn.Linear):
        def forward(self, x):
            return torch.sin(super().forward(x))

    class Aborting(nn.Module):
        def forward(self, x):
            if torch.compiler.is_exporting():
                os.abort()
            return x + 1

    class Drifting(nn.Module):
        def forward(self, x):
            return x + (0.01 if torch.compiler.is_exporting() else 0)

    class Branching(nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x
"""
DATA = """
    import numpy as np

    def images():
        for seed in range(8):
            yield {"image": np.random.default_rng(seed).standard_normal((3, 3, 8, 12))}

    def faint():
        return ({"image": sample["image"] / 20} for sample in images())

    def rows():
        yield {"x": np.random.default_rng(0).standard_normal((9, 4))}
"""
CNN = """
    net = export("net", model="models.py:cnn", inputs={"image": "float32[batch,3,8,12]"}, outputs=["logits"])
    one = {"shapes": {"batch": 1}}
"""


@pytest.fixture
def project(project):
    project.write("models.py", MODELS)
    project.write("data.py", DATA)
    return project


def test_the_signature_is_the_sources_and_no_onnx_is_made(project):
    project.rules("""
        inputs = {"z": "float32[batch,3]", "ids": "int64[batch,seq]", "unused": "uint8[2]"}
        net = export("net", model="models.py:Edges", inputs=inputs, input_names=["z:0"])
        tflite("mobile", net, shapes={"batch": 2, "seq": 5})
    """)
    assert project.build("mobile").ran() == ["mobile:convert", "mobile:verify"]
    assert edges(project, "mobile") == [
        ["z:0:float32[2,3]", "ids:int64[2,5]", "unused:uint8[2]"],
        ["y:float32[2,3]", "again:float32[2,3]", "b:int64[2,5]", "total:float32[]", "a:int64[2,5]"],
    ]
    z, ids = floats(2, 3), np.arange(10).reshape(2, 5)
    results = modelmake.load("mobile", project.root)(z, ids, np.zeros(2, np.uint8))
    for result, expected in zip(results, [2 * z, 2 * z, ids, 2 * z.sum(), ids + 1], strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5)
    assert project.output("mobile") == project.clean_build("mobile").output("mobile")


def test_each_mode_shares_one_conversion(project):
    project.rules(
        CNN
        + """
    tflite("float", net, **one)
    tflite("fp16", net, quantize="fp16", **one)
    tflite("dynamic", net, quantize="int8-dynamic", calibration="data.py:images", **one)
    tflite("int8", net, quantize="int8", calibration="data.py:images", **one)
    tflite("int8x16", net, quantize="int8x16", calibration="data.py:images", outputs_dtype="int8", **one)
    tflite("bytes", net, quantize="int8", calibration="data.py:images", inputs_dtype="uint8",
           outputs_dtype="uint8", **one)
    """
    )
    project.build("float")
    report = project.build("fp16", "dynamic", "int8", "int8x16", "bytes")
    assert (report.ran("convert"), len(report.ran("calibrate")), len(report.ran("quantize"))) == ([], 1, 5)
    assert len(report.ran("verify")) == 5, "the float model is checked only once"
    assert size(project, "fp16") < 0.6 * size(project, "float")
    assert max(size(project, name) for name in ("dynamic", "int8", "int8x16")) < 0.4 * size(project, "float")
    assert edges(project, "int8") == edges(project, "dynamic") == edges(project, "float")
    assert edges(project, "int8x16") == [["image:float32[1,3,8,12]"], ["logits:int8[1,20]"]]
    assert edges(project, "bytes") == [["image:uint8[1,3,8,12]"], ["logits:uint8[1,20]"]]
    assert project.manifest("fp16")["verification"]["status"] == "quality not checked"
    # Each row of the eight batches of three is a sample of its own.
    assert project.manifest("int8")["verification"]["cases"] == 24

    image = floats(1, 3, 8, 12)
    (given,), (taken,) = (project.manifest("bytes")[side] for side in ("inputs", "outputs"))
    pixels = np.clip(np.round(image / given["scale"]) + given["zero_point"], 0, 255).astype(np.uint8)
    logits = (call(project, "bytes", image=pixels)["logits"].astype(int) - taken["zero_point"]) * taken[
        "scale"
    ]
    np.testing.assert_allclose(logits, call(project, "float", image=image)["logits"], atol=0.03)
    model = modelmake.load("bytes", project.root)
    np.testing.assert_allclose(model(image)[0], logits, atol=1.01 * taken["scale"])
    np.testing.assert_array_equal(model(pixels)[0], model(image)[0])

    project.edit("data.py", "range(8)", "range(10, 18)")
    assert project.build("int8").ran() == ["int8:calibrate", "int8:quantize", "int8:samples", "int8:verify"]
    project.edit("rules/main.py", '"int8", calibration="data.py:images", **', '"int8", **poorly, **')
    project.edit(
        "rules/main.py",
        "one =",
        'poorly = dict(calibration="data.py:faint", samples="data.py:images")\none =',
    )
    error = project.failure("int8")
    assert 'output "logits" has a cosine of 0.' in error and 'Try quantize="int8x16"' in error


def test_nhwc_moves_only_the_channels_of_inputs(project):
    project.rules("""
        sizes = dict(in_channels=3, out_channels=5, kernel_size=1)
        net = export("net", model="torch.nn:Conv2d", config=sizes,
                     inputs={"image": "float32[batch,3,8,12]"}, outputs=["map"])
        tflite("last", net, shapes={"batch": 1}, layout="nhwc", quantize="int8", calibration="data.py:images")
    """)
    project.build("last")
    assert edges(project, "last") == [["image:float32[1,8,12,3]"], ["map:float32[1,5,8,12]"]]
    assert operators(project, "last") == ["QUANTIZE", "CONV_2D", "TRANSPOSE", "DEQUANTIZE"]


def test_an_operator_left_in_float_is_named(project):
    project.rules("""
        net = export("net", model="models.py:Wavy", config=dict(in_features=4, out_features=4),
                     inputs={"x": "float32[batch,4]"})
        int8 = dict(shapes={"batch": 1}, quantize="int8", calibration="data.py:rows")
        tflite("strict", net, **int8)
        tflite("mixed", net, fallback_to_float=True, **int8)
    """)
    error = project.failure("strict")
    assert "SIN × 1" in error and "fallback_to_float=True" in error
    project.build("mixed")
    assert project.manifest("mixed")["float_operators"] == {"SIN": 1}
    assert project.manifest("mixed")["operators"]["SIN"] == 1


def test_each_fault_fails_its_own_target_with_its_cause(project):
    project.rules(
        CNN
        + """
    for name in ("Aborting", "Drifting", "Branching"):
        tflite(name, export(f"{name}-net", model=f"models.py:{name}", inputs={"x": "float32[3]"}))
    tflite("unchecked", "Drifting-net", quantize="fp16")
    tflite("open", net)
    tflite("typo", net, shapes={"bacth": 1})
    tflite("sound", net, **one)
    """
    )
    report = project.attempt(
        "Aborting", "Drifting", "Branching", "unchecked", "open", "typo", "sound", keep_going=True
    )
    errors = {name: target["error"] for name, target in report.targets.items()}
    assert report.statuses["sound"] == "built"
    assert "SIGABRT" in errors["Aborting"]
    assert 'output "output" differs from the source' in errors["Drifting"]
    assert report.statuses["unchecked"] == "failed"
    assert "data-dependent control flow" in errors["Branching"]
    assert '"batch" is left open' in errors["open"] and 'shapes={"batch": 1}' in errors["open"]
    assert 'Did you mean "batch"?' in errors["typo"]
