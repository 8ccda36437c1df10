"""Torch's functions on nested containers, which it calls pytrees."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

from modelmake.stages.torch_private.lookup import TRACING, WEIGHT_VALUES, find


def tree_leaves(value: object) -> list[Any]:
    leaves: list[Any] = find("torch.utils._pytree", "tree_leaves", TRACING)(value)
    return leaves


def tree_map_only(kind: type, function: Callable[[Any], Any], value: object) -> Any:
    return find("torch.utils._pytree", "tree_map_only", WEIGHT_VALUES)(kind, function, value)


def tree_unflatten(leaves: Iterable[Any], spec: object) -> Any:
    return find("torch.utils._pytree", "tree_unflatten", "reading the inputs of a .pt2 file")(leaves, spec)


def registered_container(kind: type) -> Any:
    """The `flatten_fn` and `unflatten_fn` that were registered with torch for a class, or None.

    Without torch's table no class is a container, and a model that returns one is refused by its type.
    """
    return getattr(sys.modules.get("torch.utils._pytree"), "SUPPORTED_NODES", {}).get(kind)
