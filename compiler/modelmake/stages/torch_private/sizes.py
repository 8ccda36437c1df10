"""A trace's symbolic sizes, and the guards that torch puts on them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from traceback import walk_stack
from typing import Any

from modelmake.stages.torch_private.lookup import attribute, calling, find, is_early_torch, unsupported

_GUARDS = "finding what a model assumes about its dynamic dimensions"


def symbol_of(size: Any) -> Any:
    """The sympy symbol that a traced input's size was given, whatever torch has since found it to equal."""
    return attribute(size.node, "_expr", _GUARDS)


def assume(condition: object) -> None:
    """Tell the trace that a condition on sizes holds."""
    find("torch", "_check", _GUARDS)(condition)


def small_sizes_kept_dynamic() -> AbstractContextManager[None]:
    """A context in which torch records guards on a size of 0 or 1, and does not take it for a constant."""
    module = "torch.fx.experimental._config"
    find(module, "backed_size_oblivious", _GUARDS)
    context: AbstractContextManager[None] = find(module, "patch", _GUARDS)(backed_size_oblivious=True)
    return context


def decide_conditions(size: Any, decide: Callable[[Any], Any]) -> None:
    """Have the trace that `size` belongs to ask `decide(expression)` first. None leaves it to torch."""
    environment = attribute(size.node, "shape_env", _GUARDS)
    plain = attribute(environment, "_maybe_evaluate_static", "tracing a dimension that is a multiple")

    @wraps(plain)  # Torch calls its `cache_clear`.
    def evaluate(expression: Any, *args: Any, **kwargs: Any) -> Any:
        answer = decide(expression)
        return plain(expression, *args, **kwargs) if answer is None else answer

    environment._maybe_evaluate_static = evaluate


def watch_guards(size: Any, on_guard: Callable[[Any], None]) -> None:
    """Call `on_guard(condition)` for each guard that torch adds to the trace that `size` belongs to."""
    environment = attribute(size.node, "shape_env", _GUARDS)
    with calling("ShapeEnv", _GUARDS):
        _check_guard_hook(type(environment)())
    # A guard is of no use unless the path beyond it can be traced.
    with small_sizes_kept_dynamic():
        pass
    _hook_guards(environment, on_guard)


def _hook_guards(environment: Any, on_guard: Callable[[Any], None]) -> None:
    log = attribute(environment, "_log_guard", _GUARDS)

    def hook(prefix: str, condition: Any, *args: Any, **kwargs: Any) -> None:
        if not (is_early_torch() and _is_about_strides(condition)):
            on_guard(condition)
        log(prefix, condition, *args, **kwargs)

    environment._log_guard = hook


def _is_about_strides(condition: Any) -> bool:
    """Whether a guard is like `max(1, n) == n`, which early releases add as they compare strides."""

    def is_clamp(part: Any) -> bool:
        return type(part).__name__ == "Max" and len(part.args) == 2 and part.args[0] == 1

    if type(condition).__name__ != "Equality":
        return False
    left, right = (side.replace(is_clamp, lambda part: part.args[1]) for side in condition.args)
    return bool(left == right)


def _check_guard_hook(scratch: Any) -> None:
    """Add a guard to a spare ShapeEnv, and require the hook to see it.

    The trace itself cannot show that. Torch keeps no record of a guard that only narrows a range.
    """
    seen: list[Any] = []
    _hook_guards(scratch, seen.append)
    source = find("torch._dynamo.source", "ConstantSource", _GUARDS)("probe")
    symbol = attribute(scratch, "create_symbol", _GUARDS)(4, source)
    attribute(scratch, "evaluate_expr", _GUARDS)(symbol < 100)
    if seen != [symbol < 100]:
        raise unsupported("torch", "ShapeEnv._log_guard", _GUARDS, "does not call")


def is_choosing_kernel() -> bool:
    """Whether a convolution is comparing sizes to pick a kernel, which changes no result."""
    codes = (frame.f_code for frame, _ in walk_stack(None))
    return any(code.co_name == "conv" and code.co_filename.endswith("fake_impls.py") for code in codes)
