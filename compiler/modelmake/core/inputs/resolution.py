"""An action's result, together with the key and the read set that it is valid for."""

from modelmake.core.base.frozen import frozen
from modelmake.core.inputs.keys import InputValues
from modelmake.core.store.records import ReadSet, Record


@frozen
class Resolution:
    """An action's outputs, with all that they were found to depend on."""

    key: str
    inputs: InputValues
    read_set: ReadSet
    record: Record
    causes: tuple[str, ...]
    """How it differs from the resolution before it."""
    peak_memory: int = 0
    fault: str | None = None
    """The fault of the machine that it came from, if any. It is then never stored, shared or hit."""
