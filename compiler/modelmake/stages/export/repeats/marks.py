"""Marks, in a trace, where each original layer begins and ends, and where each repeat of it belongs."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch

from modelmake.stages.export.repeats.survey import Repeat, hidden_states

DOMAIN = "modelmake"
BEGIN, END, REPEAT = "Begin", "End", "Repeat"
"""The marks' operators. Each has the attribute `layer`, and gives a tensor like the one that it takes."""


@contextmanager
def marking(flat: torch.nn.Module, repeats: Mapping[str, Repeat]) -> Iterator[None]:
    """Have the layers of `flat` leave marks in the block. Its results are then of no use."""
    results: dict[str, Any] = {}

    def begin(name: str, module: torch.nn.Module, args: Any, kwargs: Any) -> Any:
        marked = _mark(BEGIN, name, hidden := hidden_states(args, kwargs))
        others = {key: marked if value is hidden else value for key, value in kwargs.items()}
        return tuple(marked if value is hidden else value for value in args), others

    def end(name: str, module: torch.nn.Module, args: Any, result: Any) -> Any:
        results[name] = result
        return _with_first(result, _mark(END, name, result if torch.is_tensor(result) else result[0]))

    def repeat(name: str, /, *args: Any, **kwargs: Any) -> Any:
        return _with_first(results[repeats[name].original], _mark(REPEAT, name, hidden_states(args, kwargs)))

    with ExitStack() as stack:
        for name in {entry.original for entry in repeats.values()}:
            layer = flat.get_submodule(name)
            stack.enter_context(layer.register_forward_pre_hook(partial(begin, name), with_kwargs=True))
            stack.enter_context(layer.register_forward_hook(partial(end, name)))
        for name in repeats:
            stack.enter_context(patch.object(flat.get_submodule(name), "forward", partial(repeat, name)))
        yield


def _mark(operator: str, layer: str, tensor: torch.Tensor) -> torch.Tensor:
    return torch.onnx.ops.symbolic(
        f"{DOMAIN}::{operator}", [tensor], {"layer": layer}, dtype=tensor.dtype, shape=tensor.shape, version=1
    )


def _with_first(result: Any, first: torch.Tensor) -> Any:
    return first if torch.is_tensor(result) else type(result)([first, *result[1:]])
