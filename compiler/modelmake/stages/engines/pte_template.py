"""Makes a template of an ExecuTorch program.

XNNPACK takes only weights that have values, so each is replaced by a stand-in: a run of numbers that differ
from all others. A template is accepted only if every stand-in is found whole in the file, and never in part.
"""

import hashlib
import re
from collections.abc import Hashable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
import torch
from executorch.backends.transforms.utils import create_constant_placeholder, delete_constant_placeholder
from onnx import TensorProto, numpy_helper
from torch.export.graph_signature import InputKind
from torch.fx import Node

from modelmake.runtime.tensors import Array
from modelmake.stages.onnx.slots import slot_of
from modelmake.stages.recipes.stored import Result
from modelmake.stages.torch.flat_module import FlatModule
from modelmake.stages.torch.template import NoTemplate, TemplateWeights, size_of
from modelmake.stages.torch.tensors import is_dense, registered_tensors, to_array
from modelmake.stages.torch_private import is_inference_batch_norm

aten = torch.ops.aten
# As float32, the stand-ins start near -1e-31, where a model's own constants are not.
_FIRST, _LAST = 0x8C100001, 0xFF000000
_CONVOLUTIONS = (aten.conv1d, aten.conv2d, aten.conv3d)
_TRANSPOSED = (aten.conv_transpose1d, aten.conv_transpose2d, aten.conv_transpose3d)
_PLAIN = {"axis": 0, "groups": 1}
# XNNPACK finds a weight by the SHA-256 of its bytes, and its cache shares weights whose keys are equal.
_KEY = re.compile(rb"[0-9a-f]{64}")


