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
    path: list[Node] = []
    unvisited = [iter(roots)]  # What is left of the roots, and of the needs of each node on the path.
    while unvisited:
        for node in unvisited[-1]:
            if node not in seen and node not in done:
                seen.add(node)
                path.append(node)
                unvisited.append(iter(needs(node)))
                break
        else:
            unvisited.pop()
            if path:
                ordered.append(path.pop())
    return ordered
