"""Checks an engine with its plugins loaded, on a machine that can run it."""

from modelmake.core.inputs.machine import fault_in
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime import CannotRunHere, Model, load_model
from modelmake.runtime.errors import MachineFault
from modelmake.runtime.tensorrt import TensorRt, TensorRtModel
from modelmake.stage_args.engines import EngineCheckArgs, EngineUnderTest
from modelmake.stages.engines.tensorrt import run_script
from modelmake.stages.verify import full
from modelmake.stages.verify.native import NativeArtifact

_REMEDY = 'Use precision="fp32", or another backend.'


def run_full(job: Job, args: EngineCheckArgs) -> Outputs:
    limits, precision = args.artifact.limits, args.artifact.model.data["precision"]
    if limits.min_cosine is not None or limits.max_kl is not None or precision != "fp32":
        limits = limits.replace(in_16_bits=precision != "quantized")
        return full.run(job, args.replace(limits=limits), loss_remedy=_REMEDY)
    if unused := limits.keywords():
        job.warn(
            f"{' and '.join(unused)} changes nothing here: the engine is float32, and is held to tolerances. "
            "Set min_cosine to hold it to limits"
        )
    return full.run(job, args)


class EngineArtifact(NativeArtifact):
    def __init__(self, job: Job, args: EngineUnderTest) -> None:
        super().__init__(job, args)
        self._plugins = args.plugins
        self._tensorrt_package = args.package
        self._gpu = args.gpu

    def load(self) -> Model:
        if self._tensorrt_package is None:
            return load_model(self.path, plugins=self._plugins)
        if fault := fault_in(self._gpu):
            raise MachineFault(fault)
        if not self._gpu:
            raise CannotRunHere("a TensorRT engine needs an NVIDIA GPU, and this machine has none")
        TensorRt(self._tensorrt_package).add_plugins(self._plugins, run_script)
        return TensorRtModel(self.path)
