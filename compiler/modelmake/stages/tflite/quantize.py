"""Quantizes a float TFLite model with ai-edge-quantizer, with the dtypes that were asked for at its edges."""

from collections import Counter
from typing import Any

import numpy as np
from ai_edge_quantizer import qtyping, quantizer

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.tflite import TfliteQuantizeArgs
from modelmake.stages.tflite import integers, weights
from modelmake.stages.tflite.flatbuffer import Flatbuffer, dtype_of
from modelmake.stages.tflite.masks import Masks
from modelmake.stages.tflite.signature import saved

_EVERYWHERE = ".*"
_Operator = qtyping.TFLOperationName
_Algorithm = quantizer.AlgorithmName
# Given a scale for each channel, LiteRT's BATCH_MATMUL computes nonsense, and raises no error.
_ONE_SCALE = qtyping.QuantGranularity.TENSORWISE


def run(job: Job, args: TfliteQuantizeArgs) -> Outputs:
    model, mode, ranges = args.model, args.mode, args.ranges
    file = Flatbuffer.load(job.store, model)
    if mode != "fp16":
        edges = {_Operator.INPUT: args.inputs_dtype, _Operator.OUTPUT: args.outputs_dtype}
        file = _in_integers(file, mode, ranges, edges)
    elif count := weights.halve(file):
        job.warn(f"{count} of its weights lie outside the range of float16, and stay float32")
    details = {"channels_last": model.data["channels_last"], "quantize": mode}
    if ranges is not None:
        details["float_operators"] = _float_operators(job, file, mode, args.fallback_to_float)
    elif not any(dtype_of(t) in ("int8", "float16") and file.is_constant(t) for t in file.tensors()):
        job.warn(f"{mode} changes nothing here: the model has no weights that it can make smaller")
    for side, dtype in (("inputs", args.inputs_dtype), ("outputs", args.outputs_dtype)):
        if dtype == "uint8":
            integers.make_unsigned(file, side)
        _check_edges(job, file, side, dtype, model.data[side])
    names = {side: [entry["name"] for entry in model.data[side]] for side in ("inputs", "outputs")}
    return {"model": saved(job, file, names, details)}


def _in_integers(
    file: Flatbuffer, mode: str, ranges: Bundle | None, edges: dict[Any, str | None]
) -> Flatbuffer:
    bounds = {name: list(pair) for name, pair in ranges.data.items()} if ranges else {}
    outputs = [bounds.get(file.main.tensors[index].name.decode()) for index in file.main.outputs]
    _rename_twins(file, bounds)
    statistics = None
    if ranges is not None:
        Masks(file).soften(bounds)
        statistics = {
            name: {"min": np.array([low], "f"), "max": np.array([high], "f")}
            for name, (low, high) in bounds.items()
        }
    weights.make_linear(file)
    if mode == "int8":
        weights.make_gathers(file)
    quantizing = quantizer.Quantizer(file.serialized())
    _set_recipe(quantizing, mode, edges)
    try:
        result = quantizing.quantize(statistics, enable_progress_bar=False, enable_progress_report=False)
    except (ValueError, RuntimeError) as error:
        other = "fp16" if mode == "int8-dynamic" else "int8-dynamic"
        raise StageError(
            f'ai-edge-quantizer cannot make it {mode}: {error}\nTry another mode, such as "{other}".'
        ) from error
    file = Flatbuffer(result.quantized_model)
    if ranges is None:
        _match_xnnpack(file)
        weights.shrink_tables(file)
        return file
    if edges[_Operator.INPUT]:
        integers.quantize_unused_inputs(file)
    if edges[_Operator.OUTPUT]:
        integers.quantize_outputs(file, outputs)
    integers.rank_steps(file)
    integers.cast_to_steps(file)
    return file


