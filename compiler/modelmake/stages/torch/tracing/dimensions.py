"""Keeps dynamic dimensions dynamic, and learns what the model's code assumes about their sizes."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from traceback import walk_stack
from typing import Any

import onnx_ir as ir
import sympy
import torch

from modelmake.core.base.errors import StageError, suggest
from modelmake.stage_args.dimensions import coefficients, size_of, solving_order
from modelmake.stages import torch_private
from modelmake.stages.onnx.parts import PARTS
from modelmake.stages.torch.library_remedies import fixed_size_remedy
from modelmake.stages.torch.messages import Line, at, model_line, running_line
from modelmake.stages.torch.signature import Signature
from modelmake.stages.torch.tracing.guards import Guard
from modelmake.stages.torch.tracing.names import SymbolNames


class TracedSizes:
    """The example sizes of one trace, and the guards that the model put on them."""

    def __init__(self, signature: Signature, examples: Mapping[str, int]) -> None:
        self.signature = signature
        self.examples = examples
        self.guards: list[Guard] = []

    def dynamic_shapes(self) -> Any:
        """The `dynamic_shapes` argument for torch's exporter.

        `Dim.AUTO` lets the model fix a dimension, so that modelmake can report that more clearly than torch
        would.
        """
        axes = [
            {axis: self._hint(dim) for axis, dim in enumerate(spec.dims) if isinstance(dim, str)}
            for spec in self.signature.inputs
        ]
        return (tuple(axes),) if self.signature.dimensions else None

    def _hint(self, dim: str) -> Any:
        dimensions = self.signature.dimensions
        if dim in dimensions:
            return torch.export.Dim.AUTO(min=dimensions[dim].low, max=dimensions[dim].high)
        highs = {name: dimensions[name].high for name in self.signature.names_in(dim)}
        return torch.export.Dim.AUTO(max=size_of(dim, highs) if all(highs.values()) else None)

    def watch(self, tensors: Sequence[torch.Tensor]) -> None:
        """Start to record guards. Call it with the traced inputs, before the model runs."""
        symbols = self.symbols()
        names: dict[Any, Any] = {}
        parts: dict[str, list[tuple[str, Any]]] = {}
        for spec, tensor in zip(self.signature.inputs, tensors, strict=True):
            part = spec.name.partition("/")[0] if PARTS in self.signature.metadata else ""
            for dim, size in zip(spec.dims, tensor.shape, strict=True):
                if isinstance(dim, str) and isinstance(size, torch.SymInt):
                    names[torch_private.symbol_of(size)] = size_of(dim, symbols)
                    parts.setdefault(part, []).append((dim, size))
        if not parts:
            return
        # Each part on its own, so that none comes to read a size from another's input.
        for axes in parts.values():
            self._relate(axes)
        _, traced = next(iter(parts.values()))[0]
        multiples = {symbol for symbol, size in names.items() if size.has(sympy.Mul)}

        def decide(condition: Any) -> Any:
            # Torch has no symbol for the h of "32*h", and so cannot tell that halving it leaves no rest.
            if multiples.isdisjoint(condition.free_symbols):
                return None
            named = condition.xreplace(names)
            return named if named is sympy.true or named is sympy.false else None

        if multiples:
            torch_private.decide_conditions(traced, decide)

        def note(condition: Any) -> None:
            if (
                condition.free_symbols
                and condition.free_symbols <= names.keys()
                and not torch_private.is_choosing_kernel()
            ):
                named = condition.xreplace(names)
                if named.free_symbols:
                    self.guards.append(Guard(named, running_line(), _is_branching()))

        torch_private.watch_guards(traced, note)

    def _relate(self, axes: Sequence[tuple[str, Any]]) -> None:
        """Tell torch how the traced sizes of these axes follow from each other."""
        first = dict(reversed(axes))
        sizes = {dim: size for dim, size in first.items() if dim in self.signature.dimensions}
        solved = dict(solving_order([dim for dim in first if dim not in sizes], sizes))
        for name, formula in solved.items():
            factor, offset = coefficients(formula, name, sizes)
            sizes[name] = (first[formula] - offset) // factor
        for dim, size in axes:
            torch_private.assume(size == first[dim])
        for dim, size in first.items():
            if dim not in solved.values() and sizes.keys() >= set(self.signature.names_in(dim)):
                torch_private.assume(size == size_of(dim, sizes))

    def symbols(self) -> dict[str, Any]:
        """The sympy symbol of each dynamic dimension."""
        return {
            name: sympy.Symbol(name, integer=True, **{"nonnegative" if d.low == 0 else "positive": True})
            for name, d in self.signature.dimensions.items()
        }

    def forget(self) -> None:
        self.guards.clear()

    def fixed(self, shapes: Iterable[Iterable[Any]]) -> dict[str, int]:
        """The dynamic dimensions that came out as constants, given the traced inputs' shapes."""
        constants = [dim for dim, size in self._traced(shapes) if isinstance(size, int)]
        fixed = {name: self.examples[name] for dim in constants for name in self.signature.names_in(dim)}
        # Torch keeps an input symbolic when it turns an equation into an assertion, and then drops that.
        for guard in self.guards:
            if isinstance(guard.condition, sympy.Eq) and len(guard.names) == 1:
                (name,) = guard.names
                example = self.examples[name]
                others = [size for size in (*range(1, example + 65), 2 * example) if size != example]
                if not any(self._holds(guard, name, size) for size in others):
                    fixed[name] = example
        return fixed

    def fixed_error(self, name: str, size: int, line: Line | None = None) -> StageError:
        related = {name}
        for guard in reversed(self.guards):
            if isinstance(guard.condition, sympy.Eq) and related & guard.names:
                related |= guard.names
        equations = [g for g in self.guards if isinstance(g.condition, sympy.Eq)]
        direct = [g for g in equations if len(g.names) == 1 and g.names <= related]
        causes = direct or [g for g in reversed(self.guards) if name in g.names]
        line = line or next((g.line for g in causes if g.line), None)
        return StageError(
            f'the dimension "{name}" is declared dynamic, but the model fixes it at {size}.'
            f"{at(line)}\n{fixed_size_remedy(line)}"
        )

    def line_about(self, dim: str) -> Line | None:
        """A line of the model that assumes what does not hold at the dimension's highest size."""
        names, dimensions = self.signature.names_in(dim), self.signature.dimensions
        highest = {**self.examples, **{name: dimensions[name].high or self.examples[name] for name in names}}
        return next((g.line for g in self.guards if g.line and not g.holds(highest)), None)

    def constrained(self) -> set[str]:
        """The dimensions that must be a multiple of something, or equal to something."""
        equations = (g for g in self.guards if isinstance(g.condition, sympy.Eq))
        return {name for guard in equations for name in guard.names}

    def name(self, model: ir.Model) -> None:
        """Replace torch's symbols with the declared names, throughout."""
        names = SymbolNames(self._traced(value.shape or () for value in model.graph.inputs), self.symbols())
        nodes = ir.traversal.RecursiveGraphIterator(model.graph)
        inner = [value for graph in model.graphs() for value in graph.inputs]
        for value in [*inner, *(output for node in nodes for output in node.outputs)]:
            if value.shape is not None:
                value.shape = ir.Shape([names.renamed(size) for size in value.shape])
        for spec, value in zip(self.signature.inputs, model.graph.inputs, strict=False):
            value.shape = ir.Shape(spec.dims)
        self._name_output_axes(model)

    def _name_output_axes(self, model: ir.Model) -> None:
        outputs = {str(value.name): value for value in model.graph.outputs}
        for name, axes in self.signature.output_axes.items():
            if name not in outputs and any(isinstance(size, str) for size in axes.values()):
                known = [*(spec.name for spec in self.signature.inputs), *outputs]
                raise StageError(
                    f'dynamic_axes has "{name}", which is no input or output.{suggest(name, known)}\n'
                    f"They are: {', '.join(known)}."
                )
            shape = outputs[name].shape if name in outputs else None
            if shape is not None:
                wanted = {axis + len(shape) if axis < 0 else axis: size for axis, size in axes.items()}
                kept = [isinstance(size, int) or size.value in self.signature.dimensions for size in shape]
                outputs[name].shape = ir.Shape(
                    [s if kept[a] else wanted.get(a, s) for a, s in enumerate(shape)]
                )

    def _holds(self, guard: Guard, name: str, size: int) -> bool:
        """Whether a guard holds at one size of a dimension, with the others at their examples."""
        return guard.holds({**self.examples, name: size})

    def _traced(self, shapes: Iterable[Iterable[Any]]) -> Iterator[tuple[str, Any]]:
        for spec, shape in zip(self.signature.inputs, shapes, strict=False):
            for dim, size in zip(spec.dims, shape, strict=False):
                if isinstance(dim, str):
                    yield dim, size


def _is_branching() -> bool:
    """Whether the model's own code is asking if a condition on sizes is true."""
    # No frame is kept. It would hold on to the tensor being made, and torch would then trace only a copy.
    codes = [frame.f_code for frame, _ in walk_stack(sys._getframe())]
    return any(
        inner.co_name == "__bool__" and model_line([Line(outer.co_filename, 0)]) is not None
        for inner, outer in pairwise(codes)
    )
