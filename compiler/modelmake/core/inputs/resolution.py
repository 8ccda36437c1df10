"""An action's result, together with the key and the read set that it is valid for."""

from modelmake.core.base.frozen import frozen
from modelmake.core.inputs.keys import InputValues
from modelmake.core.store.records import ReadSet, Record


@frozen
class Resolution:
    """The record that an action was resolved to, by a cache hit or by running it."""

    key: str
    inputs: InputValues
    read_set: ReadSet
    record: Record
    causes: tuple[str, ...]
    """What had changed since the action's previous resolution."""
    peak_memory: int = 0
    fault: str | None = None
    """The fault of the machine that the result came from, if any. It is then never stored, shared or hit."""
