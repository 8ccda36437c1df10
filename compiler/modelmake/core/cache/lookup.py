"""The cache look-up: finds an action's result in this checkout's last build, the store or the remote."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from modelmake.core.base.errors import DamageError, ModelmakeError
from modelmake.core.cache.explain import Comparison
from modelmake.core.cache.last_results import LastResults
from modelmake.core.graph.action import Action, Output, actions_for
from modelmake.core.inputs.keys import InputValues, key_of
from modelmake.core.inputs.resolution import Resolution
from modelmake.core.inputs.resolver import InputResolver
from modelmake.core.inputs.snapshot import Snapshot
from modelmake.core.store.blobs import Store
from modelmake.core.store.records import ReadSet, Records

if TYPE_CHECKING:
    from modelmake.core.remote.cache import RemoteCache
    from modelmake.core.remote.session import RemoteSession

FIRST_BUILD = "first build"


class CacheLookup:
    """The results that are known for one snapshot of the inputs. It runs nothing."""

    def __init__(
        self, snapshot: Snapshot, store: Store, last_results: LastResults, session: "RemoteSession | None"
    ) -> None:
        self.snapshot = snapshot
        self.store = store
        self.last_results = last_results
        self.resolver = InputResolver(snapshot, store, self.hash_of)
        self.resolved: dict[Action, Resolution] = {}
        self.forced: set[Action] = set()
        """The actions that miss whatever is cached."""
        self.check_blobs = False
        """Whether a record is used only once all its blobs have been hashed, since damage has been met."""
        self._records = Records(store)
        self._session = session

    def renewed(self, *, check_blobs: bool) -> "CacheLookup":
        """A look-up that starts over, with a new snapshot."""
        lookup = CacheLookup(self.snapshot.renewed(), self.store, self.last_results, self._session)
        lookup.forced, lookup.check_blobs = self.forced, check_blobs
        return lookup

    def hash_of(self, output: Output) -> str | None:
        return self.known(output) if output.action in self.resolved else None

    def known(self, output: Output) -> str:
        """The hash of an output whose action has been resolved."""
        return self.resolved[output.action].record.outputs[output.name]

    def is_ready(self, action: Action) -> bool:
        """Whether the actions upstream of this one are resolved."""
        return all(source in self.resolved for source in action.upstream)

    def find(self, outputs: Sequence[Output]) -> bool:
        """Look up `outputs` and all upstream of them, and tell whether every one was a hit."""
        for action in actions_for(outputs, self.resolved):
            self._try(action)
        return all(output.action in self.resolved for output in outputs)

    def prefetch(self, outputs: Iterable[Output]) -> None:
        """With a remote, look up in parallel what `find` is going to. It only saves time."""
        if self._session and (actions := actions_for(outputs, self.resolved)):
            from modelmake.core.cache.prefetch import by_depth

            by_depth(actions, self._try)

    def look_up(self, action: Action, inputs: InputValues) -> Resolution | None:
        """Resolve an action whose upstream actions are resolved. None is a cache miss."""
        if action in self.forced or any(kind == "pin" and not value for kind, value, _ in inputs.values()):
            return None
        key, last = key_of(action, inputs), self.last_results.last(action)
        same_key = last is not None and last.key == key and not (self.check_blobs or last.fault)
        if last and same_key and self.resolver.read_set(action, last.read_set) == last.read_set:
            return self.accept(action, last)
        for cache in self._caches(action):
            for earlier in cache.read_sets(key):
                read_set = self.resolver.read_set(action, earlier)
                if (record := cache.get(key, read_set)) is None:
                    continue
                peak = last.peak_memory if last else 0
                found = Resolution(key, inputs, read_set, record, causes=(), peak_memory=peak)
                if self.is_usable(found):
                    if self._session and cache is not self._records:
                        self._session.note_shared(action, found)
                    return self.accept(action, replace(found, causes=self.causes(action, inputs)))
        return None

    def accept(self, action: Action, resolution: Resolution, *, ran: bool = False) -> Resolution:
        """Take this as the action's result, remember it, and have it uploaded."""
        self.resolved[action] = resolution
        self.last_results.save(action, resolution)
        if self._session and not action.is_timed:
            self._session.offer(action, self.resolved, ran=ran, recheck=self.check_blobs)
        return resolution

    def fetch(self, output: Output, member: str = "") -> None:
        """Download what the store lacks of a known output, or of one member of it."""
        self._fetch(self.resolved[output.action], self.known(output), member, self.store.has)

    def is_usable(self, resolution: Resolution) -> bool:
        """Whether a result can be used. With `check_blobs`, all of it must be intact, or be downloaded."""
        if not self.check_blobs:
            return True
        with suppress(DamageError):
            for bundle in resolution.record.outputs.values():
                self._fetch(resolution, bundle, "", self.store.is_intact)
        return self._records.is_complete(resolution.record)

    def earlier_reads(self, action: Action, inputs: InputValues) -> Iterator[ReadSet]:
        """The read sets of an action's last run here, and of any run on these inputs."""
        if last := self.last_results.last(action):
            yield last.read_set
        for cache in self._caches(action):
            yield from cache.read_sets(key_of(action, inputs))

    def causes(self, action: Action, inputs: InputValues) -> tuple[str, ...]:
        """The changes since the action's last result, in words. It is empty if none is known."""
        if action in self.forced:
            return ("--force",)
        comparison = Comparison(action, self.store, self.changes_of)
        if last := self.last_results.last(action):
            causes = list(comparison.inputs(last.inputs, inputs))
            old, notes = last.read_set, last.record.notes
        else:
            twin = self.last_results.named(action.twin) if action.twin else None
            causes, notes = list(comparison.inputs(twin.inputs, inputs)) if twin else [], {}
            old = next(self._records.read_sets(key_of(action, inputs)), {})
        causes += comparison.read_set(old, self.resolver.read_set(action, old), notes)
        if last and last.fault and not causes:
            causes.append(f"its last run met a fault: {last.fault}")
        return tuple(dict.fromkeys(causes)) or (() if last else (FIRST_BUILD,))

    def changes_of(self, action: Action) -> Sequence[str]:
        """The causes of a resolved action, unless this is its first build."""
        return [cause for cause in self.resolved[action].causes if cause != FIRST_BUILD]

    def remote_mismatch(self, action: Action, inputs: InputValues) -> list[str]:
        """Why the remote's nearest entry does not serve an action whose upstream actions are resolved."""
        if self._session is None or action.is_timed:
            return []
        from modelmake.core.remote.record_format import public_inputs

        remote, comparison = self._session.cache, Comparison(action, self.store)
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
            if self.is_ready(action):
                self.look_up(action, self.resolver.inputs(action))

    def _caches(self, action: Action) -> Iterator["Records | RemoteCache"]:
        yield self._records
        if self._session and not action.is_timed:
            yield self._session.cache

    def _fetch(self, resolution: Resolution, bundle: str, member: str, has: Callable[[str], bool]) -> None:
        if self._session:
            blobs = self.store.bundle(bundle).subset(member).blobs()
            if lacking := [blob for blob in blobs if not has(blob.hash)]:
                self._session.cache.fetch(resolution, lacking, has)
