"""What each action last came to in this checkout. No-ops and explanations work from it."""

from collections.abc import Mapping
from contextlib import suppress

from modelmake.core.base.hashing import hash_json
from modelmake.core.graph.action import Action
from modelmake.core.inputs.keys import InputValue, InputValues
from modelmake.core.inputs.resolution import Resolution
from modelmake.core.store.index import Index
from modelmake.core.store.records import ReadSet, Record, record_name


class LastResults:
    """With `remember=False` it is only read, so that a forecast does not change the next build's reasons."""

    def __init__(self, index: Index, *, remember: bool) -> None:
        self._index = index
        self._remember = remember
        self._before: dict[Action, Resolution | None] = {}
        self._read_sets: dict[str, ReadSet | None] = {}

    def last(self, action: Action) -> Resolution | None:
        """As it was when this build started."""
        if action not in self._before:
            self._before[action] = self._load(action)
        return self._before[action]

    def save(self, action: Action, resolution: Resolution) -> None:
        if not self._remember or resolution is self.last(action):
            return
        identity = hash_json(resolution.read_set)
        record = resolution.record
        fields = [resolution.inputs, identity, record.outputs, record.notes, resolution.causes]
        optional = {"warnings": record.warnings, "fault": resolution.fault}
        document = [resolution.key, *fields, resolution.peak_memory, record.seconds, optional]
        self._index.save_action(action.target, name_of(action), document, identity, resolution.read_set)

    def _load(self, action: Action) -> Resolution | None:
        try:
            document = self._index.action(name_of(action))
            key, inputs, identity, outputs, notes, causes, peak_memory, seconds, *rest = document
            optional = rest[0] if rest else {}
            if identity not in self._read_sets:
                read_set = self._index.read_set(identity)
                self._read_sets[identity] = read_set if hash_json(read_set) == identity else None
            if (read_set := self._read_sets[identity]) is None:
                return None
            warnings, fault = tuple(optional.get("warnings", ())), optional.get("fault")
            record = Record(outputs, notes, seconds=float(seconds), warnings=warnings)
            return Resolution(key, _inputs(inputs), read_set, record, tuple(causes), peak_memory, fault)
        except (TypeError, ValueError, AttributeError):
            return None


def _inputs(document: Mapping[str, list[str]]) -> InputValues:
    return {where: InputValue(*entry) for where, entry in document.items()}


def name_of(action: Action) -> str:
    return f"{action.target}:{action.label}"


def last_record(index: Index, action: str) -> str | None:
    """The name of the record that the action with this name last came to."""
    with suppress(TypeError, ValueError):
        key, _, identity, *_ = index.action(action)
        return record_name(key, index.read_set(identity))
    return None
