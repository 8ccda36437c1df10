"""Rewrites a folded model in float16, or with ONNX Runtime's tools in 8-bit integers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from modelmake.core.base.errors import StageError
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime.model import Array
from modelmake.stage_args.quantize import NarrowArgs
from modelmake.stages.onnx.protos import attribute
from modelmake.stages.onnx.scopes import unused_names, used_names
from modelmake.stages.onnx.sessions import extract
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.onnx.split import split
from modelmake.stages.quantize.biases import detach_large_biases
from modelmake.stages.quantize.calibrate import stored_ranges
from modelmake.stages.quantize.float16.analyze import kept_nodes
from modelmake.stages.quantize.float16.convert import to_float16
from modelmake.stages.quantize.layers import (
    FLOAT_RESULTS,
    clip_bounds,
    excluded_nodes,
    static_nodes,
    takes_channel_scales,
    weighted_nodes,
)
from modelmake.stages.quantize.outliers import shrink_outliers
from modelmake.stages.quantize.rows import scale_rows

_BYTES = (onnx.TensorProto.UINT8, onnx.TensorProto.INT8)


def run(job: Job, args: NarrowArgs) -> Outputs:
    mode, exclude, per_channel = args.mode, args.exclude, args.per_channel
    source = Graph.load(job.store, args.graph)
    main = source.model.graph
    excluded = excluded_nodes(main, args.layers.data, exclude, args.parts)
    if mode != "fp16" and not weighted_nodes(main, mode, excluded):
        raise _nothing(mode, exclude)
    path, result = extract(job, args.model), job.scratch / "result.onnx"
    if args.kept is not None:
        able, narrow = to_float16(path, result, excluded, kept_nodes(args.kept))
        if args.must_change and not able:
            raise _nothing(mode, exclude)
        if able and not narrow:
            job.warn("fp16 changes nothing here: every layer has values that float16 cannot hold")
    elif args.ranges is None:
        nodes = weighted_nodes(main, mode, excluded)
        whole = [node for node in nodes if per_channel and not takes_channel_scales(node, main)]
        by_channel = [node for node in nodes if node not in whole]
        if whole and by_channel:
            partly = job.scratch / "partly.onnx"
            _to_dynamic_int8(path, partly, by_channel, per_channel)
            path = partly
        _to_dynamic_int8(path, result, whole or nodes, per_channel and not whole)
    else:
        bounds = stored_ranges(job.store, args.ranges)
        _to_static_int8(path, result, static_nodes(main, excluded), per_channel, bounds)
    narrowed, slots = split(job.store, result)
    if mode != "fp16" and _count_bytes(narrowed.model.graph) <= _count_bytes(main):
        raise _nothing(mode, exclude)
    # The quantizer leaves notes of its own there.
    onnx.helper.set_model_props(narrowed.model, {p.key: p.value for p in source.model.metadata_props})
    return {"graph": replace(narrowed, dimensions=source.dimensions).save(job.store), "slots": slots}


def _count_bytes(graph: onnx.GraphProto) -> int:
    return sum(tensor.data_type in _BYTES for tensor in graph.initializer)


def _nothing(mode: str, exclude: Sequence[str]) -> StageError:
    wanted = (
        "no float32 layer" if mode == "fp16" else "no Conv, embedding or plain x @ W with float32 weights"
    )
    remedy = (
        "Exclude fewer layers." if exclude else "If it is quantized already, start from the float32 model."
    )
    return StageError(
        f'mode="{mode}" would quantize nothing: the model has {wanted}'
        f"{' that is not excluded' if exclude else ''}.\n{remedy}"
    )


def _to_dynamic_int8(path: Path, result: Path, nodes: Sequence[onnx.NodeProto], per_channel: bool) -> None:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    selection = _selection(nodes)
    if per_channel:
        model = onnx.load(path, load_external_data=False)
        scale_rows(model, set(selection["nodes_to_quantize"]))
        path.write_bytes(model.SerializeToString())
    # The quantizer first turns each Gemm into a MatMul, under this name.
    selection["nodes_to_quantize"] += [f"{node.name}_MatMul" for node in nodes if node.op_type == "Gemm"]
    selection["op_types_to_quantize"].append("MatMul")
    quantize_dynamic(
        path,
        result,
        # Without VNNI, x86 sums unsigned times signed bytes in 16 bits, and overflows. Unsigned is safe.
        weight_type=QuantType.QUInt8,
        per_channel=per_channel,
        # No type is inferred past a contributed operator, but a layer with float32 weights gives float32.
        extra_options={"EnableSubgraph": True, "DefaultTensorType": onnx.TensorProto.FLOAT},
        **selection,
    )


def _to_static_int8(
    path: Path, result: Path, nodes: Sequence[onnx.NodeProto], per_channel: bool, ranges: Mapping[str, Array]
) -> None:
    from onnxruntime import quantization

    cache = result.with_name("ranges.json")
    nodes = _without_lost_clips(path, nodes)
    ranges = {**ranges, **detach_large_biases(path, {node.name for node in nodes}, ranges)}
    if per_channel:
        ranges = {**ranges, **shrink_outliers(path, {node.name for node in nodes}, ranges)}
    bounds = {name: (np.array(lows.min()), np.array(highs.max())) for name, (lows, highs) in ranges.items()}
    bounds |= {copy: bounds[name] for name, copy in _copy_shared_inputs(path, nodes).items()}
    quantization.save_tensors_data(
        quantization.TensorsData(quantization.CalibrationMethod.MinMax, bounds), cache
    )
    quantization.quantize_static(
        path,
        result,
        calibration_cache_path=cache,
        activation_type=quantization.QuantType.QUInt8,
        # The fast convolution kernels want signed weights, and seven bits of them cannot overflow.
        weight_type=quantization.QuantType.QInt8,
        reduce_range=True,
        per_channel=per_channel,
        extra_options={
            "OpTypesToExcludeOutputQuantization": list(FLOAT_RESULTS),
            "TensorQuantOverrides": _weight_overrides(path, nodes, per_channel),
        },
        **_selection(nodes),
    )


def _without_lost_clips(path: Path, nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The quantizer leaves a Clip's work to the range of the integers, which is fixed and takes in zero."""
    tensors = {t.name: t for t in onnx.load(path, load_external_data=False).graph.initializer}

    def is_lost(node: onnx.NodeProto) -> bool:
        bounds = clip_bounds(node, tensors, path.parent)
        return not (bounds and bounds[0] <= 0 <= bounds[1])

    return [node for node in nodes if node.op_type != "Clip" or not is_lost(node)]


