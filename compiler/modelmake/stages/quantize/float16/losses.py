"""The source of a float16 engine, which can say in which layers float16 loses most."""

from pathlib import Path

from modelmake.core.worker.job import Job
from modelmake.runtime.model import Values
from modelmake.stage_args.quantize import Float16EngineReference
from modelmake.stages.onnx.sessions import extract
from modelmake.stages.quantize.float16.analyze import kept_nodes
from modelmake.stages.quantize.float16.convert import to_float16
from modelmake.stages.quantize.losses import UnquantizedModel


class EngineSource(UnquantizedModel):
    def __init__(self, job: Job, args: Float16EngineReference) -> None:
        super().__init__(job, args)
        self._kept = args.kept

    def locate(self, feeds: Values, model_path: Path) -> str | None:
        """An engine cannot be looked into, so the ONNX model with the same float16 nodes stands in for it."""
        path = extract(self._job, self._folded)
        stand_in = path.with_name("float16.onnx")
        to_float16(path, stand_in, (), kept_nodes(self._kept))
        return super().locate(feeds, stand_in)
