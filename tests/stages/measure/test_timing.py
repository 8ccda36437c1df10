"""The statistics of timing, on a clock that the test turns."""

import random

import pytest

from modelmake.stages.measure import timing


@pytest.mark.parametrize("seed", range(10))
def test_a_speedup_is_found_through_noise_that_drifts_and_bursts(monkeypatch, seed):
    draw, now = random.Random(seed), [0.0]
    monkeypatch.setattr(timing.time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(timing.time, "monotonic", lambda: now[0])

    def taking(seconds):
        def call():
            # The machine is three times as slow in every other tenth of a second, and often stalls.
            slowdown = 3 if int(now[0] * 10) % 2 else 1
            now[0] += seconds * slowdown * draw.uniform(1, 1.1) + (0.02 if draw.random() < 0.2 else 0)

        return call

    first, same, faster = timing.time_in_turns([taking(0.002), taking(0.002), taking(0.001)], print)
    assert 0.8 < same.speedup.spread[0] < 1 < same.speedup.spread[1] < 1.25
    assert 1.6 < faster.speedup.spread[0] < 2 < faster.speedup.spread[1] < 2.5
    assert first.milliseconds.spread[0] < 2.1 < first.milliseconds.spread[1]
