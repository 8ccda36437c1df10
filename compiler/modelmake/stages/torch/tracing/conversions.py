"""Finds where a model turns a tensor into a Python value, which TorchScript's tracer then freezes.

While that tracer runs, a size is a tensor too. So `if x.shape[0] > 8` is found here, like `if x.max() > 8`.
"""

import os
import sys
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from traceback import walk_stack
from types import FrameType
from typing import Any
from unittest.mock import patch

import sympy
import torch
from torch.overrides import TorchFunctionMode

from modelmake.stages import torch_private
from modelmake.stages.torch.flat_module import FlatModule
from modelmake.stages.torch.messages import Line
from modelmake.stages.torch.threads import in_new_threads
from modelmake.stages.torch.tracing.assertions import only_validates
from modelmake.stages.torch.tracing.dependence import CONSTANT, Dependence, Dependences, tensors_of
from modelmake.stages.user_code import is_user_file

_TO_TRUTH = {"__bool__", "is_nonzero"}
_TO_PYTHON = {
    *("__int__", "__index__", "__float__", "__complex__", "item", "tolist", "numpy", "__array__"),
    *("__dlpack__", "__contains__", "equal", "allclose", "__format__", "__repr__", "__str__"),
    # The tracer takes this for a new constant.
    "data",
}
_OF_SIZES = {"nbytes", "stride", "storage_offset"}
_FROM_LISTS = {"tensor", "as_tensor", "asarray", "new_tensor"}
_TORCH = os.path.dirname(torch.__file__) + os.sep
# Torch's layers are written for the tracer, and convert sizes only to check their arguments.
_LAYERS = f"{_TORCH}nn{os.sep}"
# The exporter has a translation for the lengths of a packed sequence, which these convert.
_RECURRENT = (f"{_LAYERS}modules{os.sep}rnn.py", f"{_LAYERS}utils{os.sep}rnn.py")
_LONG_AXIS = 4096
_LARGEST_TENSOR = 1 << 30


class TooLarge(BaseException):
    """A run would make a tensor that may not fit in memory. The model must not catch this."""


@dataclass(frozen=True)
class Conversion:
    line: Line
    dependence: Dependence
    outcome: bool | None
    """The way that a branch went. None if a number or a list was taken."""
    only_validates: bool
    is_loop: bool = False
    """Whether the number is that of the tensors in a list, so that the graph works with no other."""


@dataclass
class Run:
    """What one traced call of a model did."""

    conversions: list[Conversion] = field(default_factory=list)
    sizes: dict[Any, int] = field(default_factory=dict)
    """The value of each size that it asked an inner tensor for. Another run has the same sympy symbols."""
    outputs: dict[str, list[int | None]] = field(default_factory=dict)
    """The outputs' shapes, with None for a size that may depend on values."""


