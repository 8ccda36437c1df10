"""The operators and types that ONNX Runtime can run on a CPU. A schema allows many more."""

from collections.abc import Iterable, Mapping, Set
from functools import cache
from typing import NamedTuple

from onnx.defs import OpSchema

from modelmake.stages.onnx.opset.kernel_table import KERNELS


class Kernel(NamedTuple):
    versions: range
    takes: Mapping[str, Set[str]]
    """The types that each type variable may have."""


def has_kernel(schema: OpSchema, types: Iterable[tuple[str, str]]) -> bool:
    """Whether ONNX Runtime runs an operator on `types`, pairs of a type variable and a type."""
    return _has_kernel(schema.name, schema.since_version, frozenset(types))


def is_runtime_operator(operator: str) -> bool:
    """ONNX Runtime keeps a few operators of its own in the standard domain, the same in every opset."""
    return operator in kernels()


@cache
def kernels() -> dict[str, list[Kernel]]:
    found: dict[str, list[Kernel]] = {}
    for operator, first, last, *constraints in map(str.split, KERNELS.splitlines()):
        takes = {
            variable: {kind if "(" in kind else f"tensor({kind})" for kind in kinds.split("|")}
            for variable, kinds in (constraint.split("=") for constraint in constraints)
        }
        found.setdefault(operator, []).append(Kernel(range(int(first), int(last) + 1), takes))
    return found


@cache
def _has_kernel(operator: str, version: int, types: frozenset[tuple[str, str]]) -> bool:
    if operator == "Constant":
        return True
    # Where there is no float16 kernel, the runtime casts to float32 and back.
    as_float = {(variable, kind.replace("(float16)", "(float)")) for variable, kind in types}
    return any(
        version in versions and all(kind in takes.get(variable, (kind,)) for variable, kind in way)
        for versions, takes in kernels().get(operator, ())
        for way in (types, as_float)
    )
