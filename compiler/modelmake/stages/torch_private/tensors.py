"""Fake tensors, storages, and hooks on the functions that run on tensors."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from modelmake.stages.torch_private.containers import tree_leaves
from modelmake.stages.torch_private.lookup import (
    RELINKING,
    TRACING,
    WEIGHT_VALUES,
    calling,
    find,
    imported_torch,
    unsupported,
)


def without_function_modes() -> AbstractContextManager[None]:
    """A context in which no `__torch_function__` is called."""
    context: AbstractContextManager[None] = find("torch._C", "DisableTorchFunction", TRACING)()
    return context


def is_fake(tensor: object) -> bool:
    return bool(find("torch._subclasses.fake_tensor", "is_fake", RELINKING)(tensor))


def fake_tensors() -> AbstractContextManager[Any]:
    """A context in which each new tensor has a shape and no values. It can be entered again."""
    mode = find("torch._subclasses.fake_tensor", "FakeTensorMode", "exporting a model with a cache")
    context: AbstractContextManager[Any] = mode(allow_non_fake_inputs=True)
    return context


def has_storage(tensor: object) -> bool:
    return bool(find("torch._C", "_has_storage", "finding weights that nothing loads")(tensor))


def runs_own_operators(tensor: object) -> bool:
    """Whether a tensor is of a subclass that handles operators itself, out of sight of `operator_hook`."""
    return type(tensor).__torch_dispatch__ is not imported_torch().Tensor.__torch_dispatch__  # type: ignore[attr-defined]


def write_count(tensor: object) -> int | None:
    """How often a tensor was changed in place. `real_tensors` refuses to go on if torch does not count."""
    return getattr(tensor, "_version", None)


@contextmanager
def real_tensors() -> Iterator[None]:
    """Suspend a trace, so that the block computes with real values."""
    with (
        find("torch._subclasses.fake_tensor", "unset_fake_temporarily", WEIGHT_VALUES)(),
        find("torch.utils._python_dispatch", "_disable_current_modes", WEIGHT_VALUES)(),
        without_function_modes(),
    ):
        with imported_torch().inference_mode(False):
            probe = imported_torch().zeros(1)
            if write_count(probe) == write_count(probe.add_(1)):
                raise unsupported("torch", "Tensor._version", WEIGHT_VALUES, "does not keep")
        yield


@contextmanager
def operator_hook(run: Callable[[Any, tuple[Any, ...], Mapping[str, Any]], Any]) -> Iterator[None]:
    """A context in which this thread calls `run(operator, args, kwargs)` in place of each ATen operator."""
    base, push, pop = (
        find("torch.utils._python_dispatch", name, RELINKING)
        for name in ("TorchDispatchMode", "_push_mode", "_pop_mode")
    )

    class Mode(base):  # type: ignore[misc, valid-type]
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            with without_function_modes():
                return run(func, args, kwargs or {})

    # `with Mode()` also saves and restores global flags, which threads that overlap would leave wrong.
    # The mode is held, since torch 2.9 frees it as it pops it, and then returns it.
    push(_held := Mode())
    try:
        yield
    finally:
        pop()


def check_operator_hook() -> None:
    """Raise `UnsupportedLibrary` unless `operator_hook` sees an operator, and all that goes with it works."""
    seen: list[bool] = []

    def run(operator: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        seen.extend(is_fake(leaf) or has_storage(leaf) for leaf in tree_leaves(args))
        return operator(*args, **kwargs)

    probe = imported_torch().zeros(1)
    with calling("TorchDispatchMode", RELINKING), operator_hook(run):
        probe.neg()
    if not seen:
        raise unsupported("torch", "TorchDispatchMode.__torch_dispatch__", RELINKING, "does not call")
