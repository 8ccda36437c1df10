"""The source of a quantized model, which can say in which layers quality is lost."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import onnx

from modelmake.core.worker.job import Job
from modelmake.runtime.tensors import Values, is_float
from modelmake.stage_args.quantize import UnquantizedReference
from modelmake.stage_args.verify import OnnxReference
from modelmake.stages.onnx.scopes import producers_of
from modelmake.stages.onnx.sessions import extract, open_copy
from modelmake.stages.quantize.layer_loss import Loss, layer_loss, worst_layers
from modelmake.stages.quantize.layers import FLOAT_RESULTS, Layer, layer_name
from modelmake.stages.verify.reference import ModelReference

_OWN = "/as computed"


class UnquantizedModel(ModelReference):
    def __init__(self, job: Job, args: UnquantizedReference) -> None:
        super().__init__(job, OnnxReference(model=args.model))
        self._folded = args.folded
        self._layers = args.layers.data
        self._parts = args.parts

    def locate(self, feeds: Values, model_path: Path) -> str | None:
        """List the layers that lose most. Each gets the source's values as inputs, so its loss is its own."""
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
        shares = {
            name: layer_loss(feeds, name, actual[other + _OWN], expected[name])
            for name, other in counterparts.items()
            if other in forced
        }
        return worst_layers(
            Loss(shares[name], layer, detail)
            for name, layer, detail in self._blamed(source.graph, counterparts)
            if name in shares
        )

    def _blamed(
        self, graph: onnx.GraphProto, counterparts: Mapping[str, str]
    ) -> Iterator[tuple[str, str, str]]:
        """Each value that has a counterpart, with the name and a description of the layer that gives it."""
        # A value with no counterpart hands its node on, as a Conv's does when its Relu has been absorbed.
        absorbing: dict[str, onnx.NodeProto] = {}
        # A node without weights has only the exporter's name, so the last layer before it says where it is.
        places: dict[str, tuple[int, str]] = {}
        for position, node in enumerate(graph.node):
            if Layer.of(node, self._layers).origin.layer():
                place = position, layer_name(node, self._layers, self._parts)
            else:
                place = max((places[name] for name in node.input if name in places), default=(-1, ""))
            places.update(dict.fromkeys(filter(None, node.output), place))
            value, blamed = node.output[0], next((absorbing[n] for n in node.input if n in absorbing), node)
            if value not in counterparts:
                absorbing[value] = blamed
                continue
            layer, (_, near) = layer_name(blamed, self._layers, self._parts), place
            after = f', after "{near}"' if near not in ("", layer) else ""
            yield value, layer, blamed.op_type.replace("FusedMatMul", "MatMul") + after


def _counterparts(source: onnx.GraphProto, quantized: onnx.GraphProto) -> dict[str, str]:
    """For each value of the source that the quantized model also computes, its name there."""
    producers = producers_of(quantized.node)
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
