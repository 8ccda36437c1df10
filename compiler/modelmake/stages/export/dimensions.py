"""Keeps dynamic dimensions dynamic, and learns what the model's code assumes about their sizes."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from traceback import walk_stack
from typing import Any

import onnx_ir as ir
import sympy
import torch

from modelmake.core.errors import StageError, suggest
from modelmake.stages.export.signature import Signature
from modelmake.stages.export.wording import Line, at, running_line

_SYMBOL = re.compile(r"\bs\d+\b")
_FURTHEST_EDGE = 8200


@dataclass(frozen=True)
class Assumption:
    """A condition on sizes that held at the example, and that the trace relies on."""

    condition: Any
    line: Line | None


class Sizes:
    def __init__(self, signature: Signature, examples: Mapping[str, int]) -> None:
        self.signature = signature
        self.examples = examples
        self._assumptions: list[Assumption] = []

    def dynamic_shapes(self) -> Any:
        """`AUTO` lets the model fix a dimension, so that the fault can be told better than torch tells it."""
        dimensions = self.signature.dimensions
        hints = {name: torch.export.Dim.AUTO(min=d.low, max=d.high) for name, d in dimensions.items()}
        axes = [
            {a: hints[d] for a, d in enumerate(s.dims) if isinstance(d, str)} for s in self.signature.inputs
        ]
        return (tuple(axes),) if dimensions else None

    def watch(self, tensors: Sequence[torch.Tensor]) -> None:
        """Call it with the traced inputs, before the model."""
        first: dict[str, torch.SymInt] = {}
        names: dict[Any, Any] = {}
        for spec, tensor in zip(self.signature.inputs, tensors, strict=True):
            for dim, size in zip(spec.dims, tensor.shape, strict=True):
                if isinstance(dim, str) and isinstance(size, torch.SymInt):
                    names[size.node._expr] = sympy.Symbol(dim, integer=True, positive=True)
                    torch._check(size == first.setdefault(dim, size))
        if not first:
            return
        environment = next(iter(first.values())).node.shape_env
        log = environment._log_guard

        def note(prefix: str, condition: Any, *args: Any, **kwargs: Any) -> None:
            if (
                condition.free_symbols
                and condition.free_symbols <= names.keys()
                and not _is_choosing_kernel()
            ):
                self._assumptions.append(Assumption(condition.xreplace(names), running_line()))
            log(prefix, condition, *args, **kwargs)

        environment._log_guard = note

    def forget(self) -> None:
        self._assumptions.clear()

    def fixed(self, shapes: Iterable[Iterable[Any]]) -> dict[str, int]:
        """The dynamic dimensions that came out as constants, given the traced inputs' shapes."""
        fixed = {dim: size for dim, size in self._traced(shapes) if isinstance(size, int)}
        # Torch keeps an input symbolic when it turns an equation into an assertion, and then drops that.
        for assumption in self._assumptions:
            if isinstance(assumption.condition, sympy.Eq) and len(_names(assumption)) == 1:
                (name,) = _names(assumption)
                example = self.examples[name]
                others = [size for size in (*range(1, example + 65), 2 * example) if size != example]
                if not any(self._holds(assumption, name, size) for size in others):
                    fixed[name] = example
        return fixed

    def fixed_error(self, name: str, size: int) -> StageError:
        related = {name}
        for assumption in reversed(self._assumptions):
            if isinstance(assumption.condition, sympy.Eq) and related & _names(assumption):
                related |= _names(assumption)
        equations = [a for a in self._assumptions if isinstance(a.condition, sympy.Eq)]
        direct = [a for a in equations if len(_names(a)) == 1 and _names(a) <= related]
        causes = direct or [a for a in reversed(self._assumptions) if name in _names(a)]
        return StageError(
            f'the dimension "{name}" is declared dynamic, but the model fixes it at {size}.'
            f"{at(next((a.line for a in causes if a.line), None))}\n"
            "Keep sizes symbolic there: use x.shape[0] for len(x) or int(...), and do not loop over them. "
            "Or declare the dimension with a number."
        )

    def line_about(self, name: str) -> Line | None:
        """A line of the model that assumes what does not hold at the dimension's highest size."""
        high = self.signature.dimensions[name].high or self.examples[name]
        return next((a.line for a in self._assumptions if a.line and not self._holds(a, name, high)), None)

    def constrained(self) -> set[str]:
        """The dimensions that must be a multiple of something, or equal to something."""
        equations = (a for a in self._assumptions if isinstance(a.condition, sympy.Eq))
        return {name for assumption in equations for name in _names(assumption)}

    def edges(self, name: str) -> tuple[int, ...]:
        """Sizes at which an assumption stops holding. If a branch was frozen, the export is wrong there."""
        example, facts = self.examples[name], self.signature.dimensions[name]
        low, high = facts.low or 1, min(facts.high or _FURTHEST_EDGE, _FURTHEST_EDGE)
        edges = set()
        for assumption in {a.condition: a for a in self._assumptions if name in _names(a)}.values():
            written = {abs(int(number)) for number in assumption.condition.atoms(sympy.Integer)}
            near = {*range(example - 32, example + 33), *(n + step for n in written for step in (-1, 0, 1))}
            sizes = [n for n in near | {example << k for k in range(12)} if low <= n <= high]
            sizes.sort(key=lambda size: (abs(size - example), -size))
            edges.add(next((size for size in sizes if not self._holds(assumption, name, size)), example))
        return tuple(sorted(edges - {example}))

    def name(self, model: ir.Model) -> None:
        """Replace torch's symbols with the declared names, throughout."""
        names: dict[str, str] = {}
        for dim, size in self._traced(value.shape or () for value in model.graph.inputs):
            names.setdefault(str(size), dim)

        def renamed(size: int | ir.SymbolicDim) -> int | str | None:
            if isinstance(size, int) or size.value is None:
                return size if isinstance(size, int) else None
            return names.get(size.value) or _SYMBOL.sub(lambda m: names.get(m[0], m[0]), size.value)

        nodes = ir.traversal.RecursiveGraphIterator(model.graph)
        inner = [value for graph in model.graphs() for value in graph.inputs]
        for value in [*inner, *(output for node in nodes for output in node.outputs)]:
            if value.shape is not None:
                value.shape = ir.Shape([renamed(size) for size in value.shape])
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

    def _holds(self, assumption: Assumption, name: str, size: int) -> bool:
        """With the other dimensions at their examples."""
        sizes = {**self.examples, name: size}
        condition = assumption.condition
        try:
            return bool(condition.xreplace({s: sympy.Integer(sizes[s.name]) for s in condition.free_symbols}))
        except (ZeroDivisionError, AssertionError, TypeError):
            return False

    def _traced(self, shapes: Iterable[Iterable[Any]]) -> Iterator[tuple[str, Any]]:
        for spec, shape in zip(self.signature.inputs, shapes, strict=False):
            for dim, size in zip(spec.dims, shape, strict=False):
                if isinstance(dim, str):
                    yield dim, size


def _is_choosing_kernel() -> bool:
    """A convolution compares sizes to pick a kernel, which changes no result."""
    codes = (frame.f_code for frame, _ in walk_stack(None))
    return any(code.co_name == "conv" and code.co_filename.endswith("fake_impls.py") for code in codes)


def _names(assumption: Assumption) -> set[str]:
    return {symbol.name for symbol in assumption.condition.free_symbols}
