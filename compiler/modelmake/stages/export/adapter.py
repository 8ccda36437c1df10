"""Merges a LoRA adapter into a traced graph, as recipes. The trace is the base model's own."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from modelmake.core.base.errors import StageError, suggest
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.adapter import MergeAdapterArgs
from modelmake.stages.onnx.slots import Graph, Slot, slot_of, slot_tensor
from modelmake.stages.recipes.stored import Result
from modelmake.stages.recipes.writer import Recipes
from modelmake.stages.torch.adapter import OTHER_BASE
from modelmake.stages.torch.adapter.contents import Change

# The tables of weights: the trace's comes first.
_ADAPTER, _MERGED = 1, 2


def run(job: Job, args: MergeAdapterArgs) -> Outputs:
    graph = Graph.load(job.store, args.graph)
    slots = {slot.name: tensor for tensor in graph.model.graph.initializer if (slot := slot_of(tensor))}
    merger = _Merger(args, Recipes.for_model(graph.model, _MERGED))
    state = args.state.data
    for name, change in args.changes.data["changes"].items():
        # PEFT names MultiheadAttention's one matrix after the module.
        if name not in state and (packed := ".in_proj_".join(name.rsplit(".", 1))) in state:
            name = packed
        if name not in state:
            raise StageError(
                f'{args.label} changes "{name}", which the model does not have.{suggest(name, state)}\n'
                f"{OTHER_BASE}"
            )
        if tied := state[name]["tied"]:
            raise StageError(
                f'{args.label} changes "{name}" and not "{tied[0]}", but the model has one tensor for both.\n'
                "Give each a tensor of its own where the model is made."
            )
        if state[name]["is_read"]:
            raise StageError(
                f'{args.label} changes "{name}", but the model\'s Python code uses its value, which '
                "the trace has frozen.\nCompute with it as a tensor, or merge the adapter beforehand."
            )
        # The exported method may not use every weight.
        if name in slots:
            slots[name].CopyFrom(merger.merged(name, slots[name], change, state[name]["is_transposed"]))
    return {"graph": graph.save(job.store), "recipes": merger.recipes.save(job.store, graph.model)}


class _Merger:
    def __init__(self, args: MergeAdapterArgs, recipes: Recipes) -> None:
        self.recipes = recipes
        self._label = args.label
        self._tensors: Mapping[str, Any] = args.changes.data["tensors"]

    def merged(self, name: str, weight: TensorProto, change: Change, is_transposed: bool) -> TensorProto:
        """The slot of a weight's new value."""
        result = [Result.like(weight)]
        dims = list(weight.dims)
        if "saved" in change:
            saved = self._slot(change["saved"])
            self._require(name, dims, list(saved.dims))
            (weight,) = self.recipes.step("convert", [saved], result)
        if "up" in change:
            up = self._slot(change["up"])
            transposed = change["is_table"] or (is_transposed and "down" in change)
            down = self._slot(change["down"]) if "down" in change else numpy_helper.from_array(np.ones(1))
            product = list(up.dims)
            if math.prod(up.dims[1:]) == down.dims[0]:
                product = [up.dims[0], *down.dims[1:]]
            self._require(name, dims, product[::-1] if transposed else product)
            # A node's own attribute would hold the factor in float32.
            factor = numpy_helper.from_array(np.array(change["factor"], np.float64))
            (weight,) = self.recipes.step(
                "add_low_rank", [weight, up, down, factor], result, transposed=transposed
            )
        return weight

    def _slot(self, key: str) -> TensorProto:
        entry = self._tensors[key]
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(entry["dtype"]))
        return slot_tensor(key, kind, entry["shape"], Slot(_ADAPTER, key))

    def _require(self, name: str, dims: list[int], given: list[int]) -> None:
        if given != dims:
            raise StageError(
                f'{self._label} cannot be merged into "{name}": that has the shape {dims}, and the adapter '
                f"gives {given}.\n{OTHER_BASE} A convolution with groups cannot be merged."
            )
