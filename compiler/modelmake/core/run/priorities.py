"""Decides which action is the most urgent, by the critical path, and which imports can start early."""

import math
import threading
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path

from modelmake.core.cache.lookup import CacheLookup
from modelmake.core.graph.action import Action
from modelmake.core.run.later_imports import later_packages
from modelmake.core.run.leading_imports import leading_packages
from modelmake.core.run.limits import JobLimits
from modelmake.core.worker.pool import Pool

# The time of an action that has never run here is guessed from its memory: for a trace, five seconds.
_BYTES_A_SECOND = 150 << 20


class Priorities:
    """The priorities and the fork servers of one build's actions.

    If the build `owns_pool`, a server ends with the last action that needs it, and gives its memory back.
    """

    def __init__(self, limits: JobLimits, pool: Pool, *, owns_pool: bool) -> None:
        self._limits = limits
        self._pool = pool
        self._owns_pool = owns_pool
        self._unfinished: dict[tuple[str, ...], set[Action]] = {}
        """The actions that may still run, by the preload that they declare."""
        self._guard = threading.Lock()
        self._consumers: defaultdict[Action, list[Action]] = defaultdict(list)
        self._seconds: dict[Action, float] = {}
        self._borrowed: dict[tuple[Action, tuple[str, ...]], tuple[str, ...]] = {}
        self._later: dict[Action, set[str]] = {}
        """For each check, the packages to preload besides those that its code begins with."""

    def order(self, actions: Sequence[Action], lookup: CacheLookup) -> list[Action]:
        """Sort the actions that have to run, given in topological order, with the most urgent first."""
        for action in reversed(actions):
            last = lookup.last_results.last(action)
            own = last.record.seconds if last else action.memory.base / _BYTES_A_SECOND
            self._seconds[action] = own + max(map(self.priority, self._consumers[action]), default=0.0)
            for source in action.upstream:
                self._consumers[source].append(action)
            self._unfinished.setdefault(action.preload, set()).add(action)
        ordered = sorted(actions, key=self.priority, reverse=True)
        for action in [action for action in ordered if lookup.is_ready(action)][: self._limits.jobs]:
            self._limits.expect(action, self.priority(action))
        return ordered

    def priority(self, action: Action) -> float:
        """The longest known path from its start to the end of the build, in seconds."""
        return self._seconds.get(action, 0.0)

    def warm_likely(self, actions: Sequence[Action], checks: Container[Action], lookup: CacheLookup) -> None:
        """Start the fork servers of the actions that are likely to run, since imports take seconds."""
        new = {action for action in actions if not lookup.last_results.last(action)}
        likely = [a for a in actions if a in new or a in checks or lookup.is_ready(a)]
        self.warm(likely, checks, lookup)

    def warm(self, actions: Sequence[Action], checks: Container[Action], lookup: CacheLookup) -> None:
        """Start the actions' fork servers. A check may use a larger one: no manifest lists its reads."""
        self._later |= {action: later_packages(action, lookup) for action in actions if action in checks}
        own = {action: self._own_preload(action, lookup.snapshot.context.root) for action in actions}
        preloads = dict.fromkeys([*self._pool.preloads, *own.values()])
        for action, preload in own.items():
            if action in checks:
                self._borrowed[action, preload] = next(_wider(preload, preloads), preload)
        for preload in dict.fromkeys(self._borrowed.get(entry, entry[1]) for entry in own.items()):
            self._pool.warm(preload)

    def preload(self, action: Action, root: Path) -> tuple[str, ...]:
        """The modules of the fork server that runs an action, for the user's code as it is now."""
        own = self._own_preload(action, root)
        return self._borrowed.get((action, own), own)

    def ready(self, action: Action, lookup: CacheLookup) -> None:
        """Note that an action's inputs are all known, so that a check goes by this build's trace."""
        if action in self._later:
            self._later[action] = later_packages(action, lookup)

    def drop_later_imports(self, action: Action) -> bool:
        """Leave a check to import by itself what its code does not begin with. False if it did so anyway."""
        return bool(self._later.pop(action, None))

    def ran(self, action: Action, lookup: CacheLookup, *, failed: bool) -> None:
        """Reserve an action's slot for its consumers or, if it failed, until the build decides to go on."""
        if failed:
            self._limits.expect(action, math.inf)
        else:
            self._expect_consumers(action, lookup)

    def done(self, action: Action, lookup: CacheLookup) -> None:
        """Note that an action needs no more work, whether it ran, was a hit or failed."""
        if action in lookup.resolved:
            self._expect_consumers(action, lookup)
        self._limits.forget(action)
        with self._guard:
            (alike := self._unfinished[action.preload]).discard(action)
            if self._owns_pool and not alike:
                left, root = set().union(*self._unfinished.values()), lookup.snapshot.context.root
                self._pool.keep_only([self.preload(other, root) for other in left])

    def _expect_consumers(self, action: Action, lookup: CacheLookup) -> None:
        for consumer in self._consumers[action]:
            if all(source is action or source in lookup.resolved for source in consumer.upstream):
                self._limits.expect(consumer, self.priority(consumer))

    def _own_preload(self, action: Action, root: Path) -> tuple[str, ...]:
        names = leading_packages(action, root).union(self._later.get(action, ()))
        modules = (module for name, module in action.known_packages.items() if module and name in names)
        return tuple(dict.fromkeys([*action.preload, *modules]))


def _wider(preload: tuple[str, ...], others: Iterable[tuple[str, ...]]) -> Iterator[tuple[str, ...]]:
    """The preloads among `others` that end in the same module as `preload`, and import more before it."""
    return (other for other in others if other[-1:] == preload[-1:] and set(other) > set(preload))
