"""The source of a float16 engine, which can say in which layers float16 loses most."""

from pathlib import Path

import onnx

from modelmake.core.worker.job import Job
from modelmake.runtime.tensors import Values
from modelmake.stage_args.quantize import Float16EngineReference
from modelmake.stages.onnx.sessions import extract
from modelmake.stages.quantize.float16.analyze import kept_nodes
from modelmake.stages.quantize.float16.convert import to_float16
from modelmake.stages.quantize.losses import UnquantizedModel
from modelmake.stages.recipes.writer import Recipes


class EngineSource(UnquantizedModel):
    def __init__(self, job: Job, args: Float16EngineReference) -> None:
        super().__init__(job, args)
        self._kept = args.kept

    def locate(self, feeds: Values, model_path: Path) -> str | None:
        """Find the layers that lose most in an ONNX model with the engine's float16 nodes."""
        path = extract(self._job, self._folded)
        model, stand_in = onnx.load(path), path.with_name("float16.onnx")
        # With all its values at hand, no recipe is written.
        to_float16(model, Recipes.for_model(model, 0), (), kept_nodes(self._kept))
        onnx.save(model, stand_in, save_as_external_data=True, location="float16.data")
        return super().locate(feeds, stand_in)
