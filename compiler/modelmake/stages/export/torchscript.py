"""Exports with torch's older exporter, which keeps TorchScript's loops and branches, and traces all else."""

import copy
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn

import numpy as np
import onnx
import onnx_ir as ir
import sympy
import torch
from onnx_ir.passes.common import InlinePass, LiftConstantsToInitializersPass
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from modelmake.core.base.errors import DamageError, ModelmakeError, StageError
from modelmake.stage_args.dimensions import size_of
from modelmake.stages.export.capture import Watched
from modelmake.stages.export.packed_sequences import WithLastSteps, exact_unpacking
from modelmake.stages.export.size_arithmetic import round_sizes_exactly
from modelmake.stages.torch import failures
from modelmake.stages.torch.flat_module import WRAPPER, FlatModule
from modelmake.stages.torch.load import ScriptedFunction
from modelmake.stages.torch.messages import at, failing_line
from modelmake.stages.torch.prepare import accepted_sizes
from modelmake.stages.torch.tracing.conversions import Run, watched_call
from modelmake.stages.torch.tracing.dimensions import TracedSizes
from modelmake.stages.torch.tracing.frozen import Doubt, FrozenValues
from modelmake.stages.torch.tracing.guards import Point
from modelmake.stages.torch.tracing.other_paths import other_paths
from modelmake.stages.torch_private import jit_function

NEWEST_OPSET = 20
_SLOT_FROM = 256
"""The number of elements from which a constant becomes a weight."""
_SCOPE = f"/{WRAPPER.removesuffix('.')}/"


@dataclass(frozen=True)
class Export:
    model: ir.Model
    sizes: TracedSizes
    output_shapes: dict[str, list[int | str | None] | None]
    """The outputs' names, each with the shape that runs at several sizes have shown, if there were any."""
    edges: Sequence[Point] = ()
    """The sizes at which a frozen branch would go the other way."""
    doubts: Sequence[str] = ()

    def declare_outputs(self) -> None:
        """Fill in the sizes that inference has left open. Call it last, so that no rewrite trusts them."""
        for value, seen in zip(self.model.graph.outputs, self.output_shapes.values(), strict=True):
            if seen is not None:
                inferred = value.shape if value.shape is not None and len(value.shape) == len(seen) else seen
                pairs = zip(inferred, seen, strict=True)
                value.shape = ir.Shape([size if isinstance(size, int) else other for size, other in pairs])


def is_scripted(module: torch.nn.Module) -> bool:
    return any(isinstance(part, torch.jit.ScriptModule | ScriptedFunction) for part in module.modules())


def export(flat: FlatModule, opset: int, folder: Path, refusal: StageError | None = None) -> Export:
    """Export a model, and find what the trace has frozen.

    `refusal` is the error of the other exporter, if this one stands in for it. The user has then not asked
    for a trace that freezes values, so one in their own code is an error.
    """
    return _export(flat, min(opset, NEWEST_OPSET), folder / "scripted.onnx", refusal)


@contextmanager
def standing_in(refusal: StageError) -> Iterator[None]:
    """A context in which this exporter is tried for the other. Any error then starts with `refusal`."""
    try:
        yield
    except (DamageError, OSError, MemoryError):
        raise
    except Exception as error:  # Its graphs are of a kind that the steps after it may not expect.
        if str(error) == str(refusal):
            raise refusal from refusal.__cause__
        traceback.print_exception(error)
        # The remedy, in the last line, is left to the first error.
        cause = str(error).rsplit("\n", 1)[0] if isinstance(error, StageError) else failures.summary(error)
        raise StageError(f"{refusal}\nTorchScript's exporter fails too: {cause}") from refusal.__cause__


def _export(flat: FlatModule, opset: int, path: Path, refusal: StageError | None) -> Export:
    signature = flat.signature
    sizes = TracedSizes(signature, accepted_sizes(flat))
    if isinstance(flat.model, torch.jit.ScriptModule | ScriptedFunction):
        names = flat.named_outputs(signature.examples(sizes.examples))
        return Export(_converted(flat, sizes, opset, path), sizes, dict.fromkeys(names))

    frozen = FrozenValues(flat, partial(_watch, flat, opset, path))
    try:
        frozen.examine(sizes)
    except ModelmakeError:
        raise
    except Exception as error:  # The model is any code.
        raise _failure(flat, error) from error
    if refusal:
        _refuse_own_values(frozen.doubts, refusal)
    fixed = frozen.fixed(sizes.examples)
    constrained = {*fixed, *sizes.constrained()}.union(*(doubt.dimensions for doubt in frozen.doubts))
    if refuted := signature.guesses() & constrained:
        for name in refuted:
            signature.fix(name, sizes.examples[name])
        return _export(flat, opset, path, refusal)
    if not is_scripted(flat):
        _refuse_fixed(fixed, frozen.doubts, sizes, refusal)

    shapes = frozen.output_shapes(sizes.examples)
    model = _converted(WithLastSteps(_copy(flat)), sizes, opset, path)
    del model.graph.outputs[len(shapes) :]
    round_sizes_exactly(model)
    edges = other_paths(flat, sizes, frozen.refuses)
    doubts = [str(doubt) for doubt in frozen.doubts if not doubt.conversion.only_validates]
    doubts += [
        f"{spelled} is too costly to trace; narrow `ranges` to the sizes that you need"
        for spelled in frozen.too_costly
    ]
    # The exporter declares the example's sizes wherever it cannot infer any.
    for value in model.graph.outputs:
        if value.producer() and value.shape is not None:
            value.shape = ir.Shape([None] * len(value.shape))
    return Export(model, sizes, {**shapes}, edges, list(dict.fromkeys(doubts)))


