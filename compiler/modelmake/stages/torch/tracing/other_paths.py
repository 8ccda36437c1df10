"""Finds the sizes at which a model takes another path than the one that was traced.

A trace sees only the conditions on its own path: of `b > 8 and n > 512`, at a batch of 2, only the first.
So the model is traced again beyond each of its own branches, to see the conditions that lie there.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from traceback import walk_tb

import torch

from modelmake.stages import torch_private
from modelmake.stages.onnx.slots import Dimension
from modelmake.stages.torch.flat_module import FlatModule
from modelmake.stages.torch.messages import Line, model_line
from modelmake.stages.torch.tensors import registered_tensors
from modelmake.stages.torch.tracing.dimensions import TracedSizes
from modelmake.stages.torch.tracing.guards import Point, breaking_point
from modelmake.stages.torch.weight_reads import WeightReads
from modelmake.stages.torch.weight_tracker import WeightTracker

_MOST_TRACES = 8
_MOST_ELEMENTS = 1 << 26


def trace_program(
    flat: FlatModule, sizes: TracedSizes, tracker: WeightTracker | None = None
) -> tuple[torch.export.ExportedProgram, list[str]]:
    """Trace at the examples of `sizes`, and record the guards in it. Return the outputs' names too."""
    names, real = list[str](), registered_tensors(flat)

    def watched(tensors: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        sizes.watch(tensors)
        # An input that the model writes to would become one more output.
        inputs = [tensor.clone() for tensor in tensors]
        weights = [(fake, real[name]) for name, fake in registered_tensors(flat).items()]
        with WeightReads(tracker, weights, {}) if tracker else nullcontext():
            outputs = flat.named_outputs(inputs)
        names[:] = outputs
        return tuple(outputs.values())

    examples = flat.signature.examples(sizes.examples)
    with torch.no_grad():
        program = torch.export.export(
            _Watched(flat, watched), examples, dynamic_shapes=sizes.dynamic_shapes()
        )
    return program, names


class _Watched(torch.nn.Module):
    """A module that calls `watched`. That is a closure, since the exporter undoes changes to attributes."""

    def __init__(self, flat: FlatModule, watched: Callable[..., tuple[torch.Tensor, ...]]) -> None:
        super().__init__()
        self.flat, self._watched = flat, watched

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self._watched(tensors)


def with_edges(
    dimensions: dict[str, Dimension], flat: FlatModule, traced: TracedSizes
) -> dict[str, Dimension]:
    """Add to `dimensions` the sizes at which a guard fails, on the traced path or on one beyond it."""
    return with_points(dimensions, traced, other_paths(flat, traced, _refuses))


def with_points(
    dimensions: dict[str, Dimension], traced: TracedSizes, points: Sequence[Point]
) -> dict[str, Dimension]:
    return {
        name: replace(dimension, edges=tuple(point[name] for point in points))
        if name in traced.examples
        else dimension
        for name, dimension in dimensions.items()
    }


def other_paths(
    flat: FlatModule, traced: TracedSizes, refuses: Callable[[FlatModule, TracedSizes], bool]
) -> list[Point]:
    """The sizes at which a guard fails. `refuses` traces at other sizes, and records the guards there."""
    points: list[Point] = []
    paths = [traced]
    tried: set[frozenset[object]] = set()
    for path in paths:
        branches = list({guard.condition: guard for guard in path.guards if guard.is_branch}.values())
        conditions = [guard.condition for guard in branches]
        tried.update(frozenset(conditions[: end + 1]) for end in range(len(conditions)))
        for index, guard in enumerate(branches):
            if (wanted := frozenset([*conditions[:index], ~guard.condition])) in tried:
                continue
            tried.add(wanted)
            point = breaking_point(guard, path.examples, branches[:index], flat.signature.dimensions)
            if point is None or point in (*points, traced.examples):
                continue
            if len(paths) <= _MOST_TRACES and _can_trace(flat, point):
                paths.append(TracedSizes(flat.signature, point))
                if refuses(flat, paths[-1]):
                    continue
            points.append(point)
    for guard in {guard.condition: guard for guard in traced.guards if not guard.is_branch}.values():
        point = breaking_point(guard, traced.examples, (), flat.signature.dimensions)
        if point is not None and point not in points:
            points.append(point)
    return points


def _can_trace(flat: FlatModule, point: Point) -> bool:
    """Whether the example inputs, which are real tensors, are small enough at these sizes."""
    return sum(map(math.prod, flat.signature.shapes(point))) <= _MOST_ELEMENTS


def _refuses(flat: FlatModule, sizes: TracedSizes) -> bool:
    """Trace at `sizes`, and tell whether the model's own `raise` or `assert` refuses them."""
    try:
        with torch_private.small_sizes_kept_dynamic():
            trace_program(flat, sizes)
    except torch_private.UnsupportedLibrary:
        raise
    except Exception as error:  # The model is any code.
        print(f"At {dict(sizes.examples)}, the model cannot be traced: {type(error).__name__}: {error}")
        frame, number = list(walk_tb(error.__traceback__))[-1]
        line = model_line([Line(frame.f_code.co_filename, number)])
        return line is not None and str(line).partition(": ")[2].startswith(("raise ", "assert "))
    return False
