"""One consistent look at a build: a snapshot of the inputs, and the outputs that are known for them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from modelmake.core.base.errors import DamageError, ModelmakeError
from modelmake.core.base.toposort import toposort
from modelmake.core.build.warnings import Warnings
from modelmake.core.cache.explain import Comparison
from modelmake.core.cache.last_results import LastResults
from modelmake.core.graph.action import Action, Output
from modelmake.core.inputs.keys import InputResolver, InputValues, key_of, members
from modelmake.core.inputs.resolution import Resolution
from modelmake.core.inputs.snapshot import Snapshot
from modelmake.core.remote.session import RemoteSession
from modelmake.core.settings.context import Context
from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle
from modelmake.core.store.index import Index
from modelmake.core.store.records import ReadSet, Records

if TYPE_CHECKING:
    from modelmake.core.remote.cache import RemoteCache

FIRST_BUILD = "first build"


def actions_for(outputs: Iterable[Output], done: Collection[Action] = ()) -> list[Action]:
    return toposort((output.action for output in outputs), lambda action: action.upstream, done)


class CacheLookup:
    """It looks results up, and runs nothing.

    A `check_blobs` view, made after damage was met, believes no record until it has checked every blob of it.
    """

    def __init__(
        self,
        context: Context,
        store: Store,
        index: Index,
        last_results: LastResults,
        forced: Collection[Action],
        session: RemoteSession | None,
        *,
        check_blobs: bool = False,
    ) -> None:
        self.snapshot = Snapshot(context, index)
        self.resolver = InputResolver(self.snapshot, store, index, self.hash_of)
        self.last_results = last_results
        self.check_blobs = check_blobs
        self.resolved: dict[Action, Resolution] = {}
        self.warnings = Warnings(self.resolved)
        self._store = store
        self._records = Records(store)
        self._forced = forced
        self._session = session

    def hash_of(self, output: Output) -> str | None:
        resolution = self.resolved.get(output.action)
        return resolution.record.outputs[output.name] if resolution else None

    def known(self, output: Output) -> str:
        return self.resolved[output.action].record.outputs[output.name]

    def find(self, outputs: Sequence[Output]) -> bool:
        """Resolve what can be without running anything, and tell whether that is all of `outputs`."""
        for action in actions_for(outputs, self.resolved):
            self._try(action)
        return all(output.action in self.resolved for output in outputs)

    def find_ahead(self, outputs: Iterable[Output]) -> None:
        """With a remote, look up side by side what `find` is going to. It only saves time."""
        if self._session and (actions := actions_for(outputs, self.resolved)):
            from modelmake.core.cache.prefetch import by_depth

            by_depth(actions, self._try)

    def look_up(self, action: Action, inputs: InputValues) -> Resolution | None:
        if action in self._forced or any(
            entry.kind == "pin" and not entry.value for entry in inputs.values()
        ):
            return None
        key, last = key_of(action, inputs), self.last_results.last(action)
        same_key = last is not None and last.key == key and not (self.check_blobs or last.fault)
        if last and same_key and self.resolver.read_set(action, last.read_set) == last.read_set:
            return self.accept(action, last)
        for source in self._sources():
            for earlier in source.read_sets(key):
                read_set = self.resolver.read_set(action, earlier)
                if (record := source.get(key, read_set)) is None:
                    continue
                found = Resolution(key, inputs, read_set, record, (), last.peak_memory if last else 0)
                if not self.check_blobs or self.is_complete(found):
                    if self._session and source is not self._records:
                        self._session.note_shared(action, found)
                    return self.accept(action, replace(found, causes=self.causes(action, inputs)))
        return None

    def fetch(self, output: Output, member: str = "") -> None:
        """Get from the remote what the store lacks of a known output, or of one member of it."""
        if self._session:
            self._fetch(self.resolved[output.action], self.known(output), member, self._store.has)

    def is_complete(self, resolution: Resolution) -> bool:
        """Whether the store has all of it, whole, after fetching what can be fetched."""
        with suppress(DamageError):
            for bundle in resolution.record.outputs.values() if self._session else ():
                self._fetch(resolution, bundle, "", self._store.is_intact)
        return self._records.is_complete(resolution.record)

    def earlier_reads(self, action: Action, inputs: InputValues) -> Iterator[ReadSet]:
        """What it read when it last ran here, and what any run on these declared inputs read."""
        if last := self.last_results.last(action):
            yield last.read_set
        for source in self._sources():
            yield from source.read_sets(key_of(action, inputs))

    def accept(self, action: Action, resolution: Resolution, *, ran: bool = False) -> Resolution:
        self.resolved[action] = resolution
        self.last_results.save(action, resolution)
        if self._session:
            self._session.offer(action, self.resolved, ran=ran, doubted=self.check_blobs)
        return resolution

    def causes(self, action: Action, inputs: InputValues) -> tuple[str, ...]:
        """What has changed since the action's last result. It is empty if nothing is known to have."""
        if action in self._forced:
            return ("--force",)
        comparison = Comparison(action, self._store, self._causes_of)
        if last := self.last_results.last(action):
            causes = list(comparison.inputs(last.inputs, inputs))
            old, notes = last.read_set, last.record.notes
        else:
            causes, notes = [], {}
            old = next(self._records.read_sets(key_of(action, inputs)), {})
        causes += comparison.read_set(old, self.resolver.read_set(action, old), notes)
        if last and last.fault and not causes:
            causes.append(f"its last run met a fault: {last.fault}")
        return tuple(dict.fromkeys(causes)) or (() if last else (FIRST_BUILD,))

    def remote_mismatch(self, action: Action, inputs: InputValues) -> list[str]:
        """What keeps the nearest entry of the remote from serving an action whose sources are known."""
        if self._session is None:
            return []
        from modelmake.core.remote.record_format import public_inputs

        remote, comparison = self._session.cache, Comparison(action, self._store, lambda _: ())
        differences = [
            list(comparison.read_set(theirs, self.resolver.read_set(action, theirs), {}))
            for theirs in remote.read_sets(key_of(action, inputs))
        ]
        if not differences and (latest := remote.latest_inputs(action)):
            differences = [list(comparison.inputs(latest, public_inputs(inputs)))]
        nearest = min(differences, key=len) if differences else []
        return list(dict.fromkeys(nearest))

    def _try(self, action: Action) -> None:
        # An error is met again, and repaired or reported, when the action's turn comes.
        with suppress(ModelmakeError, OSError):
            if all(source in self.resolved for source in action.upstream):
                self.look_up(action, self.resolver.inputs(action))

    def _sources(self) -> Iterator["Records | RemoteCache"]:
        yield self._records
        if self._session:
            yield self._session.cache

    def _fetch(self, resolution: Resolution, bundle: str, member: str, has: Callable[[str], bool]) -> None:
        assert self._session
        blobs = Bundle(members(self._store.bundle(bundle), member)).blobs()
        if lacking := [blob for blob in blobs if not has(blob.hash)]:
            self._session.cache.fetch(resolution, lacking, has)

    def _causes_of(self, action: Action) -> Sequence[str]:
        return [cause for cause in self.resolved[action].causes if cause != FIRST_BUILD]
