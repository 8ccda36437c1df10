"""Room for recursion: torch and sympy recurse over a model's layers, and there may be thousands."""

import resource
import sys
from contextlib import suppress

_FRAMES = 50_000
# Linux keeps at least this much free below the main stack, however low the limit was at the start.
_STACK_BYTES = 120 << 20


def allow_deep_recursion() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_STACK)
    if 0 <= soft < _STACK_BYTES:
        with suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_STACK, (min(_STACK_BYTES, hard) if hard > 0 else _STACK_BYTES, hard)
            )
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _FRAMES))
