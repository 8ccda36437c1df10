"""Looks ahead in a build: which action is the most urgent, and which imports can start now."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence

from modelmake.core.cache.lookup import CacheLookup
from modelmake.core.graph.action import Action
from modelmake.core.run.limits import JobLimits
from modelmake.core.worker.pool import Pool

# An action that has never run here is taken to be as slow as it is heavy: a trace, about five seconds.
_BYTES_A_SECOND = 150 << 20


class Priorities:
    def __init__(self, limits: JobLimits, pool: Pool) -> None:
        self._limits = limits
        self._pool = pool
        self._consumers: defaultdict[Action, list[Action]] = defaultdict(list)
        self._seconds: dict[Action, float] = {}
        self._borrowed: dict[Action, tuple[str, ...]] = {}

    def order(self, actions: Sequence[Action], lookup: CacheLookup) -> list[Action]:
        """Put the most urgent first. `actions` have no result yet, and each is after its upstream ones."""
        for action in reversed(actions):
            last = lookup.last_results.last(action)
            own = last.record.seconds if last else action.memory.base / _BYTES_A_SECOND
            self._seconds[action] = own + max(map(self.priority, self._consumers[action]), default=0.0)
            for source in action.upstream:
                self._consumers[source].append(action)
        ordered = sorted(actions, key=self.priority, reverse=True)
        for action in [action for action in ordered if _is_ready(action, lookup)][: self._limits.jobs]:
            self._limits.expect(action, self.priority(action))
        return ordered

    def priority(self, action: Action) -> float:
        """The longest known path from its start to the end of the build, in seconds."""
        return self._seconds.get(action, 0.0)

    def warm_likely(self, actions: Sequence[Action], checks: Container[Action], lookup: CacheLookup) -> None:
        """Imports take seconds, so they start now for the actions that are sure, or all but sure, to run."""
        likely = [
            a for a in actions if _is_ready(a, lookup) or a in checks or not lookup.last_results.last(a)
        ]
        self.warm(likely, checks)

    def warm(self, actions: Sequence[Action], checks: Container[Action]) -> None:
        """A check may use a server that has imported more than it needs, as no manifest lists its reads."""
        preloads = dict.fromkeys([*self._pool.preloads, *(action.preload for action in actions)])
        for action in actions:
            if action in checks:
                self._borrowed[action] = next(_wider(action.preload, preloads), action.preload)
        for preload in dict.fromkeys(map(self.preload, actions)):
            self._pool.warm(preload)

    def preload(self, action: Action) -> tuple[str, ...]:
        return self._borrowed.get(action, action.preload)

    def ran(self, action: Action, lookup: CacheLookup, *, failed: bool) -> None:
        """Keep its place for what follows from it, or until the build has decided whether to go on."""
        if failed:
            self._limits.expect(action, math.inf)
        else:
            self._expect_consumers(action, lookup)

    def passed(self, action: Action, lookup: CacheLookup) -> None:
        """It has been dealt with, whether or not it ran."""
        if action in lookup.resolved:
            self._expect_consumers(action, lookup)
        self._limits.forget(action)

    def _expect_consumers(self, action: Action, lookup: CacheLookup) -> None:
        for consumer in self._consumers[action]:
            if all(source is action or source in lookup.resolved for source in consumer.upstream):
                self._limits.expect(consumer, self.priority(consumer))


def _is_ready(action: Action, lookup: CacheLookup) -> bool:
    return all(source in lookup.resolved for source in action.upstream)


def _wider(preload: tuple[str, ...], others: Iterable[tuple[str, ...]]) -> Iterator[tuple[str, ...]]:
    """Those that import more on their way to the same module, and so would import that a second time."""
    return (other for other in others if other[-1:] == preload[-1:] and set(other) > set(preload))