def _rename_twins(file: Flatbuffer, bounds: dict[str, list[float]]) -> None:
    """An output may have an input's name, and the quantizer needs every name to be unique."""
    inputs = {file.main.tensors[index].name for index in file.main.inputs}
    for tensor in (file.main.tensors[index] for index in file.main.outputs):
        if tensor.name in inputs:
            name, tensor.name = tensor.name.decode(), tensor.name + b" (output)"
            if name in bounds:
                bounds[tensor.name.decode()] = list(bounds[name])


def _set_recipe(quantizing: Any, mode: str, edges: dict[Any, str | None]) -> None:
    every = _Operator.ALL_SUPPORTED
    if mode == "int8-dynamic":
        quantizing.add_dynamic_config(_EVERYWHERE, every, 8)
        quantizing.add_dynamic_config(_EVERYWHERE, _Operator.BATCH_MATMUL, 8, _ONE_SCALE)
    else:
        bits = 16 if mode == "int8x16" else 8
        quantizing.add_static_config(_EVERYWHERE, every, bits, 8)
        quantizing.add_static_config(_EVERYWHERE, _Operator.BATCH_MATMUL, bits, 8, _ONE_SCALE)
        if mode == "int8x16":
            # The embedding lookup has no int16 form, but its table can still be small.
            quantizing.add_dynamic_config(_EVERYWHERE, _Operator.EMBEDDING_LOOKUP, 8)
        for edge, dtype in edges.items():
            if dtype:
                quantizing.add_static_config(_EVERYWHERE, edge, 8, 8)
            else:
                quantizing.update_quantization_recipe(_EVERYWHERE, edge, algorithm_key=_Algorithm.NO_QUANTIZE)


def _match_xnnpack(file: Flatbuffer) -> None:
    """XNNPACK, which runs the check, gives activations a zero point. Other kernels must be told to."""
    for subgraph in file.model.subgraphs:
        for operator in subgraph.operators:
            if file.kind(operator) == "FULLY_CONNECTED" and operator.builtinOptions:
                operator.builtinOptions.asymmetricQuantizeInputs = True


def _float_operators(job: Job, file: Flatbuffer, mode: str, allowed: bool) -> dict[str, int]:
    counts: Counter[str] = Counter()
    places: dict[str, str] = {}
    for subgraph in file.model.subgraphs:
        for operator in subgraph.operators:
            indices = (*(operator.outputs or ()), *(operator.inputs or ()))
            tensors = [subgraph.tensors[index] for index in indices if index >= 0]
            kind = file.kind(operator)
            if kind not in ("QUANTIZE", "DEQUANTIZE") and any("float" in dtype_of(t) for t in tensors):
                counts[kind] += 1
                places.setdefault(kind, tensors[0].name.decode().rstrip(";").rpartition(";")[2][-120:])
    if counts and not allowed and mode == "int8x16":
        # Every transformer has some, and this is the mode to turn to when int8 loses too much.
        job.warn(f"these have no int8x16 form, and run in float: {', '.join(sorted(counts))}")
    elif counts and not allowed:
        lines = [f'  {kind} × {count}, such as "{places[kind]}"' for kind, count in sorted(counts.items())]
        remedy = "Set fallback_to_float=True to run them in float. An integer-only device cannot do that."
        raise StageError("\n".join([f"these operators have no {mode} form:", *lines, remedy]))
    return dict(sorted(counts.items()))


def _check_edges(job: Job, file: Flatbuffer, side: str, dtype: str | None, source: list[Any]) -> None:
    """Verification cannot see this, since the runtime makes every quantized edge float32."""
    pairs = zip(source, getattr(file.main, side), strict=True)
    floats = {e["name"]: dtype_of(file.main.tensors[index]) for e, index in pairs if e["dtype"] == "float32"}
    if dtype and not floats:
        job.warn(f"{side}_dtype changes nothing here: none of the {side} is float32")
    for name, found in floats.items():
        if found != (dtype or "float32"):
            remedy = f"Leave {side}_dtype out." if dtype else f'Set {side}_dtype="int8".'
            raise StageError(f'ai-edge-quantizer makes "{name}" {found}, not {dtype or "float32"}.\n{remedy}')
