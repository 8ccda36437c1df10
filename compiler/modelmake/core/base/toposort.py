"""Topological sort, without recursion: a chain of targets can be thousands long."""

from collections.abc import Callable, Container, Hashable, Iterable
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def toposort(
    roots: Iterable[Node], needs: Callable[[Node], Iterable[Node]], done: Container[Node] = ()
) -> list[Node]:
    """`roots` and all that they need, each after what it needs. Nodes that are `done` are left out."""
    ordered: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            ordered.append(node)
        elif node not in seen and node not in done:
            seen.add(node)
            stack.append((node, True))
            stack += [(need, False) for need in reversed(list(needs(node)))]
    return ordered
