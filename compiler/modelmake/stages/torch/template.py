"""Runs a converter from PyTorch such that new weights need not run it again.

The converter makes a template, and the recipes for its places. Where it cannot, it runs on the real weights,
which then count in its key.
"""

import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import torch

from modelmake.core.base.errors import DamageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.refit import TorchInput
from modelmake.stages.onnx.slots import Graph, Slot, slot_of, slot_tensor
from modelmake.stages.recipes.writer import Recipes
from modelmake.stages.refit import Place, template_of
from modelmake.stages.torch import failures
from modelmake.stages.torch.flat_module import FlatModule
from modelmake.stages.torch.prepare import prepare
from modelmake.stages.torch.slot_table import slot_table, state_of
from modelmake.stages.torch.tensors import dtype_name, registered_tensors
from modelmake.stages.torch.weight_tracker import WeightTracker
from modelmake.stages.torch_private import in_linear_time

_DERIVED = 1


class NoTemplate(Exception):
    """The reason why a converted file cannot be shown to be free of the weights' values."""


@dataclass(frozen=True)
class Converted:
    """What a converter has made."""

    name: str
    content: memoryview
    entries: Mapping[str, Any]
    """The model's entries in the manifest."""
    places: Sequence[tuple[int, onnx.TensorProto]] = ()
    """The offsets at which `content` is to hold slots."""
    outputs: Outputs = field(default_factory=dict)
    """Further outputs of the stage."""


class TemplateWeights:
    """The weights of a model that is being made into a template."""

    def __init__(self, model: torch.nn.Module, tracker: WeightTracker, *, has_adapter: bool = False) -> None:
        self.tracker = tracker
        self.recipes = Recipes(_DERIVED, onnx.defs.onnx_opset_version())
        self._model, self._has_adapter = model, has_adapter
        self._tensors = registered_tensors(model)
        self._names = {id(tensor): name for name, tensor in reversed(self._tensors.items())}
        self._slots: dict[str, onnx.TensorProto] = {}
        self._state = {id(tensor) for tensor in model.state_dict(keep_vars=True).values()}

    def may_change(self, tensor: torch.Tensor) -> bool:
        """Whether a checkpoint or an adapter can give this tensor of the model another value."""
        return id(tensor) in self._state or (id(tensor) in self._names and bool(self.tracker.origin(tensor)))

    def slot(self, tensor: torch.Tensor) -> onnx.TensorProto:
        """The slot of one of the model's tensors, which the file is to get by refitting."""
        name = self._names[id(tensor)]
        kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype_name(tensor.dtype)))
        return self._slots.setdefault(name, slot_tensor(name, kind, tensor.shape, Slot(0, name)))

    def freeze(self, tensor: torch.Tensor, why: str) -> None:
        """Note that the converter is given this tensor's value."""
        if self._has_adapter and isinstance(tensor, torch.nn.Parameter):
            raise NoTemplate(f'"{self._names.get(id(tensor))}" {why}, and the adapter may change it')
        self.tracker.read(tensor, f"it {why}")

    def outputs(self, job: Job, converted: Converted) -> Outputs:
        """Those of a trace, with a graph that has only the weights; and the template with its recipes."""
        store, placed = job.store, [tensor for _, tensor in converted.places]
        places = [
            Place(offset, size_of(tensor), slot)
            for offset, tensor in converted.places
            if (slot := slot_of(tensor))
        ]
        return {
            "template": template_of(store, converted.name, converted.content, places, converted.entries),
            "recipes": self.recipes.save(store, _holding(placed)),
            "graph": Graph(_holding(list(self._slots.values()))).save(store),
            "slots": slot_table(store, {name: self._tensors[name] for name in self._slots}, self.tracker),
            "state": state_of(self._model, self.tracker),
            **converted.outputs,
        }


@in_linear_time()
def convert(
    job: Job, source: TorchInput, converter: Callable[[FlatModule, TemplateWeights | None], Converted]
) -> Outputs:
    """The outputs of a converter's stage. Given no `TemplateWeights`, the converter uses the real ones."""
    model, adapter = source.model, source.adapter
    tracker = WeightTracker(job, model.checkpoint.tensors if model.checkpoint else Bundle())
    job.progress("loading the model")
    if source.as_template:
        with tracker.installed():
            flat = prepare(job, model, source.call, tracker)
            tracker.check_loaded(flat)
            weights = TemplateWeights(flat.model, tracker, has_adapter=adapter is not None)
            try:
                return weights.outputs(job, converter(flat, weights))
            except (DamageError, MemoryError, OSError):
                raise
            except Exception as error:  # If the model itself is at fault, the second conversion says how.
                traceback.print_exc()
                why = str(error) if isinstance(error, NoTemplate) else failures.summary(error)
        del flat, weights
        tracker.read_in_trace.clear()
        why = f"no template can be made: {why}"
        tracker.read_all(why)
        if adapter:
            job.consult(adapter.config, why=why)
            job.consult(adapter.tensors, why=why)
    flat = prepare(job, model.replace(adapter=adapter), source.call)
    converted = converter(flat, None)
    if source.as_template:
        return TemplateWeights(flat.model, tracker).outputs(job, converted)
    files = {converted.name: job.store.put(converted.content)}
    return {"model": Bundle(files, converted.entries), **converted.outputs}


def size_of(tensor: onnx.TensorProto) -> int:
    """The number of bytes in a tensor's value."""
    return int(np.prod(tensor.dims)) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize


def _holding(tensors: Sequence[onnx.TensorProto]) -> onnx.ModelProto:
    return onnx.ModelProto(graph=onnx.GraphProto(initializer=tensors))
