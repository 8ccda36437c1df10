"""The messages between the main process, the fork servers and the workers.

A server is sent one byte, two sockets, and a pipe that it closes to acknowledge them. The child that it
forks reads a pickled request from the first socket, the channel, and answers there in JSON lines. On the
second the server reports the child's process id and then its exit; closing that one makes the server kill
the child. A worker that says that it "stays" then reads another request. A server writes one byte to its own
socket, when it has done its imports.
"""

import json
import pickle
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from modelmake.core.graph.action import StageArgs

FORK_SERVER = b"S"
FORK_WORKER = b"W"
LOG_FILE = "log.txt"


@dataclass(frozen=True)
class StoredInput:
    """An upstream output, which the worker fetches from the store. With a `member`, it extracts it."""

    bundle: str
    member: str | None = None


@dataclass(frozen=True)
class WorkRequest:
    """All that a worker needs to run one action."""

    stage: str
    args: StageArgs
    values: Mapping[str, Any]
    """The value of each input in `args`, keyed as `Action.leaves`."""
    root: Path
    project: str
    environment: Mapping[str, str]
    store_folder: Path
    scratch: Path
    log_folder: Path
    build_folder: Path
    threads: int | None
    """Its share of the processors. None leaves that to its libraries."""
    low_priority: bool = False
    """Whether to lower its priority, because other actions wait for a fork server that is importing."""
    contract: int | None = None
    """The stage's contract, as it is in the key."""
    is_forced: bool = False
    shares_worker: bool = False
    """Whether it may run in a worker that has run others like it, and leave that to the next."""

    @property
    def bundles(self) -> set[str]:
        """The upstream outputs that it takes."""
        return {value.bundle for value in self.values.values() if isinstance(value, StoredInput)}


def encode_request(request: WorkRequest | str) -> bytes:
    """A request as it is sent. That to a new server is the name of the module to import."""
    data = pickle.dumps(request)
    return len(data).to_bytes(8) + data


def receive_request(channel: socket.socket) -> Any:
    def exactly(size: int) -> bytes:
        data = bytearray()
        while len(data) < size and (part := channel.recv(size - len(data))):
            data += part
        return bytes(data)

    return pickle.loads(exactly(int.from_bytes(exactly(8))))


def encode_message(*message: object) -> bytes:
    """A message from a worker or a server, as one line of JSON."""
    return json.dumps(message).encode() + b"\n"
