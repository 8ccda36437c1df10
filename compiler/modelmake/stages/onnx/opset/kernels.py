"""The operators and types that ONNX Runtime can run on a CPU. A schema allows many more."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from onnx.defs import OpSchema

_OPEN_ENDED = 2**31 - 1


def has_kernel(schema: OpSchema, types: Iterable[tuple[str, str]]) -> bool:
    """Whether ONNX Runtime runs an operator on `types`, pairs of a type variable and a type."""
    return _has_kernel(schema.name, schema.since_version, frozenset(types))


def is_runtime_operator(operator: str) -> bool:
    """ONNX Runtime keeps a few operators of its own in the standard domain, the same in every opset."""
    return operator in _kernels()


@cache
def _has_kernel(operator: str, version: int, types: frozenset[tuple[str, str]]) -> bool:
    if operator == "Constant":
        return True
    # Where there is no float16 kernel, the runtime casts to float32 and back.
    as_float = {(variable, kind.replace("(float16)", "(float)")) for variable, kind in types}
    for kernel in _kernels().get(operator, ()):
        first, last = kernel.version_range
        if first == version or first < version <= last < _OPEN_ENDED:
            takes = kernel.type_constraints
            if any(all(kind in takes.get(v, (kind,)) for v, kind in way) for way in (types, as_float)):
                return True
    return False


@cache
def _kernels() -> dict[str, list[Any]]:
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

    kernels: dict[str, list[Any]] = {}
    for kernel in get_all_opkernel_def():
        if not kernel.domain and kernel.provider == "CPUExecutionProvider":
            kernels.setdefault(kernel.op_name, []).append(kernel)
    return kernels
