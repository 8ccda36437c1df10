"""Turns labels into the numbers of a model's classes."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from modelmake.core.base.errors import StageError, suggest
from modelmake.stage_args.measure import NAME_KEYS
from modelmake.stages.measure.examples import Example
from modelmake.stages.measure.loading import Loaded
from modelmake.stages.samples.columns import plain

OWN_FUNCTION = 'measure with a function of your own: Metric("file.py:fn", ...)'
_MOST_LISTED = 12


class Classes:
    """A model's classes. Their names come from its metadata, or from its config."""

    def __init__(self, loaded: Loaded, declared: Mapping[str, str]) -> None:
        self._names = _names_in(loaded.model.metadata) or _names_in(declared) or _names_in(loaded.config)
        # A name such as "tench, Tinca tinca" also goes by each of its parts, if no other class has that.
        parts = [(plain(part), number) for number, name in self._names.items() for part in name.split(",")]
        counts = Counter(part for part, _ in set(parts))
        self._numbers = {part: number for part, number in parts if counts[part] == 1}
        self._numbers |= {plain(name): number for number, name in self._names.items()}
        self._numbers |= {name: number for number, name in self._names.items()}
        # With classes called "1" to "5", a "0" is a mistake and not the first of them.
        self._names_are_numbers = any(name.isdecimal() and int(name) != n for n, name in self._names.items())
        self._asked: Sequence[str] = ()
        self._answer = False

    def name(self, number: int) -> str | int:
        return self._names.get(number, number)

    def number(self, example: Example, count: int | None) -> int:
        """The class of an example, among `count` classes if that is known."""
        count = count or len(self._names) or None
        is_array, label = isinstance(example.label, np.ndarray | np.generic), label_of(example, count)
        if example.classes and self._go_by_order(example, count):
            return example.classes.index(label)
        # A data set may number the same classes in another order than the model does.
        if isinstance(label, int) and 0 <= label < len(example.names) and self._knows(example.names):
            label = example.names[label]
        number = None
        if not is_array or isinstance(label, str):
            number = self._numbers.get(str(label), self._numbers.get(plain(str(label))))
        if number is None and (is_array or not self._names_are_numbers):
            number = _whole_number(label)
        if number is None or number < 0 or (count and number >= count):
            raise StageError(
                f"{example.place} has the label {label!r}, which fits no class."
                f"{suggest(str(label), self._names.values()) if isinstance(label, str) else ''}\n"
                + self._remedy(example, count)
            )
        return number

    def _go_by_order(self, example: Example, count: int | None) -> bool:
        """Whether folders stand for the classes in sorted order, as in torchvision's `ImageFolder`."""
        if count not in (None, len(example.classes)):
            return False
        are_numbers = sorted(example.classes, key=len) == [str(n) for n in range(len(example.classes))]
        is_named = self._knows(example.classes)
        return not (are_numbers or is_named or (count is None and all(map(str.isdecimal, example.classes))))

    def _knows(self, names: Sequence[str]) -> bool:
        """Whether at least half of these are names of its classes. Each example of a data set asks again."""
        if names is not self._asked:
            known = sum(plain(name) in self._numbers for name in names)
            self._asked, self._answer = names, 2 * known >= len(names)
        return self._answer

    def _remedy(self, example: Example, count: int | None) -> str:
        ways = [] if self._names_are_numbers else [f"a number from 0 {f'to {count - 1}' if count else 'up'}"]
        if names := list(self._names.values()):
            more = f", and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
            ways.append(f"one of: {', '.join(names[:_MOST_LISTED])}{more}")
        remedy = f"A label is {' or '.join(ways)}."
        if example.classes:
            return f"{remedy} Other folder names count in sorted order if there is a folder for each class."
        return remedy if names else f'{remedy} For names, give the model metadata={{"labels": [...]}}.'


def label_of(example: Example, count: int | None = None) -> Any:
    """An example's label as one plain value. A one-hot row of `count` classes becomes its number."""
    label = example.label
    if isinstance(label, np.ndarray | np.generic | list):
        values = np.asarray(label).ravel()
        is_one_hot = (
            len(values) == count and values.dtype.kind in "biuf" and sorted(values[values != 0]) == [1]
        )
        if len(values) != 1 and not is_one_hot:
            raise StageError(
                f"{example.place} has a label of {len(values)} values, and this metric takes one.\n"
                f"Correct it, or {OWN_FUNCTION}."
            )
        label = values.tolist()[0] if len(values) == 1 else int(values.argmax())
    label = label.decode(errors="replace") if isinstance(label, bytes) else label
    if label is None or label != label or not str(label).strip():
        raise StageError(f"{example.place} has no label.\nGive it one, or remove it.")
    return label.strip() if isinstance(label, str) else label


def _whole_number(label: object) -> int | None:
    text = {"true": "1", "false": "0"}.get(str(label).lower(), str(label))
    match = re.fullmatch(r"(-?[0-9]{1,18})(?:[.,]0*)?", text)
    return int(match[1]) if match else None


def _names_in(settings: Mapping[str, Any]) -> dict[int, str]:
    """The names of the classes, from a list or a dict by number. Metadata holds those as JSON."""
    for value in filter(None, map(settings.get, NAME_KEYS)):
        with suppress(ValueError):
            value = json.loads(value) if isinstance(value, str) else value
            if isinstance(value, list | dict):
                entries = enumerate(value) if isinstance(value, list) else value.items()
                return dict(sorted((int(number), str(name)) for number, name in entries))
    return {}
