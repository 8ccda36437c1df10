"""Takes out of `torch.export` the work that grows with the square of the number of weights."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from inspect import signature
from typing import Any

from modelmake.stages.torch_private.lookup import TRACING, UnsupportedLibrary, find


@contextmanager
def in_linear_time() -> Iterator[None]:
    """A context in which torch's slow functions are wrapped. One that has other parameters is left alone."""
    from unittest.mock import patch

    with ExitStack() as stack:
        for module, name, parameters, wrapper in _SLOW:
            with suppress(UnsupportedLibrary):
                plain = find(module, name, TRACING)
                if " ".join(signature(plain).parameters) == parameters:
                    stack.enter_context(patch.object(sys.modules[module], name, partial(wrapper, plain)))
        yield


def _listing_once(plain: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Call a function that asks a graph's signature for all of its weights, once for each of them."""
    from torch.export import ExportGraphSignature

    return plain(*(_Remembering(a) if isinstance(a, ExportGraphSignature) else a for a in args), **keywords)


def _by_prefix(plain: Callable[[str, str], bool], call_name: str, base: str) -> bool:
    """Spare the regular expression that each weight would try on each sibling of its module."""
    return call_name.startswith(base) and plain(call_name, base)


class _Remembering:
    """A view of an object that does not change, which computes each of its properties once."""

    def __init__(self, owner: object) -> None:
        self._owner = owner

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, value := getattr(self._owner, name))
        return value


_POPULATE = ("_populate_param_buffer_metadata_to_new_gm", "params_buffers_to_node_meta gm new_sig")
_CALL_GRAPH = (
    "_get_updated_module_call_graph",
    "old_gm old_graph_signature gm graph_signature old_module_call_graph",
)
_SLOW: tuple[tuple[str, str, str, Callable[..., Any]], ...] = (
    ("torch.export._trace", *_POPULATE, _listing_once),
    ("torch.export.exported_program", *_POPULATE, _listing_once),
    ("torch.export.exported_program", *_CALL_GRAPH, _listing_once),
    ("torch.export.unflatten", "_is_call_name", "call_name base", _by_prefix),
)
