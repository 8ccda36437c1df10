"""The table of adapters, by operator and by the opset in which it changed.

An adapter takes a node across that one change. Either it edits the node and returns None, or it writes
other nodes and returns the values that stand for the node's outputs. If it can do neither, it raises
`Blocked`. A change needs no adapter if it only adds types, or attributes whose default is the old meaning.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from modelmake.stages.onnx.opset.site import Site, Value

Replacement: TypeAlias = Value | Sequence[Value | None] | None
Adapter: TypeAlias = Callable[[Site], Replacement]
Table: TypeAlias = dict[tuple[str, int], Adapter]

LOWERING: Table = {}
RAISING: Table = {}


def lowers(opset: int, *operators: str) -> Callable[[Adapter], Adapter]:
    """Registers the way from the version of `opset` to the one before, or to none if it was the first."""
    return _registrar(LOWERING, opset, operators)


def raises(opset: int, *operators: str) -> Callable[[Adapter], Adapter]:
    """Registers the way to the version of `opset` from the one before."""
    return _registrar(RAISING, opset, operators)


def _registrar(table: Table, opset: int, operators: Sequence[str]) -> Callable[[Adapter], Adapter]:
    def register(adapter: Adapter) -> Adapter:
        table.update({(operator, opset): adapter for operator in operators})
        return adapter

    return register