class StandIns:
    """`program` is the traced model with stand-ins for its weights, and with its batch norms folded."""

    def __init__(
        self, traced: torch.export.ExportedProgram, flat: FlatModule, weights: TemplateWeights
    ) -> None:
        # Without writes in place, a weight can be changed only as an output.
        self.program = traced.run_decompositions({})
        self._weights, self._graph = weights, self.program.graph
        self._values: dict[Node, TensorProto] = {}
        self._stand_ins: dict[int, TensorProto] = {}
        self._next, self._numbers = _FIRST, count()
        signature = self.program.graph_signature
        self._targets = {**signature.inputs_to_parameters, **signature.inputs_to_buffers}
        self._written = {*signature.buffers_to_mutate.values(), *signature.parameters_to_mutate.values()}
        self._tensors = self._model_tensors(flat)
        for node, tensor in self._tensors.items():
            if self._is_used(node) and weights.may_change(tensor):
                self._take(node, tensor)
        for node in list(self._graph.nodes):
            if is_inference_batch_norm(node.target):
                self._fold_batch_norm(node)
        self._put_stand_ins()

    def places(self, content: memoryview) -> list[tuple[int, TensorProto]]:
        """Where the lowered program is to hold each slot."""
        words = np.frombuffer(content, np.uint32, len(content) // 4)
        is_left = (words >= _FIRST) & (words < self._next)
        places, keys, missing = [], {}, dict(self._stand_ins)
        for start in np.flatnonzero(is_left & np.isin(words, list(self._stand_ins))).tolist():
            value = self._stand_ins[first := int(words[start])]
            run = words[start : start + size_of(value) // 4]
            if (placed := self._as_placed(value, run - np.uint32(first))) is not None:
                places.append((start * 4, placed))
                keys[hashlib.sha256(run.data).hexdigest().encode()] = placed
                is_left[start : start + len(run)] = False
                missing.pop(first, None)
        if missing or is_left.any():
            what = f'the weight "{next(iter(missing.values())).name}"' if missing else "a weight"
            raise NoTemplate(f"ExecuTorch computes with {what} as it lowers the model")
        return [*places, *self._key_places(content, places, keys)]

    def _model_tensors(self, flat: FlatModule) -> dict[Node, torch.Tensor]:
        tensors, targets = registered_tensors(flat), self._targets
        # The traced module holds `flat` under that name.
        return {
            n: tensors[targets[n.name].removeprefix("flat.")] for n in self._graph.nodes if n.name in targets
        }

    def _is_used(self, node: Node) -> bool:
        return bool(node.users) or self._targets.get(node.name) in self._written

    def _take(self, node: Node, tensor: torch.Tensor) -> None:
        if self._targets[node.name] in self._written or any(user.op == "output" for user in node.users):
            self._weights.freeze(tensor, "is written or returned by the model")
        elif tensor.dtype != torch.float32 or not is_dense(tensor):
            self._weights.freeze(tensor, "is not a dense float32 tensor")
        elif tensor.numel():
            self._values[node] = self._weights.slot(tensor)

    def _fold_batch_norm(self, norm: Any) -> None:
        """XNNPACK would compute with its statistics. It is fused into its layer, or is left with none."""
        layer, *statistics, _, epsilon = norm.args
        is_known = all(node is None or node in self._tensors for node in statistics)
        if not is_known or norm.meta["val"][0].dtype != torch.float32:
            return
        ones = np.ones(layer.meta["val"].shape[1], np.float32)
        gain, shift, mean, variance = map(self._value, statistics, (ones, 0 * ones, ones, ones))
        weight, bias, layout = self._fusible(layer) or (numpy_helper.from_array(ones), None, None)
        scaled = [weight, gain, variance]
        parameters = (
            self._derived("normalized_weight", weight, scaled, epsilon=epsilon, **layout or _PLAIN),
            self._derived("normalized_bias", mean, [bias, gain, shift, mean, variance], epsilon=epsilon),
        )
        if layout is None:
            neutral = [self._placeholder(torch.tensor(constant)) for constant in (0 * ones, ones)]
            norm.args = layer, *parameters, *neutral, 0.0, 0.0
            return
        layer.args = layer.args[0], *parameters, *layer.args[3:]
        for result in list(norm.users):
            result.replace_all_uses_with(layer)
            self._graph.erase_node(result)
        self._graph.erase_node(norm)

    def _fusible(self, layer: Any) -> tuple[TensorProto, TensorProto | None, dict[str, int]] | None:
        """The weight of a layer that can take in a batch norm, its bias, and the layout of its channels."""
        kind = getattr(layer.target, "overloadpacket", None)
        is_linear = kind is aten.linear and layer.meta["val"].ndim == 2
        if not (is_linear or kind in (*_CONVOLUTIONS, *_TRANSPOSED)) or len(layer.users) > 1:
            return None
        given = layer.normalized_arguments(
            self.program.graph_module, normalize_to_only_use_kwargs=True
        ).kwargs
        if any(node and node not in self._values for node in (given["weight"], given["bias"])):
            return None
        layout = {"axis": 1, "groups": given["groups"]} if kind in _TRANSPOSED else _PLAIN
        return self._values[given["weight"]], self._values.get(given["bias"]), layout

    def _value(self, node: Node | None, default: Array) -> TensorProto:
        if node in self._values:
            return self._values[node]
        return numpy_helper.from_array(default if node is None else to_array(self._tensors[node]))

    def _derived(
        self, step: str, like: TensorProto, inputs: Sequence[TensorProto | None], **attributes: Any
    ) -> Node:
        result = Result(like.name or step, like.data_type, like.dims)
        (value,) = self._weights.recipes.step(step, inputs, [result], **attributes)
        if not slot_of(value):
            return self._placeholder(torch.tensor(numpy_helper.to_array(value)))
        self._values[node := self._placeholder(torch.empty(tuple(value.dims)))] = value
        return node

    def _put_stand_ins(self) -> None:
        """Each kind of use has its own, so that a weight that one use has folded away is missed."""
        made: dict[Hashable, Node] = {}
        for node, value in self._values.items():
            for user in list(node.users):
                if (use := (value.external_data[0].value, user.target)) not in made:
                    made[use] = self._placeholder(self._stand_in(value))
                user.replace_input_with(node, made[use])
        # The file would hold them, though nothing reads them.
        for node in dict.fromkeys([*self._values, *self._tensors]):
            if not self._is_used(node):
                delete_constant_placeholder(self.program, node)
        self.program.graph_module.recompile()

    def _stand_in(self, value: TensorProto) -> torch.Tensor:
        first, self._next = self._next, self._next + size_of(value) // 4
        if self._next > _LAST:
            raise NoTemplate("the model has more weights than float32 has stand-ins for")
        self._stand_ins[first] = value
        numbers = np.arange(first, self._next, dtype=np.uint32).view(np.float32)
        return torch.from_numpy(numbers.reshape(tuple(value.dims)))

    def _placeholder(self, data: torch.Tensor) -> Node:
        name = f"stand_in_{next(self._numbers)}"
        with self._graph.inserting_before(next(iter(self._graph.nodes))):
            node: Node = create_constant_placeholder(
                self.program, self._graph, name, InputKind.PARAMETER, data
            )
        return node

    def _as_placed(self, value: TensorProto, positions: Array) -> TensorProto | None:
        """`value` with its elements in the order of `positions`, if a permutation of axes gives that."""
        axes = _axes(positions.astype(np.int64)) if positions.nbytes == size_of(value) else None
        if axes is None or len(axes) < 2:
            return None if axes is None else value
        by_stride = sorted(axes, key=lambda axis: -axis[1])
        shape, order = [size for size, _ in by_stride], [by_stride.index(axis) for axis in axes]
        result = Result.like(value)
        return self._weights.recipes.step("rearrange", [value], [result], shape=shape, order=order)[0]

    def _key_places(
        self, content: memoryview, places: list[tuple[int, TensorProto]], keys: dict[bytes, TensorProto]
    ) -> Iterator[tuple[int, TensorProto]]:
        digests: dict[bytes, TensorProto] = {}
        start = 0
        for end, size in [*((offset, size_of(value)) for offset, value in places), (len(content), 0)]:
            for found in _KEY.finditer(content, start, end):
                if (value := keys.get(key := bytes(found[0]))) is not None:
                    if key not in digests:
                        result = Result(f"{value.name}/key", TensorProto.UINT8, [len(key)])
                        (digests[key],) = self._weights.recipes.step("sha256", [value], [result])
                    yield found.start(), digests[key]
            start = end + size


def _axes(positions: Array) -> list[tuple[int, int]] | None:
    """The size and the stride of each axis, if `positions` walk over a whole array in some order of axes."""
    axes: list[tuple[int, int]] = []
    while len(positions) > 1:
        stride = int(positions[1])
        size = int(np.argmax(np.append(np.diff(positions) != stride, True))) + 1
        if len(positions) % size:
            return None
        rows = positions.reshape(-1, size)
        if (rows - rows[:, :1] != np.arange(size) * stride).any():
            return None
        axes.insert(0, (size, stride))
        positions = rows[:, 0]
    covered = 1
    for size, stride in sorted(axes, key=lambda axis: axis[1]):
        if stride != covered:
            return None
        covered *= size
    return axes
