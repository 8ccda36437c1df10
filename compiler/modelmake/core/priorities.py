"""Which action is the most urgent: the one with the longest known path from its start to the build's end."""

from collections import defaultdict
from collections.abc import Sequence

from modelmake.core.action import Action
from modelmake.core.history import History

# An action that has never run here is taken to be as slow as it is heavy: a trace, about five seconds.
_BYTES_A_SECOND = 150 << 20


class Priorities:
    def __init__(self) -> None:
        self.consumers: defaultdict[Action, list[Action]] = defaultdict(list)
        self._seconds: dict[Action, float] = {}

    def add(self, actions: Sequence[Action], history: History) -> None:
        """`actions` are those that have no result yet, each after its upstream ones."""
        for action in reversed(actions):
            last = history.last(action)
            own = last.record.seconds if last else action.memory.base / _BYTES_A_SECOND
            self._seconds[action] = own + max(map(self.of, self.consumers[action]), default=0.0)
            for source in action.upstream:
                self.consumers[source].append(action)

    def of(self, action: Action) -> float:
        return self._seconds.get(action, 0.0)
