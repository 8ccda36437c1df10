"""Each action's last result in this checkout, for look-ups to try first and explanations to compare with."""

from contextlib import suppress

from modelmake.core.base.hashing import hash_json
from modelmake.core.graph.action import Action
from modelmake.core.inputs.keys import InputValue
from modelmake.core.inputs.resolution import Resolution
from modelmake.core.store.index import Index
from modelmake.core.store.records import Record, record_name


class LastResults:
    """The last result of each action, kept in the index.

    With `remember=False` nothing is saved, so that a dry run does not change the next build's reasons.
    """

    def __init__(self, index: Index, *, remember: bool) -> None:
        self._index = index
        self._remember = remember
        self._before: dict[str, Resolution | None] = {}

    def last(self, action: Action) -> Resolution | None:
        """The action's last result from before this build."""
        return self.named(action.name)

    def named(self, name: str) -> Resolution | None:
        """The last result from before this build of the action with this name."""
        if name not in self._before:
            self._before[name] = self._load(name)
        return self._before[name]

    def save(self, action: Action, resolution: Resolution) -> None:
        if not self._remember or resolution is self.last(action):
            return
        identity, record = hash_json(resolution.read_set), resolution.record
        fields = [resolution.inputs, identity, record.outputs, record.notes, resolution.causes]
        optional = {"warnings": record.warnings, "fault": resolution.fault}
        document = [resolution.key, *fields, resolution.peak_memory, record.seconds, optional]
        self._index.save_action(action.target, action.name, document, resolution.read_set)

    def _load(self, name: str) -> Resolution | None:
        with suppress(TypeError, ValueError, AttributeError):
            document = self._index.action(name)
            key, inputs, identity, outputs, notes, causes, peak, seconds, *rest = document
            optional = rest[0] if rest else {}
            warnings = tuple(optional.get("warnings", ()))
            record = Record(outputs, notes, seconds=float(seconds), warnings=warnings)
            inputs = {where: InputValue(*fields) for where, fields in inputs.items()}
            if (read_set := self._index.read_set(identity)) is not None:
                fault = optional.get("fault")
                return Resolution(key, inputs, read_set, record, tuple(causes), peak_memory=peak, fault=fault)
        return None


def last_record(index: Index, action: str) -> str | None:
    """The name of the record of the last result of the action with this name."""
    with suppress(TypeError, ValueError):
        key, _, identity, *_ = index.action(action)
        return record_name(key, index.read_set(identity) or {})
    return None
