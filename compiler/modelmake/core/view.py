"""One consistent look at a build: a snapshot of the inputs, and the outputs that are known for them."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from modelmake.core.action import Action, Output
from modelmake.core.bundle import Bundle
from modelmake.core.causes import Comparison
from modelmake.core.context import Context
from modelmake.core.errors import DamageError, ModelmakeError
from modelmake.core.history import History, Resolution
from modelmake.core.index import Index
from modelmake.core.keys import Facts, Valuer, key_of, members
from modelmake.core.order import in_order
from modelmake.core.reads import Readings
from modelmake.core.records import Records
from modelmake.core.remote.sharing import Sharing
from modelmake.core.snapshot import Snapshot
from modelmake.core.store import Store
from modelmake.core.warnings import Warnings

if TYPE_CHECKING:
    from modelmake.core.remote.cache import RemoteCache

FIRST_BUILD = "first build"


def actions_for(outputs: Iterable[Output], done: Collection[Action] = ()) -> list[Action]:
    return in_order((output.action for output in outputs), lambda action: action.upstream, done)


class View:
    """It looks results up, and runs nothing.

    A `wary` view, made after damage was met, believes no record until it has checked every blob of it.
    """

    def __init__(
        self,
        context: Context,
        store: Store,
        index: Index,
        history: History,
        forced: Collection[Action],
        sharing: Sharing | None,
        *,
        wary: bool = False,
    ) -> None:
        self.snapshot = Snapshot(context, index)
        self.valuer = Valuer(self.snapshot, store, index, self.hash_of)
        self.history = history
        self.wary = wary
        self.resolved: dict[Action, Resolution] = {}
        self.warnings = Warnings(self.resolved)
        self._store = store
        self._records = Records(store)
        self._forced = forced
        self._sharing = sharing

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
        if self._sharing and (actions := actions_for(outputs, self.resolved)):
            from modelmake.core.remote.waves import in_waves

            in_waves(actions, self._try)

    def look_up(self, action: Action, facts: Facts) -> Resolution | None:
        if action in self._forced or any(fact.kind == "pin" and not fact.value for fact in facts.values()):
            return None
        key, last = key_of(action, facts), self.history.last(action)
        same_key = last is not None and last.key == key and not (self.wary or last.fault)
        if last and same_key and self.valuer.readings(action, last.readings) == last.readings:
            return self.accept(action, last)
        for source in self._sources():
            for read_set in source.read_sets(key):
                readings = self.valuer.readings(action, read_set)
                if (record := source.get(key, readings)) is None:
                    continue
                found = Resolution(key, facts, readings, record, (), last.peak_memory if last else 0)
                if not self.wary or self.is_complete(found):
                    if self._sharing and source is not self._records:
                        self._sharing.note_shared(action, found)
                    return self.accept(action, replace(found, causes=self.causes(action, facts)))
        return None

    def fetch(self, output: Output, member: str = "") -> None:
        """Get from the remote what the store lacks of a known output, or of one member of it."""
        if self._sharing:
            self._fetch(self.resolved[output.action], self.known(output), member, self._store.has)

    def is_complete(self, resolution: Resolution) -> bool:
        """Whether the store has all of it, whole, after fetching what can be fetched."""
        with suppress(DamageError):
            for bundle in resolution.record.outputs.values() if self._sharing else ():
                self._fetch(resolution, bundle, "", self._store.is_intact)
        return self._records.is_complete(resolution.record)

    def earlier_reads(self, action: Action, facts: Facts) -> Iterator[Readings]:
        """What it read when it last ran here, and what any run on these declared inputs read."""
        if last := self.history.last(action):
            yield last.readings
        for source in self._sources():
            yield from source.read_sets(key_of(action, facts))

    def accept(self, action: Action, resolution: Resolution, *, ran: bool = False) -> Resolution:
        self.resolved[action] = resolution
        self.history.save(action, resolution)
        if self._sharing:
            self._sharing.offer(action, self.resolved, ran=ran, doubted=self.wary)
        return resolution

    def causes(self, action: Action, facts: Facts) -> tuple[str, ...]:
        """What has changed since the action's last result. It is empty if nothing is known to have."""
        if action in self._forced:
            return ("--force",)
        comparison = Comparison(action, self._store, self._causes_of)
        if last := self.history.last(action):
            causes = list(comparison.facts(last.facts, facts))
            old, notes = last.readings, last.record.notes
        else:
            causes, notes = [], {}
            old = next(self._records.read_sets(key_of(action, facts)), {})
        causes += comparison.readings(old, self.valuer.readings(action, old), notes)
        if last and last.fault and not causes:
            causes.append(f"its last run met a fault: {last.fault}")
        return tuple(dict.fromkeys(causes)) or (() if last else (FIRST_BUILD,))

    def remote_mismatch(self, action: Action, facts: Facts) -> list[str]:
        """What keeps the nearest entry of the remote from serving an action whose sources are known."""
        if self._sharing is None:
            return []
        from modelmake.core.remote.entries import public_facts

        remote, comparison = self._sharing.cache, Comparison(action, self._store, lambda _: ())
        differences = [
            list(comparison.readings(theirs, self.valuer.readings(action, theirs), {}))
            for theirs in remote.read_sets(key_of(action, facts))
        ]
        if not differences and (latest := remote.latest_facts(action)):
            differences = [list(comparison.facts(latest, public_facts(facts)))]
        nearest = min(differences, key=len) if differences else []
        return list(dict.fromkeys(nearest))

    def _try(self, action: Action) -> None:
        # An error is met again, and repaired or reported, when the action's turn comes.
        with suppress(ModelmakeError, OSError):
            if all(source in self.resolved for source in action.upstream):
                self.look_up(action, self.valuer.facts(action))

    def _sources(self) -> Iterator["Records | RemoteCache"]:
        yield self._records
        if self._sharing:
            yield self._sharing.cache

    def _fetch(self, resolution: Resolution, bundle: str, member: str, has: Callable[[str], bool]) -> None:
        assert self._sharing
        blobs = Bundle(members(self._store.bundle(bundle), member)).blobs()
        if lacking := [blob for blob in blobs if not has(blob.hash)]:
            self._sharing.cache.fetch(resolution, lacking, has)

    def _causes_of(self, action: Action) -> Sequence[str]:
        return [cause for cause in self.resolved[action].causes if cause != FIRST_BUILD]
