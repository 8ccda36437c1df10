"""Checks a TFLite model in the LiteRT interpreter, on inputs in its source's layout."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime import Model
from modelmake.runtime.model import Values
from modelmake.runtime.tflite import LiteRTModel
from modelmake.stages.onnx.origins import load_origins
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.tflite import losses
from modelmake.stages.tflite.flatbuffer import Flatbuffer, shape_of, stored_path
from modelmake.stages.tflite.inputs import TO_CHANNELS_LAST
from modelmake.stages.tflite.layer_names import OnnxLayers, traced_layer
from modelmake.stages.verify import full, quick
from modelmake.stages.verify.native import NativeArtifact
from modelmake.stages.verify.subject import Runner, Subject

_REMEDIES = {
    "int8": 'Try quantize="int8x16" or "int8-dynamic", or calibrate on more such data.',
    "int8x16": 'Try quantize="int8-dynamic" or "fp16", or calibrate on more such data.',
    "int8-dynamic": 'Try quantize="fp16".',
    "fp16": "A weight may be beyond the range of float16. Leave quantize out.",
}
# For each, the position of the table among its inputs.
_LOOKUPS = {"EMBEDDING_LOOKUP": 1, "GATHER": 0, "GATHER_ND": 0}
_PASSING = {"CAST", "RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE", "SELECT", "SELECT_V2", "BROADCAST_TO"}


def run_full(job: Job, *, native: dict[str, Any], **args: Any) -> Outputs:
    return full.run(job, kind=partial(_Artifact, **native), **args)


def run_quantized(job: Job, **args: Any) -> Outputs:
    """The tolerances were for the float model, whose report goes into this one."""
    args.update(atol=None, rtol=None, loss_remedy=_REMEDIES[args["model"].data["quantize"]])
    report, of_float = dict(run_full(job, **args)["report"].data), args["reference"]["report"].data
    if report["status"] == "passed" and of_float["status"] == "inconclusive":
        report |= {"status": "inconclusive", "reason": f"in the float model, {of_float['reason']}"}
    return {"report": Bundle(data=report | {"float_model": of_float})}


def run_quick(job: Job, *, native: dict[str, Any], **args: Any) -> Outputs:
    return quick.run(job, kind=partial(_Artifact, **native), **args)


class FloatModel:
    """The source of a quantized model, which can say in which layers quality is lost.

    It takes `report` so that it waits for the float model's own check. `graph` is that of the ONNX model
    that it was converted from, if there is one, and `parts` has the names of that model's parts.
    """

    def __init__(
        self,
        job: Job,
        *,
        model: Bundle,
        interface: Bundle,
        report: Bundle,
        graph: Bundle | None,
        parts: Mapping[str, str],
    ) -> None:
        self._job = job
        self._path = stored_path(job.store, model)
        self._interface = interface
        self._graph = graph
        self._parts = parts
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


class _Artifact(NativeArtifact):
    def __init__(
        self, job: Job, graph: Bundle | None, model: Bundle, *, origin: Bundle | None, interface: Bundle
    ) -> None:
        super().__init__(job, graph, Bundle(model.files, interface.data), origin=origin)
        self._interface = interface
        self._limits = _index_limits(Flatbuffer.load(job.store, model))

    def open(self, *, as_deployed: bool = False) -> Subject:
        subject = super().open()
        limits = {**self._limits, **subject.interface.index_limits}
        return replace(subject, interface=replace(subject.interface, index_limits=limits))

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
