"""Separates an exported model into a slot graph and its table, the same in every checkout."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import onnx
import onnx_ir as ir
import onnx_ir.passes.common as passes
import torch

from modelmake.stages.onnx.protos import keep
from modelmake.stages.onnx.slots import Slot, slot_tensor
from modelmake.stages.torch.flat_module import WRAPPER
from modelmake.stages.torch.tensors import registered_tensors
from modelmake.stages.torch.weight_tracker import WeightTracker

_CONSTANT_BELOW = 1024


@dataclass(frozen=True)
class Weight:
    name: str
    value: ir.Value
    tensor: torch.Tensor | ir.TensorProtocol
    is_state: bool
    """Whether the weight is in the module's state dict."""


def lift_weights(model: ir.Model, module: torch.nn.Module, tracker: WeightTracker) -> list[Weight]:
    """Turn the weights into inputs without values. Small constants stay, for folding and for patterns."""
    graph = model.graph
    registered = registered_tensors(module)
    state = {id(tensor) for tensor in module.state_dict(keep_vars=True).values()}
    weights: dict[int, Weight] = {}
    for name, value in list(graph.initializers.items()):
        constant = value.const_value
        assert constant is not None
        tensor = registered.get(name, constant.raw if isinstance(constant.raw, torch.Tensor) else constant)
        if not (value.uses() or value.is_graph_output()):
            continue
        if id(tensor) not in state and constant.nbytes < _CONSTANT_BELOW and not _origin(tracker, tensor):
            continue
        del graph.initializers[name]
        value.const_value, value.dtype, value.shape = None, constant.dtype, ir.Shape(constant.shape.numpy())
        if id(tensor) in weights:
            value.replace_all_uses_with(weights[id(tensor)].value, replace_graph_outputs=True)
        else:
            weights[id(tensor)] = Weight(name.removeprefix(WRAPPER), value, tensor, id(tensor) in state)
            graph.inputs.append(value)
    return list(weights.values())


def name_values(
    model: ir.Model, weights: Sequence[Weight], inputs: Sequence[str], outputs: Sequence[str]
) -> None:
    """Name the inputs, the outputs and the weights. Any other value with one of those names is renamed."""
    graph = model.graph
    seen: set[ir.Value] = set()
    for position, value in enumerate(graph.outputs):
        # An output needs a value of its own to carry its name.
        if value.producer() is None or value in seen:
            node = ir.node("Identity", [value])
            graph.append(node)
            node.outputs[0].type, node.outputs[0].shape = value.type, value.shape
            graph.outputs[position] = node.outputs[0]
        seen.add(value)
    for function in (
        passes.RemoveUnusedNodesPass,
        passes.RemoveUnusedFunctionsPass,
        passes.RemoveUnusedOpsetsPass,
    ):
        function()(model)
    wanted = dict(zip([*graph.inputs[: len(inputs)], *graph.outputs], [*inputs, *outputs], strict=True))
    reserved = set(wanted.values())
    wanted |= {weight.value: weight.name for weight in weights if weight.name not in reserved}
    reserved = set(wanted.values())
    values = list(_values(model))
    taken = reserved | {value.name for value in values}
    for value in values:
        if value not in wanted and value.name in reserved:
            value.name = next(name for n in count(1) if (name := f"{value.name}_{n}") not in taken)
            taken.add(value.name)
    for value, name in wanted.items():
        value.name = name
    passes.NameFixPass()(model)


def to_proto(model: ir.Model, weights: Sequence[Weight], as_inputs: Sequence[Weight]) -> onnx.ModelProto:
    """Serialize the model with `weights` as slots, of which `as_inputs` stay inputs.

    The trace's metadata is dropped, since it holds paths.
    """
    holders: list[Any] = [*model.graphs(), *_values(model), *ir.traversal.RecursiveGraphIterator(model.graph)]
    for holder in holders:
        holder.metadata_props.clear()
        holder.doc_string = None
    model.producer_version = torch.__version__.partition("+")[0]
    proto = ir.to_proto(model)
    dropped = {weight.value.name for weight in weights} - {weight.value.name for weight in as_inputs}
    keep(proto.graph.input, lambda value: value.name not in dropped)
    for weight in weights:
        value = weight.value
        assert value.name and value.dtype and value.shape is not None
        proto.graph.initializer.append(
            slot_tensor(value.name, value.dtype, value.shape.numpy(), Slot(0, weight.name))
        )
    return proto


def drop_unused(model: ir.Model, weights: Sequence[Weight]) -> list[Weight]:
    """Remove the inputs of the weights that no node reads, and return the other weights."""
    if unused := {weight.value for weight in weights if not weight.value.uses()}:
        kept = [value for value in model.graph.inputs if value not in unused]
        model.graph.inputs.clear()
        model.graph.inputs.extend(kept)
    return [weight for weight in weights if weight.value.uses()]


def _origin(tracker: WeightTracker, tensor: object) -> Any:
    return tracker.origin(tensor) if isinstance(tensor, torch.Tensor) else None


def _values(model: ir.Model) -> Iterator[ir.Value]:
    for graph in model.graphs():
        yield from graph.inputs
        yield from graph.initializers.values()
        for node in graph:
            yield from node.outputs
