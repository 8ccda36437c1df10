"""Runs torch's ONNX exporter, works around its faults, and reads its errors."""

import importlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partialmethod
from inspect import signature
from traceback import walk_tb
from typing import Any

from modelmake.stages.torch_private.lookup import (
    EXPORTER,
    TRACING,
    UnsupportedLibrary,
    attribute,
    calling,
    find,
    imported_torch,
    is_early_torch,
    unsupported,
)

_EXPORTING = "exporting to ONNX"


# Functions of torch that branch on values. If they are renamed, an error only lacks its remedy.
CAUSAL_MASK_CHECK = "_detect_is_causal_mask"
DISTRIBUTION_CHECKS = {"Distribution.__init__", "Distribution._validate_sample"}


def preload_exporter() -> None:
    """Import the exporter, so that a fork server does it once for all its workers."""
    for module in (f"{EXPORTER}._core", "torch._dynamo", "torch.export._trace", "torch.export._patches"):
        with suppress(ImportError):
            importlib.import_module(module)


def export_to_onnx(module: Any, examples: tuple[Any, ...], **options: Any) -> Any:
    """Run the exporter behind `torch.onnx.export`, which itself would build a registry anew on each call."""
    export = find(f"{EXPORTER}._core", "export", _EXPORTING)
    opset = None
    if is_early_torch() and "optimize" not in signature(export).parameters:
        # These releases leave both steps to the public function.
        opset, _ = options.pop("opset_version"), options.pop("optimize")
    with calling(f"{EXPORTER}._core.export", _EXPORTING):
        signature(export).bind(module, examples, **options)
    with for_exporting():
        program = export(module, examples, **options)
    if opset:
        importlib.import_module("onnxscript.version_converter").convert_version(
            program.model, opset, fallback=True
        )
    return program


@contextmanager
def for_exporting() -> Iterator[None]:
    """A context that works around the exporter's faults, where the installed release has the means."""
    from unittest.mock import patch

    with ExitStack() as stack:
        # Torch applies these only to its first pass, so its second unrolls the steps and fixes their number.
        for layer in ("lstm", "gru"):
            with suppress(UnsupportedLibrary):
                name = f"register_{layer}_while_loop_decomposition"
                stack.enter_context(find("torch.export._patches", name, _EXPORTING)())
        # Torch goes through all composite operators again for each namespace: half of a small export's time.
        with suppress(UnsupportedLibrary):
            module, name = "torch._export.utils", "_materialize_cpp_cia_ops"
            stack.enter_context(patch(f"{module}.{name}", cache(find(module, name, _EXPORTING))))
        if is_early_torch():
            # It checks a program's inputs as it decomposes it, with code that fails on `*args`.
            program = imported_torch().export.ExportedProgram
            unguarded = partialmethod(program.module, check_guards=False)
            stack.enter_context(patch.object(program, "module", unguarded))
        yield


def was_traced_by_dynamo(program: object) -> bool:
    """Whether the exporter fell back to TorchDynamo, which hides the model's Python code from all hooks."""
    strategy = attribute(program, "_capture_strategy", TRACING)
    if strategy is None:
        raise unsupported("torch", "ONNXProgram._capture_strategy", TRACING, "does not set")
    return "NonStrict" not in str(strategy)


def is_missing_translation(error: BaseException) -> bool:
    """Whether the exporter raised `error` because it has no translation for an operator."""
    return type(error).__name__ == "DispatchError"


def node_being_translated(errors: Iterable[BaseException]) -> Any:
    """The FX node at which the exporter failed, or None. Only the errors' frames still hold it."""
    frames = (frame for error in errors for frame, _ in walk_tb(error.__traceback__))
    nodes = [frame.f_locals.get("node") for frame in frames if frame.f_code.co_name == "_translate_fx_graph"]
    return nodes[-1] if nodes else None