def watched_call(flat: FlatModule, tensors: Sequence[torch.Tensor], shapes: Sequence[Sequence[Any]]) -> Run:
    """Call a model under the tracer. `shapes` are those of the inputs, as sympy expressions."""
    dependences, run = Dependences(), Run()
    for tensor in tensors:
        dependences.set(tensor, Dependence(on_values=True))

    def run_operator(overload: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        _refuse_huge_result(overload, args, kwargs)
        return dependences.run(overload, args, kwargs)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", torch.jit.TracerWarning)  # type: ignore[attr-defined]
        inputs = {id(tensor): shape for tensor, shape in zip(tensors, shapes, strict=True)}
        functions = _Functions(run, dependences, inputs, caught)
        with (
            functions,
            functions.watching_hashes(),
            in_new_threads(lambda: _OtherThread(functions)),
            torch_private.operator_hook(run_operator),
        ):
            outputs = flat.named_outputs(tensors)
        for name, tensor in outputs.items():
            is_known = not dependences.of(tensor).shape_on_values
            run.outputs[name] = [int(size) if is_known else None for size in tensor.shape]
    return run


class _Functions(TorchFunctionMode):
    def __init__(
        self,
        run: Run,
        dependences: Dependences,
        inputs: Mapping[int, Sequence[Any]],
        caught: list[warnings.WarningMessage],
    ) -> None:
        self._run, self._dependences, self._inputs, self._caught = run, dependences, inputs, caught
        self._calls: Counter[str] = Counter()
        self._indices: list[tuple[str, torch.Tensor, Conversion]] = []
        """The tensors whose `__index__` has been called since the last other function, with the places."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
        self._caught.clear()
        self._dependences.has_taken_value = False
        result = func(*args, **kwargs)
        # Only the tracer knows which arguments of an operator it can follow, and it warns of the others.
        is_frozen = any(
            w.filename == __file__ and "Converting a tensor" in str(w.message) for w in self._caught
        )
        frame = _caller()
        with torch_private.without_function_modes():
            operands = tensors_of((args, kwargs))
            if name != "__index__":
                self._forget_indices(frame, operands)
            if name in ("size", "shape", "numel", "nelement"):
                self._name_sizes(frame, name, args, kwargs, result)
            elif torch_private.is_shape_as_tensor(func):
                sizes = [self._size(frame, args[0], axis) for axis in range(args[0].dim())]
                self._dependences.set(result, Dependence.of_all(sizes))
            elif name in _TO_TRUTH or (name == "item" and isinstance(result, bool)):
                self._note(frame, self._dependences.of(args[0]), outcome=result)
            elif name in _TO_PYTHON:
                self._note_number(frame, name, operands)
            else:
                self._note_counts(frame, name, args, kwargs)
                if name in _FROM_LISTS:
                    self._note(frame, self._joined([a for a in (*args, *kwargs.values()) if _is_list(a)]))
                elif is_frozen:
                    self._note(frame, self._joined([t for t in operands if not t.dim()]))
                self._dependences.after_call(operands, args[0] if name == "__setitem__" else result)
        self._dependences.has_taken_value = False
        return result

    def watching_hashes(self) -> AbstractContextManager[object]:
        """Note each size that is looked up in a dict or a set. As a tensor, it equals no key there."""

        def identity(tensor: torch.Tensor) -> int:
            frame = sys._getframe(1)
            file = frame.f_code.co_filename
            if Line(file, 0).library not in (None, "torch") or is_user_file(file):
                with torch_private.without_function_modes():
                    if not tensor.dim() and (dependence := self._dependences.of(tensor)).sizes:
                        self._note(frame, dependence)
            return id(tensor)

        return patch.object(torch.Tensor, "__hash__", identity)

    def note_untraced(self, frame: FrameType, arguments: object) -> None:
        """Note a call whose result the tracer takes for a constant."""
        with torch_private.without_function_modes():
            self._note(frame, self._joined(arguments))

    def _joined(self, value: object) -> Dependence:
        return self._dependences.joined(tensors_of(value))

    def _note(
        self, frame: FrameType, dependence: Dependence, outcome: bool | None = None, is_loop: bool = False
    ) -> Conversion | None:
        code = frame.f_code
        harmless = _RECURRENT if dependence.on_values else _LAYERS
        if dependence == CONSTANT or code.co_filename.startswith(harmless):
            return None
        line = Line(code.co_filename, frame.f_lineno, code.co_qualname)
        conversion = Conversion(line, dependence, outcome, only_validates(frame), is_loop)
        self._run.conversions.append(conversion)
        return conversion

    def _note_number(self, frame: FrameType, name: str, operands: list[torch.Tensor]) -> None:
        dependence = self._dependences.of(operands[0]) if len(operands) == 1 else self._joined(operands)
        if (conversion := self._note(frame, dependence)) and name == "__index__":
            self._indices.append((_place(frame), operands[0], conversion))

    def _forget_indices(self, frame: FrameType, operands: list[torch.Tensor]) -> None:
        """Drop the calls of `__index__` with which torch checked arguments that the tracer then follows."""
        for place, tensor, conversion in self._indices:
            if place == _place(frame) and any(tensor is operand for operand in operands):
                self._run.conversions[:] = [c for c in self._run.conversions if c is not conversion]
        self._indices.clear()

    def _note_counts(self, frame: FrameType, name: str, args: Any, kwargs: Any) -> None:
        """Note the functions that give a Python number, or as many tensors as a size decides."""
        if name == "__len__":
            self._note(frame, self._size(frame, args[0], 0))
        elif name in _OF_SIZES:
            self._note(
                frame, Dependence.of_all([self._size(frame, args[0], a) for a in range(args[0].dim())])
            )
        elif name == "unbind":
            axis = kwargs.get("dim", args[1] if len(args) > 1 else 0)
            self._note(frame, self._size(frame, args[0], axis), is_loop=True)

    def _name_sizes(self, frame: FrameType, name: str, args: Any, kwargs: Any, result: Any) -> None:
        tensor = args[0]
        if isinstance(result, torch.Size):
            for axis, size in enumerate(result):
                if isinstance(size, torch.Tensor):
                    self._dependences.set(size, self._size(frame, tensor, axis))
        elif isinstance(result, torch.Tensor):
            axes = [kwargs.get("dim", args[-1])] if name == "size" else range(tensor.dim())
            factors = [self._size(frame, tensor, int(axis)) for axis in axes]
            if any(factor.on_values for factor in factors):
                self._dependences.set(result, factors[0])
            else:
                self._dependences.set(result, Dependence.of_size(sympy.Mul(*(f.formula for f in factors))))

    def _size(self, frame: FrameType, tensor: torch.Tensor, axis: int) -> Dependence:
        if self._dependences.of(tensor).shape_on_values:
            return Dependence(True, True)
        if id(tensor) in self._inputs and len(shape := self._inputs[id(tensor)]) == tensor.dim():
            return Dependence.of_size(shape[axis])
        self._calls[place := _place(frame)] += 1
        symbol = sympy.Symbol(f"{place}:{self._calls[place]}", integer=True, nonnegative=True)
        self._run.sizes[symbol] = int(tensor.size(axis))
        return Dependence.of_size(symbol)


class _OtherThread(TorchFunctionMode):
    """Notes all that another thread computes as frozen, since the tracer follows only its own."""

    def __init__(self, functions: _Functions) -> None:
        self._functions = functions

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._functions.note_untraced(_caller(), (args, kwargs))
        return func(*args, **kwargs or {})


def _caller() -> FrameType:
    """The frame that called a torch function, past those that only hand the call on."""
    frames = (frame for frame, _ in walk_stack(sys._getframe(2)))
    return next(f for f in frames if os.path.dirname(f.f_code.co_filename) + os.sep != _TORCH)


def _place(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}:{frame.f_lasti}"


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple)


def _refuse_huge_result(overload: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
    """Raise `TooLarge` where two long axes meet, as in attention. The operator is tried on shapes alone."""
    long = [tensor for tensor in tensors_of((args, kwargs)) if max(tensor.shape, default=0) > _LONG_AXIS]
    if len(long) < 2:
        return
    try:
        args, kwargs = torch_private.tree_map_only(torch.Tensor, lambda t: t.to("meta"), (args, kwargs))
        results = overload(*args, **kwargs)
    except (NotImplementedError, RuntimeError):  # It needs values.
        return
    if any(tensor.nbytes > _LARGEST_TENSOR for tensor in tensors_of(results)):
        raise TooLarge
