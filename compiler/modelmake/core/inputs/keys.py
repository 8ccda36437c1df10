"""An action's declared inputs as facts. The key is their hash, and an explanation is their difference."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from modelmake.core.base.errors import StageError, suggest
from modelmake.core.base.hashing import hash_bytes, hash_json
from modelmake.core.graph.action import (
    Action,
    Code,
    Config,
    Consulted,
    Extracted,
    File,
    Glob,
    Label,
    Machine,
    Output,
    Pin,
    Program,
    output_of,
)
from modelmake.core.inputs.reads import parts_of
from modelmake.core.inputs.snapshot import Snapshot, literal
from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle, StoredFile
from modelmake.core.store.index import Index
from modelmake.core.store.records import ReadSet


class InputValue(NamedTuple):
    kind: str
    value: str
    name: str = ""
    """What to call it in an explanation. It is not part of the key."""


InputValues: TypeAlias = dict[str, InputValue]


def key_of(action: Action, inputs: InputValues) -> str:
    return hash_json([action.stage, [(where, entry.kind, entry.value) for where, entry in inputs.items()]])


def members(bundle: Bundle, member: str) -> dict[str, StoredFile]:
    """The files that `Extracted(..., member)` stands for."""
    files = {n: f for n, f in bundle.files.items() if not member or f"{n}/".startswith(f"{member}/")}
    if member and not files:
        listed = f" It has: {', '.join(list(bundle.files)[:10]) or 'nothing'}."
        raise StageError(f'has no file "{member}".{suggest(member, bundle.files) or listed}')
    return files


class InputResolver:
    """Gives inputs their values. `hash_of` tells an output's hash, or None if it is not known yet."""

    def __init__(
        self, snapshot: Snapshot, store: Store, index: Index, hash_of: Callable[[Output], str | None]
    ) -> None:
        self._snapshot = snapshot
        self._store = store
        self._index = index
        self._hash_of = hash_of

    def inputs(self, action: Action, reads: ReadSet | None = None) -> InputValues:
        """Inputs that come from an output that is not known yet are left out.

        `reads` is given all that the facts were made from, apart from the arguments and upstream outputs.
        """
        seen = {} if reads is None else reads

        def read(name: str) -> str:
            return seen.setdefault(name, self._snapshot.value(name))

        return dict(
            entry
            for where, leaf in action.leaves.items()
            for entry in self._inputs(action, where, leaf, read)
        )

    def read_set(self, action: Action, reads: Mapping[str, str]) -> dict[str, str]:
        """The present values of an earlier run's reads. One that cannot be told yet keeps its old value."""
        value = self._snapshot.value
        return {
            read: self.member(action, read) or old if read.startswith("member:") else value(read)
            for read, old in reads.items()
        }

    def member(self, action: Action, read: str) -> str | None:
        where, member = parts_of(read)
        output = output_of(action.leaves.get(where))
        if output is None or member is None:
            return self._hash_of(output) if output else None
        return self.derived(output, f"member:{member}", lambda bundle: bundle.member_hash(member))

    def data(self, output: Output) -> dict[str, object]:
        """The data of a known output."""
        data: dict[str, object] = json.loads(
            self.derived(output, "data", lambda b: json.dumps(b.data)) or "{}"
        )
        return data

    def derived(self, output: Output, what: str, compute: Callable[[Bundle], str]) -> str | None:
        """Something about an output's bundle, through the index, so that a no-op does not open the store."""
        if (bundle := self._hash_of(output)) is None:
            return None
        name = f"bundle:{output.action.target}:{output.action.label}:{output.name}:{what}"
        return self._index.derived(name, bundle, lambda: compute(self._store.bundle(bundle)))

    def _inputs(
        self, action: Action, where: str, leaf: object, read: Callable[[str], str]
    ) -> Iterator[tuple[str, InputValue]]:
        """Whatever it learns of the world must go through `read`, or a target's summary would miss it."""
        snapshot = self._snapshot
        match leaf:
            case Output():
                if value := self._hash_of(leaf):
                    yield where, InputValue("output", value)
            case Extracted(output, member):
                try:
                    value = self.derived(
                        output, f"files:{member}", lambda b: hash_bytes(Bundle(members(b, member)).encode())
                    )
                except StageError as error:
                    raise StageError(f'"{output.action.target}" {error}') from None
                if value:
                    yield where, InputValue("extracted", f"{member}:{value}", member)
            case File(path) if not os.path.isdir(os.path.join(snapshot.context.root, path)):
                yield where, InputValue("path", repr(path))
                yield f"{where}/", InputValue("file", read(f"file:{path}"), path)
            case File(pattern) | Glob(pattern):
                yield where, InputValue("path", repr(pattern))
                read(f"matches:{pattern}")
                for path in snapshot.files(pattern):
                    yield f"{where}/{path}", InputValue("file", read(f"file:{path}"), path)
            case Program(path):
                yield where, InputValue("file", read(f"file:{path}"), path)
            case Config(path):
                yield where, InputValue("data", read(f"config:{path}"), path)
            case Code(reference):
                yield where, InputValue("data", repr(f"{action.project}/{reference}".removeprefix("./")))
            case Pin(location):
                yield where, InputValue("pin", read(f"pin:{location}"), location)
            case Machine(entry):
                yield where, InputValue("machine", read(f"machine:{entry}"), entry)
            case Label():
                pass
            case Consulted():
                yield where, InputValue("consulted", "")
            case _:
                yield where, InputValue("data", literal(leaf))
