"""The source of a quantized model, which can say in which layers quality is lost."""

from pathlib import Path

import onnx

from modelmake.core.bundle import Bundle
from modelmake.core.job import Job
from modelmake.runtime.model import Values, is_float
from modelmake.stages.onnx.quantize.layers import CONVOLUTIONS
from modelmake.stages.verify.compare import cosine
from modelmake.stages.verify.reference import ModelReference, extract, load_model, open_copy

_LISTED = 5


class UnquantizedModel(ModelReference):
    def __init__(self, job: Job, *, model: Bundle, folded: Bundle, layers: Bundle) -> None:
        super().__init__(load_model(job, model=model).model)
        self._job = job
        self._folded = folded
        self._layers = layers.data

    def locate(self, feeds: Values, model_path: Path) -> str | None:
        """Rank the layers by how much further their output is from the source's than their inputs are."""
        path = extract(self._job, self._folded)
        source, quantized = (onnx.load(file, load_external_data=False) for file in (path, model_path))
        nodes = list(source.graph.node)
        counterparts = _counterparts(source.graph, quantized.graph)
        is_integer = any("Quantize" in node.op_type for node in quantized.graph.node)
        expected = open_copy(source, path, counterparts).run(feeds)
        actual = open_copy(quantized, model_path, counterparts.values()).run(feeds)
        distances = {
            name: 1 - cosine(actual[other], expected[name])
            for name, other in counterparts.items()
            if is_float(getattr(expected[name], "dtype", "")) and actual[other].shape == expected[name].shape
        }
        # A value with no counterpart hands its node on, as a Conv's does when its Relu has been absorbed.
        origins: dict[str, tuple[onnx.NodeProto, float]] = {}
        losses = []
        for node in nodes:
            before = max((distances.get(name, 0.0) for name in node.input), default=0.0)
            layer, before = next((origins[name] for name in node.input if name in origins), (node, before))
            if node.output[0] in distances:
                if not is_integer or layer.name in self._layers:
                    losses.append((distances[node.output[0]] - before, layer))
            elif node.output[0] not in counterparts:
                origins[node.output[0]] = layer, before
        worst = sorted(losses, key=lambda entry: -entry[0])[:_LISTED]
        lines = [f"    {loss:.2g} in {self._describe(node)}" for loss, node in worst if loss > 0]
        return "\n".join(["the layers that lose most cosine:", *lines]) if lines else None

    def _describe(self, node: onnx.NodeProto) -> str:
        return f'"{node.name}" ({", ".join([node.op_type, *self._layers.get(node.name, ())[:1]])})'


def _counterparts(source: onnx.GraphProto, quantized: onnx.GraphProto) -> dict[str, str]:
    """For each value of the source that the quantized model also computes, its name there."""
    producers = {name: node for node in quantized.node for name in node.output}
    rounded = {
        producers[node.input[0]].input[0]: node.output[0]
        for node in quantized.node
        if node.op_type == "DequantizeLinear" and node.input[0] in producers
    }
    return {
        name: rounded.get(name, name) if producers[name].op_type in (*CONVOLUTIONS, "Add") else name
        for node in source.node
        if (name := node.output[0]) in producers
    }
