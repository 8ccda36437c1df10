"""The interface of a remote backend. Objects are a few megabytes at most, so each is held in memory whole."""

from collections.abc import Iterable
from typing import Protocol

from modelmake.core.base.hashing import Buffer


class BackendError(Exception):
    """A request failed. The message completes "the remote cache at … failed: ", and holds no secret."""


class Backend(Protocol):
    """Reads and writes named objects. Its methods are called from many threads."""

    def get(self, name: str, limit: int) -> bytes | None:
        """An object's content, or None if it does not exist. Reading may stop after `limit` bytes."""

    def has(self, name: str, size: int) -> bool:
        """Whether an object exists and has this size."""

    def put(self, name: str, data: bytes) -> None:
        """Write an object atomically."""


def read_up_to(chunks: Iterable[Buffer], limit: int) -> bytes:
    """Join the chunks of a response, and stop once they exceed `limit` bytes, in case it has no end."""
    taken, size = [], 0
    for chunk in chunks:
        taken.append(chunk)
        if (size := size + len(chunk)) > limit:
            break
    return b"".join(taken)