def _weight_overrides(path: Path, nodes: Sequence[onnx.NodeProto], per_channel: bool) -> dict[str, Any]:
    """Matrices keep all eight bits, which a transformer needs. Unsigned, they cannot overflow either."""
    from onnxruntime.quantization import QuantType

    graph = onnx.load(path, load_external_data=False).graph
    unsigned = {"quant_type": QuantType.QUInt8, "symmetric": False, "reduce_range": False}
    signed = {"quant_type": QuantType.QInt8, "symmetric": True, "reduce_range": True}
    overrides = {node.input[0]: [unsigned] for node in nodes if node.op_type == "Gather"}
    for node in nodes:
        if node.op_type in FLOAT_RESULTS:
            by_channel = per_channel and takes_channel_scales(node, graph)
            axis = {"axis": 0 if attribute(node, "transB") else 1} if by_channel else {}
            overrides.setdefault(node.input[1], [unsigned | axis])
        elif not takes_channel_scales(node, graph):
            overrides[node.input[1]] = [signed]
    return overrides


def _copy_shared_inputs(path: Path, nodes: Sequence[onnx.NodeProto]) -> dict[str, str]:
    """The quantizer rounds a value for all who read it, so `nodes` get a copy of one that others read too."""
    model = onnx.load(path, load_external_data=False)
    graph, chosen = model.graph, {node.name for node in nodes}
    others = [node for node in graph.node if node.name not in chosen]
    shared = {value.name for value in graph.output}.union(*map(used_names, others))
    shared -= {tensor.name for tensor in graph.initializer}
    shared -= {node.output[0] for node in nodes if node.op_type not in FLOAT_RESULTS}
    names = unused_names(graph)
    copies: dict[str, str] = {}
    for node in graph.node:
        if node.name in chosen and (name := node.input[0]) in shared:
            node.input[0] = copies.setdefault(name, names.fresh(f"{name}/copy"))
    for name, copy in copies.items():
        first = next(index for index, node in enumerate(graph.node) if copy in node.input)
        graph.node.insert(first, onnx.helper.make_node("Identity", [name], [copy], name=copy))
    path.write_bytes(model.SerializeToString())
    return copies


def _selection(nodes: Sequence[onnx.NodeProto]) -> dict[str, Any]:
    return {
        "nodes_to_quantize": [node.name for node in nodes],
        "op_types_to_quantize": sorted({node.op_type for node in nodes}),
        "use_external_data_format": True,
    }
