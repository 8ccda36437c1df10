"""Finds the range of each activation, one sample at a time. The ranges serve every static mode.

ai-edge-quantizer's own calibration averages the ranges, which clips, and holds all samples in memory.
"""

import numpy as np

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime.tensors import Array, TensorSpec
from modelmake.runtime.tflite import LiteRTModel
from modelmake.stage_args.tflite import TfliteCalibrateArgs
from modelmake.stages.quantize.calibration_runs import calibration_runs
from modelmake.stages.tflite.flatbuffer import Flatbuffer, dtype_of, stored_path
from modelmake.stages.tflite.masks import FILL, Masks
from modelmake.stages.tflite.verify import in_source_layout
from modelmake.stages.verify.interface import Interface

_LARGEST = 3e38


def run(job: Job, args: TfliteCalibrateArgs) -> Outputs:
    file = Flatbuffer.load(job.store, args.model)
    carriers = Masks(file).carriers
    watched = {
        (number, index): tensor.name.decode()
        for number, subgraph in enumerate(file.model.subgraphs)
        for index, tensor in enumerate(subgraph.tensors)
        if dtype_of(tensor) == "float32" and not file.is_constant(tensor)
    }
    runner = LiteRTModel(stored_path(job.store, args.model), session_options=_keeping_tensors())
    inputs = Interface([TensorSpec.described(entry) for entry in args.interface.data["inputs"]])
    ranges = {name: [0.0, 0.0] for name in watched.values()}
    for _ in calibration_runs(job, args.samples, inputs, in_source_layout(runner.run, args.interface)):
        for (number, index), name in watched.items():
            try:
                values = runner.interpreter.get_tensor(index, number)
            except ValueError:  # The tensor is unused, or in a branch that was not taken.
                continue
            low, high = _bounds(values, FILL if number == 0 and index in carriers else -_LARGEST)
            ranges[name] = [min(ranges[name][0], low), max(ranges[name][1], high)]
    return {"ranges": Bundle(data=ranges)}


def _keeping_tensors() -> dict[str, object]:
    from ai_edge_litert.interpreter import OpResolverType

    # A delegate keeps the tensors between its operators to itself.
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    return {"experimental_preserve_all_tensors": True, "experimental_op_resolver_type": resolver}


def _bounds(values: Array, floor: float) -> tuple[float, float]:
    low, high = values.min(initial=0), values.max(initial=0)
    if not floor < low <= high < _LARGEST:
        counted = (values > floor) & (values < _LARGEST)
        low, high = np.min(values, initial=0, where=counted), np.max(values, initial=0, where=counted)
    return float(low), float(high)
