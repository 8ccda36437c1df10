"""Checks a TFLite model in the LiteRT interpreter, on inputs in its source's layout."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime import Model
from modelmake.runtime.tensors import Values
from modelmake.runtime.tflite import LiteRTModel
from modelmake.stage_args.tflite import FloatTfliteReference, QuantizedCheckArgs, TfliteUnderTest
from modelmake.stages.onnx.origins import load_origins
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.tflite import losses
from modelmake.stages.tflite.flatbuffer import MODEL_FILE, Flatbuffer, shape_of, stored_path
from modelmake.stages.tflite.inputs import TO_CHANNELS_LAST
from modelmake.stages.tflite.layer_names import OnnxLayers, traced_layer
from modelmake.stages.verify import full
from modelmake.stages.verify.interface import Runner
from modelmake.stages.verify.native import NativeArtifact
from modelmake.stages.verify.subject import Subject

_REMEDIES = {
    "int8": 'Try quantize="int8x16" or "int8-dynamic", or calibrate on more such data.',
    "int8x16": 'Try quantize="int8-dynamic" or "fp16", or calibrate on more such data.',
    "int8-dynamic": 'Try quantize="fp16".',
    "fp16": "A weight may be beyond the range of float16. Leave quantize out.",
}
# For each, the position of the table among its inputs.
_LOOKUPS = {"EMBEDDING_LOOKUP": 1, "GATHER": 0, "GATHER_ND": 0}
_PASSING = {"CAST", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SELECT", "SELECT_V2", "BROADCAST_TO"}


def run_quantized(job: Job, args: QuantizedCheckArgs) -> Outputs:
    """Check a quantized model, and add the float model's report. The tolerances apply only to that model."""
    remedy = _REMEDIES[args.artifact.model.data["quantize"]]
    outputs = full.run(job, args.replace(atol=None, rtol=None), loss_remedy=remedy)
    report, of_float = dict(outputs["report"].data), args.reference.report.data
    if report["status"] == "passed" and of_float["status"] == "inconclusive":
        report |= {"status": "inconclusive", "reason": f"in the float model, {of_float['reason']}"}
    return {"report": Bundle(data=report | {"float_model": of_float})}


class FloatModel:
    """The source of a quantized model, which can say in which layers quality is lost."""

    def __init__(self, job: Job, args: FloatTfliteReference) -> None:
        self._job = job
        self._path = stored_path(job.store, args.model)
        self._interface = args.interface
        self._graph = args.graph
        self._parts = args.parts
        self._model = LiteRTModel(self._path)

    def __call__(self, feeds: Values) -> Values:
        return self._model.run(_laid_out(feeds, self._interface))

    def locate(self, feeds: Values, model_path: Path) -> str | None:
        store = self._job.store
        namer: losses.Namer = traced_layer
        if self._graph:
            graph = Graph.load(store, self._graph).model.graph
            namer = OnnxLayers(graph, load_origins(store, self._graph, graph), self._parts)
        feeds = _laid_out(feeds, self._interface)
        return losses.locate(self._path, model_path, feeds, namer, self._job.scratch)


def in_source_layout(run: Runner, interface: Bundle) -> Runner:
    return lambda feeds: run(_laid_out(feeds, interface))


def _laid_out(feeds: Values, interface: Bundle) -> Values:
    moved = interface.data["channels_last"]
    return {n: np.transpose(a, TO_CHANNELS_LAST) if n in moved else a for n, a in feeds.items()}


class TfliteArtifact(NativeArtifact):
    def __init__(self, job: Job, args: TfliteUnderTest) -> None:
        super().__init__(job, args.replace(model=Bundle(args.model.files, args.interface.data)))
        self._interface = args.interface
        self._stored = stored_path(job.store, args.model)
        self._limits = _index_limits(Flatbuffer.mapped(self._stored))

    def open(self, *, as_deployed: bool = False) -> Subject:
        subject = super().open()
        limits = {**self._limits, **subject.interface.index_limits}
        return replace(subject, interface=replace(subject.interface, index_limits=limits))

    def load(self) -> Model:
        """LiteRT maps the file from the store. A link gives it its name, for errors."""
        (link := Path(tempfile.mkdtemp(dir=self._job.scratch), MODEL_FILE)).symlink_to(self._stored)
        return LiteRTModel(link)

    def runner(self, model: Model) -> Runner:
        return in_source_layout(model.run, self._interface)


def _index_limits(file: Flatbuffer) -> dict[str, int]:
    """The fewest rows of the tables that each input indexes, so that seeded ids stay inside."""
    users, tensors, limits = file.consumers(), file.main.tensors, {}
    for start in file.main.inputs:
        reached, rows = [start], []
        for index in reached:
            for user in users.get(index, ()):
                kind = file.kind(user)
                if kind in _PASSING and user.outputs[0] not in reached:
                    reached.append(user.outputs[0])
                elif kind in _LOOKUPS and user.inputs[1 - _LOOKUPS[kind]] == index:
                    table = shape_of(tensors[user.inputs[_LOOKUPS[kind]]])
                    rows.append(table[getattr(user.builtinOptions, "axis", 0)])
        if rows:
            limits[tensors[start].name.decode()] = min(rows)
    return limits
