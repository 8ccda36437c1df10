"""A copy of an ONNX model whose weights can be moved by a few steps, as rounding would move them."""

import math
from pathlib import Path

import onnx
from onnx import NodeProto, TensorProto, helper

from modelmake.runtime.tensors import Values
from modelmake.stages.onnx.protos import assign, attribute, drop_stored_inputs
from modelmake.stages.onnx.sessions import Opener, open_copy
from modelmake.stages.verify.noise import Jitter

_OWN = "modelmake.jitter/"
# A shorter vector may be the scales of a Resize, which decide a shape.
_SHORTEST_WEIGHT = 9


class JitteredModel:
    def __init__(self, path: Path, opener: Opener) -> None:
        model = onnx.load(path, load_external_data=False)
        self._graph = graph = model.graph
        self._factors: dict[str, tuple[list[int], str]] = {}
        drop_stored_inputs(model)
        nodes = []
        for tensor in filter(_is_weight, graph.initializer):
            nodes += self._scaled(tensor.name, tensor)
            tensor.name = _OWN + tensor.name
        for node in graph.node:
            nodes.append(node)
            if node.op_type == "Constant" and (value := attribute(node, "value")) and _is_weight(value):
                nodes += self._scaled(node.output[0], value)
                node.output[0] = _OWN + node.output[0]
        assign(graph.node, nodes)
        self._session = open_copy(model, path, opener=opener)

    def run(self, feeds: Values, jitter: Jitter) -> Values:
        factors = {name: jitter.factors(*factor) for name, factor in self._factors.items()}
        return self._session.run({**feeds, **factors})

    def _scaled(self, name: str, tensor: TensorProto) -> list[NodeProto]:
        """Nodes that give `name`: the weight, which is to be renamed, times factors that are new inputs."""
        shapes, value, nodes = Jitter.weight_axes(tensor.dims), _OWN + name, []
        for axis, shape in enumerate(shapes):
            factor = f"{_OWN}{name}/factor{axis}"
            self._factors[factor] = shape, _dtype(tensor)
            self._graph.input.append(helper.make_tensor_value_info(factor, tensor.data_type, shape))
            result = name if axis == len(shapes) - 1 else f"{factor}/scaled"
            nodes.append(helper.make_node("Mul", [value, factor], [result]))
            value = result
        return nodes


def _is_weight(tensor: TensorProto) -> bool:
    return Jitter.moves(_dtype(tensor)) and (
        len(tensor.dims) > 1 or math.prod(tensor.dims) >= _SHORTEST_WEIGHT
    )


def _dtype(tensor: TensorProto) -> str:
    return str(helper.tensor_dtype_to_np_dtype(tensor.data_type).name)