def _refuse_own_values(doubts: Sequence[Doubt], refusal: StageError) -> None:
    own = [doubt.conversion for doubt in doubts if doubt.kind == "value" and doubt.is_own]
    cause = refusal.__cause__
    while cause and not isinstance(cause, GuardOnDataDependentSymNode):
        cause = cause.__cause__
    if own and cause:
        raise refusal
    for conversion in own:
        if not conversion.only_validates:
            raise StageError(
                f"it would freeze what this line takes from a tensor.{at(conversion.line)}\n"
                "Compute with it as a tensor."
            )


def _refuse_fixed(
    fixed: Sequence[str], doubts: Sequence[Doubt], sizes: TracedSizes, refusal: StageError | None
) -> None:
    """Raise an error for a dynamic dimension that has no other size, or that the graph would hold on to."""
    lines = dict.fromkeys(fixed) | {
        min(doubt.dimensions): doubt.conversion.line
        for doubt in reversed(doubts)
        if doubt.kind == "number" and (doubt.conversion.is_loop or (refusal and doubt.is_own))
    }
    if lines:
        name, line = next(iter(lines.items()))
        raise sizes.fixed_error(name, sizes.examples[name], line)


class _Stop(BaseException):
    """Ends an export once the model has run."""


def _watch(flat: FlatModule, opset: int, path: Path, sizes: TracedSizes) -> Run:
    """Run a copy of the model inside the exporter, since its code may ask whether it is being exported."""
    flat, runs, symbols = _copy(flat), [], sizes.symbols()
    shapes = [[sympy.sympify(size_of(dim, symbols)) for dim in spec.dims] for spec in flat.signature.inputs]

    def run_and_stop(tensors: Sequence[torch.Tensor]) -> NoReturn:
        runs.append(watched_call(flat, tensors, shapes))
        raise _Stop

    with suppress(_Stop):
        _run_exporter(Watched(flat, run_and_stop), sizes, opset, path)
    return runs[0]


def _copy(flat: FlatModule) -> FlatModule:
    """The model to trace: a copy where one can be made, since the next trace would freeze what it keeps."""
    with suppress(Exception):
        flat = copy.deepcopy(flat)
    for layer in flat.modules():
        # The fused operator has no translation. With its observer off, it does what its base class does.
        is_fused = type(layer).__name__ == "FusedMovingAvgObsFakeQuantize"
        if is_fused and not layer.get_buffer("observer_enabled"):
            layer.forward = super(type(layer), layer).forward  # type: ignore[misc]
    return flat


def _run_exporter(flat: FlatModule, sizes: TracedSizes, opset: int, path: Path) -> None:
    inputs, examples = flat.signature.inputs, flat.signature.examples(sizes.examples)
    generator = torch.Generator().manual_seed(0)
    # On a constant image, a model may take the path for one that has nothing in it.
    examples = tuple(
        x.uniform_(0.02, 0.98, generator=generator) if x.is_floating_point() else x for x in examples
    )
    with torch.no_grad(), exact_unpacking(opset):
        torch.onnx.export(
            # The exporter's own tracer refuses a scripted module inside a plain one.
            jit_function("trace")(flat, examples, check_trace=False) if is_scripted(flat) else flat,
            examples,
            str(path),
            dynamo=False,
            opset_version=opset,
            do_constant_folding=False,
            # Otherwise it merges the weights that are equal.
            keep_initializers_as_inputs=True,
            training=torch.onnx.TrainingMode.PRESERVE,
            input_names=[spec.name for spec in inputs],
            dynamic_axes={s.name: {a: d for a, d in enumerate(s.dims) if isinstance(d, str)} for s in inputs},
        )


def _converted(flat: FlatModule, sizes: TracedSizes, opset: int, path: Path) -> ir.Model:
    try:
        _run_exporter(flat, sizes, opset, path)
    except ModelmakeError:
        raise
    except Exception as error:  # The exporter fails with assertions and type errors too.
        raise _failure(flat, error) from error
    model = ir.from_proto(onnx.load(path))
    # The exporter drops the inputs that nothing uses.
    present = {value.name: value for value in model.graph.inputs}
    model.graph.inputs.clear()
    for spec in flat.signature.inputs:
        dtype = ir.DataType.from_numpy(np.dtype(spec.dtype))
        model.graph.inputs.append(present.get(spec.name) or ir.val(spec.name, dtype, spec.dims))
    InlinePass()(model)
    _forget_sizes_in_loops(model)
    LiftConstantsToInitializersPass(size_limit=_SLOT_FROM)(model)
    for node in ir.traversal.RecursiveGraphIterator(model.graph):
        if node.name and node.name.startswith(_SCOPE):
            node.name = f"/{node.name.removeprefix(_SCOPE)}"
    return model


def _forget_sizes_in_loops(model: ir.Model) -> None:
    """Clear the sizes in loops. The exporter declares the first step's, though a tensor may grow."""
    for loop in ir.traversal.RecursiveGraphIterator(model.graph):
        if loop.op_type == "Loop":
            body = loop.attributes["body"].as_graph()
            inner = (value for node in ir.traversal.RecursiveGraphIterator(body) for value in node.outputs)
            for value in (*body.inputs, *inner, *loop.outputs):
                if value.shape is not None:
                    value.shape = ir.Shape([None] * len(value.shape))


def _failure(flat: FlatModule, error: Exception) -> StageError:
    if is_scripted(flat):
        return StageError(
            f"the TorchScript model cannot be exported: {failures.summary(error)}\n"
            'Export the Python module that it was made from, with model="file.py:Name".'
        )
    return StageError(
        f"the model cannot be traced and converted: {failures.summary(error)}{at(failing_line(error))}\n"
        'Leave out exporter="torchscript". `compile log` has the whole trace.'
    )
