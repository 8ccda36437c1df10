"""Runs torch's exporter, and watches what the model does with sizes and weights meanwhile."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir
import sympy.tensor.tensor  # noqa: F401  (each trace would import it, with its first dynamic size)
import torch

from modelmake.stages import torch_private
from modelmake.stages.torch.flat_module import FlatModule
from modelmake.stages.torch.messages import Line
from modelmake.stages.torch.tensors import registered_tensors
from modelmake.stages.torch.tracing.dimensions import TracedSizes
from modelmake.stages.torch.weight_reads import WeightReads
from modelmake.stages.torch.weight_tracker import WeightTracker

torch_private.preload_exporter()

_LOOKED_UP = (
    "the model looks up a dynamic size in a dict or a set, and the trace kept only the example's answer; "
    "give that dimension a fixed size, or compare it with =="
)


class Capture:
    """One attempt to export `flat` at the example sizes."""

    def __init__(
        self, flat: FlatModule, tracker: WeightTracker, sizes: TracedSizes, doubts: list[str]
    ) -> None:
        """The reasons why a check cannot vouch for the result are put into `doubts`."""
        self._doubts, self._looks_up_size = doubts, False
        self._flat, self._tracker, self._sizes = flat, tracker, sizes
        self._real = registered_tensors(flat.model)
        self._unsupported: torch_private.UnsupportedLibrary | None = None
        self.output_names: list[str] = []
        self.callers: dict[str, list[Line]] = {}
        """The lines of the model that called each torch function."""

    def run(self, registry: Any, *, report: bool, dump_exported_program: bool, folder: Path) -> ir.Model:
        examples = self._flat.signature.examples(self._sizes.examples)
        try:
            program = torch_private.export_to_onnx(
                Watched(self._flat, self._forward),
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
        finally:
            # The exporter answers any error by trying TorchDynamo, which would hide this one.
            if self._unsupported:
                raise self._unsupported
        if torch_private.was_traced_by_dynamo(program):
            self._tracker.read_all("only TorchDynamo can trace this model, and it cannot be watched")
            self._sizes.forget()
            self._doubts[:] = [_LOOKED_UP] if self._looks_up_size else []
            self.output_names = list(self._flat.named_outputs(examples))
        model: ir.Model = program.model
        return model

    def _forward(self, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        weights = [(fake, self._real[name]) for name, fake in registered_tensors(self._flat.model).items()]
        try:
            self._sizes.watch(tensors)
            with WeightReads(self._tracker, weights, self.callers):
                outputs = self._flat.named_outputs(tensors)
        except torch_private.UnsupportedLibrary as error:
            self._unsupported = error
            raise
        except TypeError as error:
            self._looks_up_size |= "unhashable" in str(error) and "SymInt" in str(error)
            raise
        self.output_names = list(outputs)
        return as_results(outputs.values())


def as_results(outputs: Iterable[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    # Torch's type promotion leaves a 16-bit reduction in float32 if it is itself an output.
    return tuple(x.clone() if x.dtype in (torch.float16, torch.bfloat16) else x for x in outputs)


class Watched(FlatModule):
    """A model that calls `watched` in place of its own `forward`, unless TorchDynamo traces it."""

    def __init__(self, flat: FlatModule, watched: Callable[..., tuple[torch.Tensor, ...]]) -> None:
        super().__init__(flat.model, flat.method, flat.signature, flat.dtype)
        self._watched = watched

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return super().forward(*tensors) if torch.compiler.is_dynamo_compiling() else self._watched(tensors)
