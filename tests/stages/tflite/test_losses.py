"""A quantized model that fails names the layers that lose most, whichever converter made it."""

import subprocess
import sys

import numpy as np
import pytest

from tests.stages.onnx.lossy import detector, listed, set_up, table
from tests.stages.onnx.small_models import floats, parse

pytestmark = pytest.mark.slow

INT8 = 'shapes={"b": 1}, quantize="int8", calibration="x.npz", min_cosine=1'


def test_from_pytorch_layers_have_their_modules_paths(project):
    project.write(
        "net.py",
        """
        import torch
        from torch import nn

        class Detector(nn.Module):
            def __init__(self):
                super().__init__()
                self.body = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU())
                self.necks = nn.ModuleList([nn.Conv2d(16, 16, 1)])
                self.box_head = nn.Conv2d(16, 5, 1)
                with torch.no_grad():
                    self.box_head.weight[:4] *= 200
                    self.box_head.bias[:4] = 320

            def forward(self, x):
                return self.box_head(self.necks[0](self.body(x)).relu())
        """,
    )
    np.savez(project / "x.npz", x=floats(4, 3, 8, 8))
    project.rules(f"""
        net = export("net", model="net.py:Detector", inputs={{"x": "float32[b,3,8,8]"}})
        tflite("mobile", net, layout="nhwc", inputs_dtype="uint8", outputs_dtype="uint8", {INT8})
    """)
    worst, *others = listed(project.failure("mobile"))
    assert (worst, sorted(others)) == ("box_head", ["*.0", "body.0"])


def test_from_onnx_layers_have_their_parts_and_modules(project):
    set_up(project, detector)
    text = "g (float[b,5,64] z) => (float[b,5,64] y) { y = Neg(z) }"
    project.write("post.onnx", parse(text).SerializeToString())
    project.rules(f"""
        both = merge("both", {{"net": "net.onnx", "post": "post.onnx"}})
        tflite("mobile", both, fallback_to_float=True, {INT8})
    """)
    assert listed(project.failure("mobile"))[:2] == ["net:head", "net:body"]


def test_a_single_row_shows_the_layer_that_reads_an_unscaled_column(project):
    set_up(project, table)
    project.rules(f'tflite("mobile", optimize("fast", "net.onnx"), {INT8})')
    assert listed(project.failure("mobile"))[0] == "first"


def test_from_keras_layers_have_their_own_names(project):
    # In a process of its own, since TensorFlow's threads would stay in this one.
    script = """
        import keras

        keras.utils.set_random_seed(0)
        trunk = keras.Sequential([keras.layers.Dense(32, activation="relu", name="first")], name="trunk")
        x = keras.Input((4,), name="x")
        keras.Model(x, keras.layers.Dense(3, name="last")(trunk(x))).save("net.keras")
    """
    subprocess.run([sys.executable, project.write("make.py", script)], cwd=project.root, check=True)
    np.savez(project / "x.npz", x=floats(16, 4))
    project.rules(f'tflite("mobile", "net.keras", {INT8.replace("b", "batch", 1)})')
    assert sorted(listed(project.failure("mobile"))) == ["last", "trunk/first"]
