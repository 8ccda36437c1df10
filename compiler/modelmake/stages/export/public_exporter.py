"""Exports with `torch.onnx.export` itself, for a release of torch whose private names have moved.

The model's use of its weights is not watched, so all of them are in the trace's key. Anything else that
cannot be seen or corrected makes the check inconclusive.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from onnxscript.function_libs.torch_lib import ops  # noqa: F401  (fills the registry below)
from onnxscript.function_libs.torch_lib.registration import default_registry

from modelmake.core.worker.job import Job
from modelmake.stages import torch_private
from modelmake.stages.export.capture import Watched, as_results
from modelmake.stages.torch.flat_module import FlatModule
from modelmake.stages.torch.messages import Line
from modelmake.stages.torch.tracing.dimensions import TracedSizes
from modelmake.stages.torch.weight_tracker import WeightTracker
from modelmake.stages.torch_private import Registry, UnsupportedLibrary


def announce(job: Job, tracker: WeightTracker, error: UnsupportedLibrary) -> None:
    """Say why the public exporter takes over, and make the trace depend on every weight."""
    cause = str(error).splitlines()[0]
    tracker.read_all(cause)
    job.warn(
        f"{cause} So torch's public exporter is used, with a full trace that new weights run again. "
        "A newer modelmake may know this release."
    )


class Table(Registry):
    """Translations in the form of `custom_translation_table`, over the stock ones of onnxscript."""

    def __init__(self, opset: int) -> None:
        self.native, self.opset = self, opset
        self.functions: dict[Any, Callable[..., Any]] = {}
        self.uncorrected: set[Any] = set()
        """The operators whose translation for complex numbers is wrong. Such a table cannot replace it."""

    def copy(self) -> "Table":
        table = Table(self.opset)
        table.functions, table.uncorrected = dict(self.functions), self.uncorrected
        return table

    def translation(self, operator: object) -> Any:
        name = _name(operator)
        stock = (default_registry[key] for key in (name, f"{name}.default") if key in default_registry)
        return self.functions.get(operator) or next((f for entry in stock for f in entry.overloads), None)

    def wrap(self, operator: object, wrap: Callable[[Any], Any]) -> None:
        if translation := self.translation(operator):
            self.functions[operator] = wrap(translation)

    def override(self, operator: object, function: Callable[..., Any], *, is_complex: bool = False) -> None:
        if is_complex:
            self.uncorrected.add(operator)
        else:
            self.functions[operator] = function

    def add(self, operator: object, function: Callable[..., Any]) -> None:
        self.functions[operator] = function


class PublicCapture:
    """One attempt to export `flat` at the example sizes, like `Capture`."""

    def __init__(self, flat: FlatModule, sizes: TracedSizes, doubts: list[str]) -> None:
        """The reasons why a check cannot vouch for the result are added to `doubts`."""
        self._flat, self._sizes, self._doubts = flat, sizes, doubts
        self._has_seen_branches = False
        self.output_names: list[str] = []
        self.callers: dict[str, list[Line]] = {}

    def run(self, table: Table, *, report: bool, dump_exported_program: bool, folder: Path) -> ir.Model:
        examples = self._flat.signature.examples(self._sizes.examples)
        with torch_private.for_exporting():
            program = torch.onnx.export(
                Watched(self._flat, self._forward),
                examples,
                dynamo=True,
                dynamic_shapes=self._sizes.dynamic_shapes(),
                opset_version=table.opset,
                custom_translation_table={
                    _operator(key): f for key, f in table.functions.items() if _exists(key)
                },
                optimize=False,
                report=report,
                dump_exported_program=dump_exported_program,
                artifacts_dir=folder,
                verbose=False,
            )
        assert program and program.exported_program
        self.output_names = self.output_names or list(self._flat.named_outputs(examples))
        self._doubts[:] = [
            f"torch's own translation of {operator} is used, which is wrong for some complex numbers"
            for operator in _on_complex_numbers(program.exported_program.graph, table.uncorrected)
        ]
        if self._flat.signature.dimensions and not self._has_seen_branches:
            self._sizes.forget()
            self._doubts.append(
                f"with torch {torch.__version__}, a branch on a size cannot be found, and would be frozen; "
                "declare fixed sizes, or use a tested release"
            )
        model: ir.Model = program.model
        return model

    def _forward(self, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        is_watched = False
        with suppress(UnsupportedLibrary):
            self._sizes.watch(tensors)
            is_watched = True
        outputs = self._flat.named_outputs(tensors)
        # If the model fails before this line, the exporter goes on to TorchDynamo, which cannot be watched.
        self._has_seen_branches, self.output_names = is_watched, list(outputs)
        return as_results(outputs.values())


def _name(operator: Any) -> str:
    """What onnxscript calls an operator, such as "aten::add.Tensor" or "math::ceil"."""
    if isinstance(operator, str):
        return operator
    return operator.name() if hasattr(operator, "name") else f"{operator.__module__}::{operator.__name__}"


def _operator(key: Any) -> Any:
    """The operator that a key of the table is, or names."""
    if not isinstance(key, str):
        return key
    namespace, name, overload = [*key.replace("::", ".").split("."), "default"][:3]
    return getattr(getattr(getattr(torch.ops, namespace), name), overload)


def _on_complex_numbers(graph: torch.fx.Graph, operators: set[Any]) -> list[str]:
    nodes = (node for node in graph.nodes if node.target in operators)
    return sorted({str(n.target) for n in nodes if n.all_input_nodes[0].meta["val"].is_complex()})


def _exists(operator: object) -> bool:
    """False for the name of an operator whose library the model has not imported."""
    if not isinstance(operator, str):
        return True
    namespace, _, name = operator.partition(".")[0].partition("::")
    return hasattr(getattr(torch.ops, namespace), name)
