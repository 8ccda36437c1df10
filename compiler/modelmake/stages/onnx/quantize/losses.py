"""The source of a quantized model, which can say in which layers quality is lost."""

from pathlib import Path

import onnx

from modelmake.core.bundle import Bundle
from modelmake.core.job import Job
from modelmake.runtime.model import Values, is_float
from modelmake.stages.onnx.quantize.layers import FLOAT_RESULTS
from modelmake.stages.onnx.sessions import extract, open_copy
from modelmake.stages.verify.compare import cosine
from modelmake.stages.verify.reference import ModelReference

_LISTED = 5
_NEGLIGIBLE = 1e-9
_OWN = "/as computed"
_PADDED = "  This sample is padded. Padding counts too, and often loses most: try samples without it."


class UnquantizedModel(ModelReference):
    def __init__(self, job: Job, *, model: Bundle, folded: Bundle, layers: Bundle) -> None:
        super().__init__(job, model=model)
        self._folded = folded
        self._layers = layers.data

    def locate(self, feeds: Values, model_path: Path) -> str | None:
        """Give each layer the source's own values as inputs, so that what it loses is its own doing."""
        path = extract(self._job, self._folded)
        source, quantized = (onnx.load(file, load_external_data=False) for file in (path, model_path))
        counterparts = _counterparts(source.graph, quantized.graph)
        expected = open_copy(source, path, counterparts).run(feeds)
        free = open_copy(quantized, model_path, counterparts.values()).run(feeds)
        forced = {
            other: expected[name].astype(free[other].dtype)
            for name, other in counterparts.items()
            if is_float(getattr(free[other], "dtype", "")) and free[other].shape == expected[name].shape
        }
        _cut(quantized.graph, forced)
        actual = open_copy(quantized, model_path, [name + _OWN for name in forced]).run({**feeds, **forced})
        # A value with no counterpart hands its node on, as a Conv's does when its Relu has been absorbed.
        origins: dict[str, onnx.NodeProto] = {}
        losses = []
        for node in source.graph.node:
            name, layer = node.output[0], next((origins[n] for n in node.input if n in origins), node)
            if name not in counterparts:
                origins[name] = layer
            elif counterparts[name] in forced:
                losses.append((1 - cosine(actual[counterparts[name] + _OWN], expected[name]), layer))
        worst = sorted(losses, key=lambda entry: -entry[0])[:_LISTED]
        lines = [f"    {loss:.2g} in {self._describe(node)}" for loss, node in worst if loss > _NEGLIGIBLE]
        if not lines:
            return None
        if any(name.endswith("attention_mask") and not array.all() for name, array in feeds.items()):
            lines.append(_PADDED)
        return "\n".join(["the layers that lose most cosine:", *lines])

    def _describe(self, node: onnx.NodeProto) -> str:
        return f'"{node.name}" ({", ".join([node.op_type, *self._layers.get(node.name, ())[:1]])})'


def _counterparts(source: onnx.GraphProto, quantized: onnx.GraphProto) -> dict[str, str]:
    """For each value of the source that the quantized model also computes, its name there."""
    producers = {name: node for node in quantized.node for name in node.output}
    dequantized = {node.output[0]: node for node in quantized.node if node.op_type == "DequantizeLinear"}
    # A layer that gives integers is to blame for their rounding. Any other rounding is its reader's.
    on_integers = {
        node.output[0]
        for node in quantized.node
        if node.op_type not in FLOAT_RESULTS and dequantized.keys() & node.input
    }
    rounded = {
        value: name
        for name, node in dequantized.items()
        if node.input[0] in producers and (value := producers[node.input[0]].input[0]) in on_integers
    }
    return {name: rounded.get(name, name) for node in source.node if (name := node.output[0]) in producers}


def _cut(graph: onnx.GraphProto, values: Values) -> None:
    """Make inputs of `values`. The nodes that computed them still do, under another name."""
    for node in graph.node:
        node.output[:] = [name + _OWN if name in values else name for name in node.output]
    del graph.output[:]
    for name, array in values.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(name, kind, array.shape))
