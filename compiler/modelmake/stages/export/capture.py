"""Runs torch's exporter, and watches what the model does with sizes and weights meanwhile.

The exporter's private entry point is used, since the public one builds its registry anew on each call.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
import torch._dynamo
import torch.export._trace
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.export._patches import (
    register_gru_while_loop_decomposition,
    register_lstm_while_loop_decomposition,
)
from torch.onnx._internal.exporter import _core
from torch.onnx._internal.exporter._registration import ONNXRegistry
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from modelmake.stages.export.audit import Audit
from modelmake.stages.export.dimensions import Sizes
from modelmake.stages.export.flat import FlatModule
from modelmake.stages.export.wording import Line, running_line

_TO_PYTHON = {"__bool__", "__int__", "__index__", "__float__", "item", "tolist", "numpy", "__array__"}
_NO_VALUES = {"__get__", "size", "dim", "numel", "stride", "is_floating_point", "__len__", "__hash__"}


class Capture:
    """One attempt to export `flat` at the example sizes."""

    def __init__(self, flat: FlatModule, audit: Audit, sizes: Sizes) -> None:
        self._flat, self._audit, self._sizes = flat, audit, sizes
        self._real = _state(flat.model)
        self.output_names: list[str] = []
        self.callers: dict[str, list[Line]] = {}
        """The lines of the model that called each torch function."""

    def run(
        self, registry: ONNXRegistry, *, report: bool, dump_exported_program: bool, folder: Path
    ) -> ir.Model:
        examples = self._flat.signature.examples(self._sizes.examples)
        # Torch applies these only to its first pass, so its second unrolls the steps and fixes their number.
        with register_lstm_while_loop_decomposition(), register_gru_while_loop_decomposition():
            program = _core.export(
                _Watched(self._flat, self._forward),
                examples,
                registry=registry,
                dynamic_shapes=self._sizes.dynamic_shapes(),
                report=report,
                dump_exported_program=dump_exported_program,
                artifacts_dir=folder,
                verbose=False,
                optimize=False,
                opset_version=registry.opset_version,
            )
        if "NonStrict" not in str(program._capture_strategy):
            self._audit.read_all("only TorchDynamo can trace this model, and it cannot be watched")
            self._sizes.forget()
            self.output_names = list(self._flat.named_outputs(examples))
        model: ir.Model = program.model
        return model

    def _forward(self, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        self._sizes.watch(tensors)
        fakes = _state(self._flat.model)
        stand_ins = {id(fake): (self._real[name], fake._version) for name, fake in fakes.items()}
        with _WeightReads(self._audit, stand_ins, self.callers):
            outputs = self._flat.named_outputs(tensors)
        self.output_names = list(outputs)
        return tuple(outputs.values())


class _Watched(FlatModule):
    def __init__(self, flat: FlatModule, watched: Callable[..., tuple[torch.Tensor, ...]]) -> None:
        super().__init__(flat.model, flat.method, flat.signature, flat.dtype)
        self._watched = watched

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return super().forward(*tensors) if torch.compiler.is_dynamo_compiling() else self._watched(tensors)


def _state(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {
        **dict(module.named_parameters(remove_duplicate=False)),
        **dict(module.named_buffers(remove_duplicate=False)),
    }


class _WeightReads(TorchFunctionMode):
    """While tracing, registered weights are stand-ins without values, so their use is safe to relink.

    Two things are not. A real weight can be reached by another way, such as a closure. And where Python
    needs a weight's value, for a branch or a size, the real one is given here, though torch would give up.
    """

    def __init__(
        self, audit: Audit, stand_ins: Mapping[int, tuple[torch.Tensor, int]], callers: dict[str, list[Line]]
    ) -> None:
        self._audit, self._stand_ins, self._callers = audit, stand_ins, callers

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name in _TO_PYTHON and (real := self._real(args[0])) is not None:
            self._audit.read(real)
            with unset_fake_temporarily(), _disable_current_modes(), torch._C.DisableTorchFunction():
                return func(real.detach(), *args[1:], **kwargs)
        if name not in _NO_VALUES:
            for leaf in tree_leaves((args, kwargs)):
                self._audit.read(leaf)
            if line := running_line():
                self._callers.setdefault(name, []).append(line)
        return func(*args, **kwargs)

    def _real(self, tensor: torch.Tensor) -> torch.Tensor | None:
        real, version = self._stand_ins.get(id(tensor), (None, 0))
        return real if real is not None and tensor._version == version else None
