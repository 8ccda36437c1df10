"""A row of a table or of a data set, before the model's preprocessor has seen it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

from modelmake.stages.samples.arrays import Sample


@dataclass(frozen=True)
class Row:
    source: str
    """The label of the table, folder or data set."""
    label: str
    cells: Mapping[str, Any]
    beside: Path | None = None
    """The file that the paths in its cells are relative to."""
    target: Any = None
    """What a metric holds the model's answer to, such as the name of an image's folder."""
    classes: Sequence[str] = ()
    """For such an image, the names of all the folders, sorted."""
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For each column of a data set that holds class numbers, the names that they stand for there."""

    @property
    def is_empty(self) -> bool:
        return all(
            value is None or (isinstance(value, str) and not value.strip()) for value in self.cells.values()
        )


Item: TypeAlias = Row | Sample
