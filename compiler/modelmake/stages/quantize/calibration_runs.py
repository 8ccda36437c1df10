"""Runs a model on each calibration sample, for the quantizers of ONNX and of TFLite alike."""

from collections.abc import Iterator

import numpy as np
import onnx

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job
from modelmake.runtime.errors import ModelError
from modelmake.runtime.tensors import Values
from modelmake.stages.verify.feeds import SAMPLE_REMEDY, Samples
from modelmake.stages.verify.generation.loop import is_looped, looped_runs
from modelmake.stages.verify.interface import Interface, Runner


def calibration_runs(
    job: Job, samples: Bundle, interface: Interface, run: Runner, model: onnx.ModelProto | None = None
) -> Iterator[tuple[str, Values]]:
    """Each sample's label, and the outputs for it. Only one is in memory at a time.

    If the ONNX `model` is a decoder, a sample is a run for each of its steps.
    """
    real = Samples(job.store, samples, inherited=False)
    if model and is_looped(model, interface, real):
        yield from ((label, values) for label, _, values in looped_runs(model, interface, real, run))
        return
    for number, (label, feeds) in enumerate(real.fitted(interface), 1):
        job.progress(f"sample {number} of {len(samples.data['names'])}")
        for name, array in feeds.items():
            if array.dtype.kind == "f" and np.isnan(array).any():
                raise StageError(f'"{name}" in the calibration sample {label} holds NaN.\n{SAMPLE_REMEDY}')
        try:
            values = run(feeds)
        except ModelError as error:
            raise StageError(
                f"the model cannot run on the calibration sample {label}:\n  {error}\n{SAMPLE_REMEDY}"
            ) from error
        yield label, values
