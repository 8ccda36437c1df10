"""What a remote must be able to do. Objects are a few megabytes at most, so each travels whole."""

from collections.abc import Iterable
from typing import Protocol

from modelmake.core.base.hashing import Buffer


class BackendError(Exception):
    """A request failed. The message completes "the remote cache at … failed: ", and holds no secret."""


class PassingError(BackendError):
    """It is worth trying again, after `pause` seconds if the server asked for that."""

    def __init__(self, message: str, pause: float = 0.0) -> None:
        super().__init__(message)
        self.pause = pause


class Backend(Protocol):
    """Is called from many threads."""

    def get(self, name: str, limit: int) -> bytes | None:
        """None if there is no such object. One that is longer than `limit` may be cut off beyond that."""
        ...

    def has(self, name: str, size: int) -> bool: ...

    def put(self, name: str, data: bytes) -> None:
        """A reader must never see a part of it."""
        ...


def gather(chunks: Iterable[Buffer], limit: int) -> bytes:
    """Join a response, but stop reading one that has no end."""
    taken, size = [], 0
    for chunk in chunks:
        taken.append(chunk)
        if (size := size + len(chunk)) > limit:
            break
    return b"".join(taken)
