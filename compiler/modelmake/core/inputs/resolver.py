"""Gives an action's inputs and reads their present values."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from modelmake.core.base.errors import StageError
from modelmake.core.base.hashing import hash_bytes
from modelmake.core.graph.action import Action, Output, output_of
from modelmake.core.inputs.keys import Resolver
from modelmake.core.inputs.reads import Read, parse_read
from modelmake.core.inputs.reads.files import GlobRead
from modelmake.core.inputs.reads.members import MemberRead
from modelmake.core.inputs.snapshot import Snapshot
from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle
from modelmake.core.store.records import ReadSet


class InputResolver(Resolver):
    """The resolver of real values, from a snapshot and from `hash_of`, which is None for unknown outputs."""

    def __init__(self, snapshot: Snapshot, store: Store, hash_of: Callable[[Output], str | None]) -> None:
        self.snapshot = snapshot
        self.store = store
        self.hash_of = hash_of
        self.reads: ReadSet = {}
        """The reads that `inputs` has made so far."""

    def renewed(self) -> "InputResolver":
        """A resolver with a new snapshot, which so sees the files as they are now."""
        return InputResolver(self.snapshot.renewed(), self.store, self.hash_of)

    def declared_reads(self, action: Action) -> ReadSet:
        """The reads that an action's key is made of."""
        resolver = InputResolver(self.snapshot, self.store, self.hash_of)
        resolver.inputs(action)
        return resolver.reads

    def read(self, kind: type[Read], name: str) -> str:
        read = kind.of(name)
        value = self.reads[read] = read.value(self.snapshot)
        return value

    def output(self, output: Output, member: str | None = None) -> str | None:
        if member is None:
            return self.hash_of(output)
        try:
            return self._derived(
                output,
                f"files:{member}",
                lambda name: hash_bytes(self.store.bundle(name).subset(member).encode()),
            )
        except StageError as error:
            raise StageError(f'"{output.action.target}" {error}') from None

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(os.path.join(self.snapshot.root, path))

    def files(self, pattern: str) -> Sequence[str]:
        self.read(GlobRead, pattern)
        return self.snapshot.files(pattern)

    def read_set(self, action: Action, earlier: Mapping[str, str]) -> ReadSet:
        """The present values of an earlier run's reads. One that cannot be told yet keeps its old value."""
        # An action may have read thousands of members of one bundle, which is decoded once for them all.
        values, leaves, load = ReadSet(), action.leaves, cache(self.store.bundle)
        for read in map(parse_read, earlier):
            if isinstance(read, MemberRead):
                values[read] = self._member(leaves, load, *read.parts) or earlier[read]
            else:
                values[read] = read.value(self.snapshot)
        return values

    def data(self, output: Output) -> dict[str, Any]:
        """The `data` of a known output's bundle."""
        text = self._derived(output, "data", lambda name: json.dumps(self.store.bundle(name).data))
        return dict(json.loads(text or "{}"))

    def _member(
        self, leaves: Mapping[str, object], load: Callable[[str], Bundle], where: str, member: str | None
    ) -> str | None:
        output = output_of(leaves.get(where))
        if output is None or member is None:
            return self.hash_of(output) if output else None
        return self._derived(output, f"member:{member}", lambda name: load(name).member_hash(member))

    def _derived(self, output: Output, what: str, compute: Callable[[str], str]) -> str | None:
        """A value computed from the hash of an output. The index remembers it, so a no-op opens no blob."""
        if (bundle := self.hash_of(output)) is None:
            return None
        name = f"bundle:{output.action.name}:{output.name}:{what}"
        return self.snapshot.index.derived(name, bundle, lambda: compute(bundle))
