"""Estimates the extreme percentiles of a stream of float32 values, in constant memory."""

import numpy as np

from modelmake.runtime.tensors import Array

_OUTSIDE = 1e-5
"""The share of the values that may lie beyond each bound. It is that of ONNX Runtime's own calibration."""
# A bin holds the values that share their sign, their exponent and six more bits, so it is 1.6% wide.
_DROPPED_BITS = 17
_BINS = 1 << 32 - _DROPPED_BITS


class Percentiles:
    """A histogram whose bins widen with the values, so that it needs no range beforehand."""

    def __init__(self) -> None:
        self._counts = np.zeros(_BINS, np.int64)

    def add(self, values: Array) -> None:
        bins = np.ascontiguousarray(values, np.float32).view(np.uint32).ravel() >> _DROPPED_BITS
        self._counts += np.bincount(bins, minlength=_BINS)

    def bounds(self) -> tuple[float, float]:
        """The lowest and the highest, without the rare values beyond them. They take in zero."""
        positive, negative = np.split(self._counts, 2)
        return -self._magnitude(negative), self._magnitude(positive)

    def _magnitude(self, counts: Array) -> float:
        kept = np.count_nonzero(counts[::-1].cumsum() > _OUTSIDE * self._counts.sum())
        return float(np.array(kept << _DROPPED_BITS, np.uint32).view(np.float32))
