"""A real classifier of scikit-learn's digits, as a small ONNX file that needs no exporter."""

from functools import cache

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from sklearn.linear_model import RidgeClassifier

from models.digits_data import split

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def held_out():
    return split(held_out=True)


@cache
def _fitted():
    images, labels = split(held_out=False)
    fitted = RidgeClassifier().fit(images.reshape(len(images), -1), labels)
    return np.float32(fitted.coef_.T), np.float32(fitted.intercept_)


def weights(swapped=()):
    """With `swapped`, those two classes have changed places."""
    order = np.arange(10)
    order[list(swapped)] = order[list(swapped)[::-1]]
    return tuple(values[..., order] for values in _fitted())


def scores(images, swapped=()):
    weight, bias = weights(swapped)
    return np.float32(images).reshape(len(images), -1) @ weight + bias


def classifier(swapped=(), batch="batch", dtype=TensorProto.FLOAT):
    weight, bias = weights(swapped)
    nodes = [
        helper.make_node("Cast", ["image"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Flatten", ["floats"], ["flat"]),
        helper.make_node("MatMul", ["flat", "weight"], ["product"]),
        helper.make_node("Add", ["product", "bias"], ["logits"]),
    ]
    inputs = [helper.make_tensor_value_info("image", dtype, [batch, 1, 8, 8])]
    outputs = [helper.make_tensor_value_info("logits", TensorProto.FLOAT, [batch, 10])]
    return model_of(nodes, inputs, outputs, weight=weight, bias=bias)


def model_of(nodes, inputs, outputs, **tensors):
    initializers = [numpy_helper.from_array(values, name) for name, values in tensors.items()]
    graph = helper.make_graph(nodes, "model", inputs, outputs, initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)


def products(count, width=128):
    """A model whose time grows with `count`."""
    nodes = [helper.make_node("MatMul", [f"x{n}", "weight"], [f"x{n + 1}"]) for n in range(count)]
    inputs, outputs = (
        [helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, ["batch", width])] for n in (0, count)
    )
    return model_of(nodes, inputs, outputs, weight=np.eye(width, dtype=np.float32))


def write_digits(project):
    """net.onnx, released.onnx and held-out.npz."""
    for name in ("net.onnx", "released.onnx"):
        onnx.save(classifier(), project / name)
    images, labels = held_out()
    np.savez(project / "held-out.npz", image=images, label=labels)
