"""Which part of a data set is read."""

from collections.abc import Sequence
from dataclasses import dataclass

HELD_OUT = ("validation", "valid", "val", "dev", "eval", "test")
"""The usual names of splits that are not trained on, in the order in which a metric prefers them."""

# A data set on the hub may have terabytes, so samples are chosen from these first rows.
_HUB_ROWS = 10_000


@dataclass(frozen=True)
class Selection:
    """A split and a configuration. A metric reads all of the held-out rows, with their labels."""

    split: str | None = None
    config: str | None = None
    is_for_metric: bool = False

    @property
    def splits(self) -> Sequence[str]:
        """The splits to look for, in order."""
        if self.split:
            return [self.split]
        return HELD_OUT if self.is_for_metric else ("train",)

    @property
    def most_hub_rows(self) -> int | None:
        return None if self.is_for_metric else _HUB_ROWS

    @property
    def split_keyword(self) -> str:
        return "split" if self.is_for_metric else "calibration_split"

    @property
    def config_keyword(self) -> str:
        return "config" if self.is_for_metric else "calibration_dataset_config_name"
