"""Quantizes a float TFLite model with ai-edge-quantizer, with the dtypes that were asked for at its edges."""

import copy
from collections import Counter
from typing import Any

import numpy as np
from ai_edge_quantizer import qtyping, quantizer

from modelmake.core.bundle import Bundle
from modelmake.core.errors import StageError
from modelmake.core.job import Job, Outputs
from modelmake.stages.tflite.flatbuffer import Flatbuffer, dtype_of, shape_of
from modelmake.stages.tflite.masks import Masks
from modelmake.stages.tflite.signature import saved

_EVERYWHERE = ".*"
_Operator = qtyping.TFLOperationName
_Algorithm = quantizer.AlgorithmName
# Given a scale for each channel, LiteRT's BATCH_MATMUL computes nonsense, and raises no error.
_ONE_SCALE = qtyping.QuantGranularity.TENSORWISE


def run(
    job: Job,
    *,
    model: Bundle,
    mode: str,
    ranges: Bundle | None,
    fallback_to_float: bool,
    inputs_dtype: str | None,
    outputs_dtype: str | None,
) -> Outputs:
    file = Flatbuffer.load(job.store, model)
    statistics = None
    if ranges is not None:
        bounds = {name: list(pair) for name, pair in ranges.data.items()}
        Masks(file).soften(bounds)
        statistics = {
            name: {"min": np.array([low], "f"), "max": np.array([high], "f")}
            for name, (low, high) in bounds.items()
        }
    quantizing = quantizer.Quantizer(file.serialized())
    _set_recipe(quantizing, mode, {_Operator.INPUT: inputs_dtype, _Operator.OUTPUT: outputs_dtype})
    try:
        result = quantizing.quantize(statistics, enable_progress_bar=False, enable_progress_report=False)
    except (ValueError, RuntimeError) as error:
        raise StageError(
            f'ai-edge-quantizer cannot make it {mode}: {error}\nTry another mode, such as "int8-dynamic".'
        ) from error
    file = Flatbuffer(result.quantized_model)
    if mode == "int8-dynamic":
        _match_xnnpack(file)
    facts = {"channels_last": model.data["channels_last"], "quantize": mode}
    if ranges is not None:
        facts["float_operators"] = _float_operators(job, file, mode, fallback_to_float)
    elif not any(dtype_of(t) in ("int8", "float16") and file.is_constant(t) for t in file.main.tensors):
        job.warn(f"{mode} changes nothing here: the model has no weights of a convolution or a linear layer")
    for side, dtype in (("inputs", inputs_dtype), ("outputs", outputs_dtype)):
        if dtype and not any(entry["dtype"] == "float32" for entry in model.data[side]):
            job.warn(f"{side}_dtype changes nothing here: none of the {side} is float32")
        elif dtype == "uint8":
            _make_unsigned(file, side)
    names = {side: [entry["name"] for entry in model.data[side]] for side in ("inputs", "outputs")}
    return {"model": saved(job, file, names, facts)}


def _set_recipe(quantizing: Any, mode: str, edges: dict[Any, str | None]) -> None:
    every = _Operator.ALL_SUPPORTED
    if mode == "fp16":
        quantizing.add_weight_only_config(_EVERYWHERE, every, 16, algorithm_key=_Algorithm.FLOAT_CASTING)
    elif mode == "int8-dynamic":
        quantizing.add_dynamic_config(_EVERYWHERE, every, 8)
        quantizing.add_dynamic_config(_EVERYWHERE, _Operator.BATCH_MATMUL, 8, _ONE_SCALE)
    else:
        bits = 16 if mode == "int8x16" else 8
        quantizing.add_static_config(_EVERYWHERE, every, bits, 8)
        quantizing.add_static_config(_EVERYWHERE, _Operator.BATCH_MATMUL, bits, 8, _ONE_SCALE)
        if mode == "int8x16":
            # It has no int16 form, but its table can still be small.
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


def _make_unsigned(file: Flatbuffer, side: str) -> None:
    """The quantizer knows only int8. uint8 has the same scale, with every number 128 higher."""
    edges = getattr(file.main, side)
    for position, inner in enumerate(edges):
        tensor = file.main.tensors[inner]
        if dtype_of(tensor) == "int8" and tensor.quantization and tensor.quantization.scale is not None:
            edges[position] = outer = file.add_tensor("uint8", shape_of(tensor))
            file.main.tensors[outer].quantization = shifted = copy.copy(tensor.quantization)
            shifted.zeroPoint = [int(tensor.quantization.zeroPoint[0]) + 128]
            if side == "inputs":
                file.add_operator("QUANTIZE", [outer], inner, first=True)
            else:
                file.add_operator("QUANTIZE", [inner], outer)
