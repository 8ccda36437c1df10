"""Times calls on a machine that may be busy with other work.

The sides take turns in short rounds, so that both meet the same noise, and a speedup is taken within each
round. Noise only ever adds time, so a turn counts as its fastest call.
"""

import gc
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

_TURN_SECONDS = 0.004
_FEWEST_ROUNDS, _ENOUGH_ROUNDS = 7, 25
_SHORTEST, _LONGEST = 0.5, 15.0
# Two copies of one model differ by about this much, through where their memory happens to lie.
_LEAST_SPREAD = 0.05
# The normal quantile for a confidence of 99.9%.
_QUANTILE = 3.29


class Figure(NamedTuple):
    """A median, and the range that it is known to lie in."""

    value: float
    spread: tuple[float, float]


class Timing(NamedTuple):
    """The milliseconds of one side's call, and how many times as fast as the first side it is."""

    milliseconds: Figure
    speedup: Figure


def time_in_turns(calls: Sequence[Callable[[], object]], progress: Callable[[str], None]) -> list[Timing]:
    """Time each call, until the speedups are known closely or the time is up."""
    # The first calls allocate memory and choose kernels.
    slowest = max(_fastest(call, 2) for call in calls)
    count = max(3 if slowest < 0.1 else 1, int(_TURN_SECONDS / slowest))
    times: list[list[float]] = [[] for _ in calls]
    began = told = time.monotonic()
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        while not _is_enough(times, time.monotonic() - began):
            # The side that goes first changes, since it may warm or cool the caches for the next.
            for side in sorted(range(len(calls)), reverse=len(times[0]) % 2 == 1):
                times[side].append(1000 * _fastest(calls[side], count))
            if time.monotonic() - told > 1:
                told = time.monotonic()
                progress(f"timing, round {len(times[0])}")
    finally:
        if was_collecting:
            gc.enable()
    return [Timing(_time(own), _speedup(own, times[0])) for own in times]


def _fastest(call: Callable[[], object], count: int) -> float:
    best = math.inf
    for _ in range(count):
        start = time.perf_counter()
        call()
        best = min(best, time.perf_counter() - start)
    return best


def _is_enough(times: Sequence[list[float]], seconds: float) -> bool:
    rounds = len(times[0])
    if seconds > _LONGEST:
        return rounds >= _FEWEST_ROUNDS
    if seconds < _SHORTEST or rounds < _ENOUGH_ROUNDS:
        return False
    intervals = (_interval(_ratios(own, times[0])) for own in times)
    return all(high / low <= 1 + _LEAST_SPREAD for low, high in intervals)


def _time(times: Sequence[float]) -> Figure:
    """A time has no other side to cancel the noise. Its spread reaches from the best round to a bad one."""
    ordered = sorted(times)
    return _widened(
        statistics.median(ordered), ordered[0], max(ordered[len(ordered) * 3 // 4], _interval(times)[1])
    )


def _speedup(own: Sequence[float], first: Sequence[float]) -> Figure:
    ratios = _ratios(own, first)
    return _widened(statistics.median(ratios), *_interval(ratios))


def _ratios(own: Sequence[float], first: Sequence[float]) -> list[float]:
    return [theirs / ours for ours, theirs in zip(own, first, strict=True)]


def _interval(values: Sequence[float]) -> tuple[float, float]:
    """A confidence interval of the median, from ranks. It assumes nothing about the noise's distribution."""
    ordered = sorted(values)
    rank = max(int((len(ordered) - _QUANTILE * math.sqrt(len(ordered))) / 2) - 1, 0)
    return ordered[rank], ordered[-1 - rank]


def _widened(value: float, low: float, high: float) -> Figure:
    return Figure(value, (low / (1 + _LEAST_SPREAD), high * (1 + _LEAST_SPREAD)))
