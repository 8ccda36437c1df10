"""A small convolutional classifier, written as exporters write one, and a project that holds it."""

from collections import Counter

import numpy as np
import onnx

from tests.stages.onnx.small_models import floats, parse

TEXT = """g (float[batch,3,8,8] image) => (float[batch,10] logits, int64[batch] label) {
    [conv] c = Conv<pads=[1,1,1,1]>(image, "stem.weight")
    n = BatchNormalization(c, gain, shift, mean, variance)
    r = Relu(n)
    f = Flatten(r)
    t = Transpose("hidden.weight")
    [project] h = MatMul(f, t)
    a = Tanh(h)
    [classify] logits = Gemm<transB=1>(a, "head.weight", "head.bias")
    label = ArgMax<axis=1, keepdims=0>(logits)
}"""


def weights(seed=0):
    return {
        "stem.weight": floats(8, 3, 3, 3, seed=seed) / 5,
        "gain": 1 + floats(8, seed=1) / 10,
        "shift": floats(8, seed=2) / 10,
        "mean": floats(8, seed=3) / 10,
        "variance": 1 + np.abs(floats(8, seed=4)),
        "hidden.weight": floats(64, 512, seed=5) / 20,
        "head.weight": floats(10, 64, seed=6) / 8,
        "head.bias": floats(10, seed=7) / 10,
    }


def set_up(project, opset=18, **changed):
    """Write net.onnx, and four samples under data/."""
    project.write("net.onnx", parse(TEXT, opset, **(weights() | changed)).SerializeToString())
    (project / "data").mkdir(exist_ok=True)
    for seed in range(4):
        np.savez(project / f"data/{seed}.npz", image=floats(8, 3, 8, 8, seed=seed))


def operators(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)
