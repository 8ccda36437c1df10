"""The reference of a composite: its parts, each a model of its own, run in turn."""

from collections.abc import Sequence
from typing import Any

import onnx

from modelmake.core.store.bundle import Bundle, StoredFile
from modelmake.core.worker.job import Job
from modelmake.runtime.tensors import Values
from modelmake.stage_args.merge import PartsReference
from modelmake.stage_args.verify import OnnxReference
from modelmake.stages.merge.wiring import Port, Wiring
from modelmake.stages.verify.interface import Runner
from modelmake.stages.verify.reference import ModelReference


def load(job: Job, args: PartsReference) -> Runner:
    wires = Wiring.decode(args.wiring.data)
    loaded: dict[bytes, Runner] = {}
    models = []
    for index, part in enumerate(args.parts):
        part = _with_outputs(part, wires.taken_from(index))
        if (key := part.encode()) not in loaded:
            loaded[key] = ModelReference(job, OnnxReference(model=part))
        models.append(loaded[key])

    def run_in_turn(feeds: Values) -> dict[str, Any]:
        values: dict[Port | str, Any] = dict(feeds.items())
        for index in wires.order:
            # A source that is not among the values is an input that has a default.
            given = {name: values[source] for name, source in wires.feeds[index].items() if source in values}
            for name, value in {**given, **models[index](given)}.items():
                values[Port(index, name)] = value
        return {name: values[port] for name, port in wires.outputs.items()}

    return run_in_turn


def _with_outputs(model: Bundle, names: Sequence[str]) -> Bundle:
    """Make inner values outputs. Protobuf merges a message that is appended to another."""
    known = {value["name"] for value in (*model.data["inputs"], *model.data["outputs"])}
    added = [onnx.ValueInfoProto(name=name) for name in names if name not in known]
    if not added:
        return model
    name, file = next(iter(model.files.items()))
    suffix = onnx.ModelProto(graph=onnx.GraphProto(output=added)).SerializeToString()
    return Bundle({**model.files, name: StoredFile((*file.pieces, suffix))}, model.data)
