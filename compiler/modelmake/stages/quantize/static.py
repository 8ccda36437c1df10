"""Quantizes a folded model to the QDQ format, with the ranges that calibration has found."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime.tensors import Array
from modelmake.stage_args.quantize import Scheme, StaticInt8Args
from modelmake.stages.onnx.protos import assign, attribute
from modelmake.stages.onnx.scopes import all_graphs, subgraphs, unused_names, used_names
from modelmake.stages.onnx.sessions import extract
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.onnx.split import split
from modelmake.stages.quantize.biases import detach_biases
from modelmake.stages.quantize.calibrate import stored_ranges
from modelmake.stages.quantize.choice import chosen_layers, left_in_float32, nothing_to_quantize
from modelmake.stages.quantize.layers import (
    FLOAT_RESULTS,
    clip_bounds,
    selection,
    static_nodes,
    takes_channel_scales,
)
from modelmake.stages.quantize.outliers import shrink_outliers
from modelmake.stages.quantize.sharing import separate_weights


def run(job: Job, args: StaticInt8Args) -> Outputs:
    source = Graph.load(job.store, args.graph)
    excluded = left_in_float32(source.model.graph, args)
    chosen_layers(source.model.graph, args, excluded)
    path, result = extract(job, args.model), job.scratch / "result.onnx"
    _quantize(path, result, excluded, args.scheme, stored_ranges(job.store, args.ranges))
    narrowed, slots = split(job.store, result)
    if _count_8_bit_tensors(narrowed.model.graph) <= _count_8_bit_tensors(source.model.graph):
        raise nothing_to_quantize(source.model.graph, args)
    # The quantizer leaves notes of its own there.
    onnx.helper.set_model_props(narrowed.model, {p.key: p.value for p in source.model.metadata_props})
    return {"graph": replace(narrowed, dimensions=source.dimensions).save(job.store), "slots": slots}


def _count_8_bit_tensors(graph: onnx.GraphProto) -> int:
    return sum(t.data_type in (t.UINT8, t.INT8) for part in all_graphs(graph) for t in part.initializer)


def _quantize(
    path: Path, result: Path, excluded: Collection[str], scheme: Scheme, ranges: Mapping[str, Array]
) -> None:
    from onnxruntime import quantization

    from modelmake.stages.quantize.indexed_model import indexed_searches

    cache = result.with_name("ranges.json")
    graph = onnx.load(path, load_external_data=False).graph
    chosen = {node.name for node in static_nodes(graph, {*excluded, *_lost_activations(graph, path.parent)})}
    separate_weights(path, chosen, excluded)
    nodes = [node for node in onnx.load(path, load_external_data=False).graph.node if node.name in chosen]
    ranges = {**ranges, **detach_biases(path, chosen, ranges)}
    if scheme.per_channel:
        ranges = {**ranges, **shrink_outliers(path, chosen, ranges)}
    bounds = {name: (np.array(lows.min()), np.array(highs.max())) for name, (lows, highs) in ranges.items()}
    bounds |= {copy: bounds[name] for name, copy in _copy_shared_inputs(path, nodes).items()}
    quantization.save_tensors_data(
        quantization.TensorsData(quantization.CalibrationMethod.MinMax, bounds), cache
    )
    with indexed_searches():
        quantization.quantize_static(
            path,
            result,
            calibration_cache_path=cache,
            activation_type=quantization.QuantType.QUInt8,
            # The fast convolution kernels want signed weights, and seven bits of them cannot overflow.
            weight_type=quantization.QuantType.QInt8,
            reduce_range=scheme.portable,
            per_channel=scheme.per_channel,
            extra_options={
                "OpTypesToExcludeOutputQuantization": list(FLOAT_RESULTS),
                "TensorQuantOverrides": _weight_overrides(path, nodes, scheme),
            },
            **selection(nodes),
        )


def _lost_activations(graph: onnx.GraphProto, folder: Path) -> Iterator[str]:
    """The Relu and Clip nodes that the quantizer would spoil.

    It leaves their work to the range of their input's integers, which is fixed and takes in zero. It sees
    when other nodes read that input, but not when a subgraph does, or the model's caller.
    """
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    unseen = {value.name for value in graph.output}
    unseen.update(*(used_names(node) for node in graph.node if any(subgraphs(node))))
    for node in graph.node:
        if node.op_type in ("Relu", "Clip"):
            bounds = clip_bounds(node, tensors, folder)
            if node.input[0] in unseen or not (bounds and bounds[0] <= 0 <= bounds[1]):
                yield node.name


def _weight_overrides(path: Path, nodes: Sequence[onnx.NodeProto], scheme: Scheme) -> dict[str, Any]:
    """The quantizer's settings for single weights.

    Matrices keep all eight bits, which a transformer needs. Unsigned, they cannot overflow either.
    """
    from onnxruntime.quantization import QuantType

    graph = onnx.load(path, load_external_data=False).graph
    of_two_axes = {tensor.name for tensor in graph.initializer if len(tensor.dims) == 2}
    unsigned = {"quant_type": QuantType.QUInt8, "symmetric": False, "reduce_range": False}
    signed = {"quant_type": QuantType.QInt8, "symmetric": True, "reduce_range": scheme.portable}
    matrices = unsigned if scheme.portable else signed
    overrides = {node.input[0]: [unsigned] for node in nodes if node.op_type == "Gather"}
    for node in nodes:
        if node.op_type in FLOAT_RESULTS:
            by_channel = scheme.per_channel and takes_channel_scales(node, of_two_axes)
            axis = {"axis": 0 if attribute(node, "transB") else 1} if by_channel else {}
            overrides.setdefault(node.input[1], [matrices | axis])
        elif not takes_channel_scales(node, of_two_axes):
            overrides[node.input[1]] = [signed]
    return overrides


def _copy_shared_inputs(path: Path, nodes: Sequence[onnx.NodeProto]) -> dict[str, str]:
    """Give `nodes` a copy of each input that others read too, and return the copies' names by input.

    The quantizer rounds a value for all its readers.
    """
    model = onnx.load(path, load_external_data=False)
    graph, chosen = model.graph, {node.name for node in nodes}
    others = [node for node in graph.node if node.name not in chosen]
    shared = {value.name for value in graph.output}.union(*map(used_names, others))
    shared -= {tensor.name for tensor in graph.initializer}
    shared -= {node.output[0] for node in nodes if node.op_type not in FLOAT_RESULTS}
    names = unused_names(graph)
    copies: dict[str, str] = {}
    written = []
    for node in graph.node:
        if node.name in chosen and (name := node.input[0]) in shared:
            if name not in copies:
                copy = copies[name] = names.fresh(f"{name}/copy")
                written.append(onnx.helper.make_node("Identity", [name], [copy], name=copy))
            node.input[0] = copies[name]
        written.append(node)
    assign(graph.node, written)
    path.write_bytes(model.SerializeToString())
    return copies
