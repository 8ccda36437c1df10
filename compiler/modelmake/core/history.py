"""What each action last came to in this checkout. No-ops and explanations work from it."""

from collections.abc import Mapping
from contextlib import suppress

from modelmake.core.action import Action
from modelmake.core.frozen import frozen
from modelmake.core.hashing import hash_json
from modelmake.core.index import Index
from modelmake.core.keys import Fact, Facts
from modelmake.core.reads import Readings
from modelmake.core.records import Record, record_name


@frozen
class Resolution:
    """An action's outputs, with all that they were found to depend on."""

    key: str
    facts: Facts
    readings: Readings
    record: Record
    causes: tuple[str, ...]
    """How it differs from the resolution before it."""
    peak_memory: int = 0
    fault: str | None = None
    """The fault of the machine that it came from, if any. It is then never stored, shared or hit."""


class History:
    """With `remember=False` it is only read, so that a forecast does not change the next build's reasons."""

    def __init__(self, index: Index, *, remember: bool) -> None:
        self._index = index
        self._remember = remember
        self._before: dict[Action, Resolution | None] = {}
        self._readings: dict[str, Readings | None] = {}

    def last(self, action: Action) -> Resolution | None:
        """As it was when this build started."""
        if action not in self._before:
            self._before[action] = self._load(action)
        return self._before[action]

    def save(self, action: Action, resolution: Resolution) -> None:
        if not self._remember or resolution is self.last(action):
            return
        identity = hash_json(resolution.readings)
        record = resolution.record
        fields = [resolution.facts, identity, record.outputs, record.notes, resolution.causes]
        optional = {"warnings": record.warnings, "fault": resolution.fault}
        document = [resolution.key, *fields, resolution.peak_memory, record.seconds, optional]
        self._index.save_action(action.target, name_of(action), document, identity, resolution.readings)

    def _load(self, action: Action) -> Resolution | None:
        try:
            document = self._index.action(name_of(action))
            key, facts, identity, outputs, notes, causes, peak_memory, seconds, *rest = document
            optional = rest[0] if rest else {}
            if identity not in self._readings:
                readings = self._index.readings(identity)
                self._readings[identity] = readings if hash_json(readings) == identity else None
            if (readings := self._readings[identity]) is None:
                return None
            warnings, fault = tuple(optional.get("warnings", ())), optional.get("fault")
            record = Record(outputs, notes, seconds=float(seconds), warnings=warnings)
            return Resolution(key, _facts(facts), readings, record, tuple(causes), peak_memory, fault)
        except (TypeError, ValueError, AttributeError):
            return None


def _facts(document: Mapping[str, list[str]]) -> Facts:
    return {where: Fact(*fact) for where, fact in document.items()}


def name_of(action: Action) -> str:
    return f"{action.target}:{action.label}"


def last_record(index: Index, action: str) -> str | None:
    """The name of the record that the action with this name last came to."""
    with suppress(TypeError, ValueError):
        key, _, identity, *_ = index.action(action)
        return record_name(key, index.readings(identity))
    return None
