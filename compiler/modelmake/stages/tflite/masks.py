"""Attention masks, which hide a score from Softmax with a number that no integer scale could also hold."""

from collections.abc import MutableMapping
from typing import Any

import numpy as np

from modelmake.runtime.tensors import Array
from modelmake.stages.tflite.flatbuffer import Flatbuffer, dtype_of

FILL = -5e3
"""A mask's fill is this or less."""

# Softmax gives a score this far below another less than one step of int16.
_MARGIN = 12.0
_CARRYING = {
    *("ADD", "MUL", "SELECT", "SELECT_V2", "RESHAPE", "TRANSPOSE", "BROADCAST_TO", "EXPAND_DIMS", "TILE"),
    *("SLICE", "STRIDED_SLICE"),
}


def is_fill(values: Array) -> bool:
    return bool(values.any() and ((values == 0) | (values <= FILL)).all())


class Masks:
    def __init__(self, file: Flatbuffer) -> None:
        self._file = file
        self._fills: set[int] = set()
        self.carriers: set[int] = set()
        """The tensors between a fill and its Softmax."""
        users = file.consumers()
        for index, tensor in enumerate(file.main.tensors):
            is_float = dtype_of(tensor) == "float32" and file.is_constant(tensor)
            is_carried = index in users and all(file.kind(user) in _CARRYING for user in users[index])
            if is_float and is_carried and is_fill(file.values(tensor)):
                self._follow(index, users)

    def soften(self, ranges: MutableMapping[str, list[float]]) -> None:
        """Raise the fills to just below the scores, and widen the carriers' `ranges` to hold them."""
        tensors = self._file.main.tensors
        bounds = [ranges[tensors[index].name.decode()] for index in self.carriers]
        gap = max((high - low for low, high in bounds), default=0.0) + _MARGIN
        for index in sorted(self._fills):
            self._file.set_values(tensors[index], np.maximum(self._file.values(tensors[index]), -gap))
        for bound in bounds:
            bound[0] = -gap if bound[0] == bound[1] == 0 else bound[0] - _MARGIN

    def _follow(self, fill: int, users: dict[int, list[Any]]) -> None:
        """A large constant that reaches anything but Softmax is a real value."""
        reached, pending = set(), [fill]
        while pending:
            index = pending.pop()
            kinds = {self._file.kind(user) for user in users.get(index, ())}
            if index in self._file.main.outputs or not kinds <= _CARRYING | {"SOFTMAX"}:
                return
            for user in users.get(index, ()):
                if self._file.kind(user) != "SOFTMAX" and user.outputs[0] not in reached:
                    reached.add(user.outputs[0])
                    pending.append(user.outputs[0])
        self._fills.add(fill)
        self.carriers |= reached
