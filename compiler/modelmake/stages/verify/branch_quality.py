"""Judges a lossy artifact in a branch that no sample takes, on cases that are made from the samples.

Such cases may lie outside what was calibrated. So a loss there is inconclusive, and not a failure.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from modelmake.runtime.arrays import tensors_in
from modelmake.runtime.errors import ModelError
from modelmake.runtime.tensors import Array
from modelmake.stages.verify.cases import Case
from modelmake.stages.verify.compare import is_inexact
from modelmake.stages.verify.interface import Traits
from modelmake.stages.verify.judge import Judge, Mismatch
from modelmake.stages.verify.subject import Subject

_FEWEST_ROWS = 4


def meets_limits(subject: Subject, judge: Judge, cases: Sequence[Case]) -> bool:
    """Whether `cases` would pass as samples, and vary enough to have failed. `judge` must be unused."""
    seen: dict[str, list[Array]] = {}
    try:
        for case in cases:
            as_sample = replace(case, is_real=True, is_altered=False)
            actual = subject.run(case.feeds)
            for name in filter(judge.covers, case.expected):
                ours = dict(tensors_in(name, actual[name]))
                for label, expected in tensors_in(name, case.expected[name]):
                    if label not in ours or ours[label].shape != expected.shape:
                        return False
                    judge.judge(as_sample, label, ours[label], expected, subject.traits.get(name, Traits()))
                    seen.setdefault(label, []).append(expected)
        if not (seen and all(map(_varies, seen.values()))):
            return False
        judge.conclude()
    except (Mismatch, ModelError) as error:
        print(f"In a branch that no sample takes: {error}")
        return False
    return not judge.doubts


def _varies(outputs: Sequence[Array]) -> bool:
    """Whether an output has enough different rows for a wrong scale or a constant to show."""
    rows = [row.tobytes() for output in outputs for row in _rows(output)]
    # Labels may have no more than two values.
    fewest_different = _FEWEST_ROWS if is_inexact(outputs[0]) else 2
    return len(rows) >= _FEWEST_ROWS and len(set(rows)) >= fewest_different


def _rows(output: Array) -> Array:
    """The vectors along the last axis that have no NaN or infinity."""
    rows = output.reshape(-1, output.shape[-1] if output.ndim > 1 and output.size else 1)
    return rows[np.isfinite(rows).all(1)] if is_inexact(rows) else rows
