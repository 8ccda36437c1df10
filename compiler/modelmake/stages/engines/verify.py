"""Checks an engine with its plugins loaded, on a machine that can run it."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from modelmake.core.inputs.machine import fault_in
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime import CannotRunHere, Model, load_model
from modelmake.runtime.model import MachineFault
from modelmake.runtime.tensorrt import TensorRt, TensorRtModel
from modelmake.stages.engines.tensorrt import run_script
from modelmake.stages.verify import full, quick
from modelmake.stages.verify.native import NativeArtifact

_REMEDY = 'Use precision="fp32", or another backend.'


def run_full(job: Job, *, engine: dict[str, Any], native: dict[str, Any], **args: Any) -> Outputs:
    limits = engine["limits"]
    if "min_cosine" in limits or args["model"].data["precision"] != "fp32":
        args["limits"] = limits | {"in_16_bits": args["model"].data["precision"] != "quantized"}
        args["loss_remedy"] = _REMEDY
    elif limits:
        job.warn(
            f"{' and '.join(limits)} changes nothing here: the engine is float32, and is held to tolerances. "
            "Set min_cosine to hold it to limits"
        )
    return full.run(job, kind=partial(EngineArtifact, **native, **engine), **args)


def run_quick(job: Job, *, engine: dict[str, Any], native: dict[str, Any], **args: Any) -> Outputs:
    return quick.run(job, kind=partial(EngineArtifact, **native, **engine), **args)


class EngineArtifact(NativeArtifact):
    """The machine's facts are arguments so that a report holds only for such a machine."""

    def __init__(
        self,
        job: Job,
        graph: Bundle | None,
        model: Bundle,
        *,
        origin: Bundle | None,
        processor: str,
        limits: Mapping[str, Any],
        plugins: Sequence[str | Path] = (),
        package: str | None = None,
        gpu: str = "",
    ) -> None:
        super().__init__(job, graph, model, origin=origin)
        self._plugins = plugins
        self._tensorrt_package = package
        self._gpu = gpu

    def load(self) -> Model:
        if self._tensorrt_package is None:
            return load_model(self.path, plugins=self._plugins)
        if fault := fault_in(self._gpu):
            raise MachineFault(fault)
        if not self._gpu:
            raise CannotRunHere("a TensorRT engine needs an NVIDIA GPU, and this machine has none")
        TensorRt(self._tensorrt_package).add_plugins(self._plugins, run_script)
        return TensorRtModel(self.path)
