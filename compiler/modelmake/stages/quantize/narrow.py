"""Rewrites a folded model in float16, or with ONNX Runtime's tools in 8-bit integers."""

from collections.abc import Sequence
from dataclasses import replace

import onnx

from modelmake.core.base.errors import StageError
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.quantize import NarrowArgs
from modelmake.stages.onnx.scopes import all_graphs
from modelmake.stages.onnx.sessions import extract
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.onnx.split import split
from modelmake.stages.quantize.calibrate import stored_ranges
from modelmake.stages.quantize.dynamic import to_dynamic_int8
from modelmake.stages.quantize.float16.analyze import kept_nodes
from modelmake.stages.quantize.float16.convert import to_float16
from modelmake.stages.quantize.layers import (
    excluded_nodes,
    is_quantized,
    weighted_nodes,
)
from modelmake.stages.quantize.static import to_static_int8

_BYTES = (onnx.TensorProto.UINT8, onnx.TensorProto.INT8)


def run(job: Job, args: NarrowArgs) -> Outputs:
    mode, exclude, per_channel = args.mode, args.exclude, args.per_channel
    source = Graph.load(job.store, args.graph)
    main = source.model.graph
    excluded = excluded_nodes(main, args.layers.data, exclude, args.parts)
    if mode != "fp16" and not weighted_nodes(main, mode, excluded):
        raise _nothing(main, mode, exclude)
    path, result = extract(job, args.model), job.scratch / "result.onnx"
    if args.kept is not None:
        able, narrow = to_float16(path, result, excluded, kept_nodes(args.kept))
        if args.must_change and not able:
            raise _nothing(main, mode, exclude)
        if able and is_quantized(main) and (args.must_change or not narrow):
            changed = "only the layers that were left in float32" if narrow else "nothing"
            job.warn(
                f"its source is quantized already, so fp16 changes {changed}. Start from the float32 model"
            )
        elif able and not narrow:
            job.warn("fp16 changes nothing here: every layer has values that float16 cannot hold")
    elif args.ranges is None:
        to_dynamic_int8(path, result, excluded, per_channel)
    else:
        to_static_int8(path, result, excluded, per_channel, stored_ranges(job.store, args.ranges))
    narrowed, slots = split(job.store, result)
    if mode != "fp16" and _count_bytes(narrowed.model.graph) <= _count_bytes(main):
        raise _nothing(main, mode, exclude)
    # The quantizer leaves notes of its own there.
    onnx.helper.set_model_props(narrowed.model, {p.key: p.value for p in source.model.metadata_props})
    return {"graph": replace(narrowed, dimensions=source.dimensions).save(job.store), "slots": slots}


def _count_bytes(graph: onnx.GraphProto) -> int:
    return sum(tensor.data_type in _BYTES for part in all_graphs(graph) for tensor in part.initializer)


def _nothing(graph: onnx.GraphProto, mode: str, exclude: Sequence[str]) -> StageError:
    wanted = (
        "no float32 layer" if mode == "fp16" else "no Conv, embedding or plain x @ W with float32 weights"
    )
    if is_quantized(graph):
        remedy = "It is quantized already. Start from the float32 model."
    elif exclude:
        remedy = "Exclude fewer layers."
    else:
        remedy = "If it is quantized already, start from the float32 model."
    return StageError(
        f'mode="{mode}" would quantize nothing: the model has {wanted}'
        f"{' that is not excluded' if exclude else ''}.\n{remedy}"
    )
