"""Models that int8 ruins in one layer, though the cosine of that layer's result stays near 1."""

import re

import numpy as np

from tests.stages.onnx.small_models import floats, parse


def detector():
    """Four box channels in pixels and one score from 0 to 1. Optimizing fuses each BatchNormalization."""
    text = """g (float[b,3,8,8] x) => (float[b,5,64] y) {
        [node_conv] c = Conv<pads=[1,1,1,1]>(x, "body.weight")
        [node_relu] r = Relu(c)
        [node_conv_1] h = Conv(r, "head.weight")
        [node_norm] n = BatchNormalization(h, "norm.weight", "norm.bias", "norm.mean", "norm.var")
        [node_view] y = Reshape(n, sizes)
    }"""
    weights = {
        "body.weight": floats(16, 3, 3, 3) / 5,
        "head.weight": floats(5, 16, 1, 1, seed=1) / 4,
        "norm.weight": np.array([60, 60, 60, 60, 0.1], "f"),
        "norm.bias": np.array([320, 320, 320, 320, 0.5], "f"),
        "norm.mean": np.zeros(5, "f"),
        "norm.var": np.ones(5, "f"),
    }
    return parse(text, sizes=np.array([0, 5, 64]), **weights), floats(8, 3, 8, 8)


def table():
    """Its first input column is not scaled. Optimizing folds each Transpose into a weight of another name."""
    text = """g (float[b,4] x) => (float[b,1] y) {
        val_0 = Transpose("first.weight")
        [node_MatMul_1] val_1 = MatMul(x, val_0)
        [node_linear] h = Add(val_1, "first.bias")
        [node_relu] r = Relu(h)
        val_2 = Transpose("last.weight")
        [node_MatMul_3] val_3 = MatMul(r, val_2)
        [node_linear_1] y = Add(val_3, "last.bias")
    }"""
    first, rows = floats(32, 4), floats(64, 4, seed=1)
    first[:, 0] *= 1e-6
    rows[:, 0] = np.linspace(2e4, 9e4, 64)
    weights = {"first.weight": first, "first.bias": floats(32, seed=3), "last.weight": floats(1, 32, seed=2)}
    return parse(text, **weights, **{"last.bias": np.array([288], "f")}), rows


def set_up(project, make):
    """Write net.onnx and its samples, x.npz, which are returned."""
    model, x = make()
    project.write("net.onnx", model.SerializeToString())
    np.savez(project / "x.npz", x=x)
    return x


def listed(error):
    """The names of the layers that lose most, the worst first."""
    return re.findall(r'^ +\S+ in "(.+?)" \(', error.partition("the layers that lose most")[2], re.MULTILINE)
