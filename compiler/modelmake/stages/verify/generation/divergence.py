"""The judge of a lossy language model, which goes by its distribution of the next token."""

from typing import Any

import numpy as np

from modelmake.runtime.tensors import Array
from modelmake.stages.verify.cases import Case
from modelmake.stages.verify.compare import Tolerance, floored, rounded
from modelmake.stages.verify.exact import ExactJudge
from modelmake.stages.verify.generation.texts import Text
from modelmake.stages.verify.interface import Traits
from modelmake.stages.verify.judge import LOSS_REMEDY, Judge, Mismatch, without_real_data

_ROWS_AT_ONCE = 16


class DivergenceJudge(Judge):
    """Holds the mean Kullback-Leibler divergence from the source, over the real tokens, to `max_kl`."""

    def __init__(self, max_kl: float, tolerance: Tolerance, *, has_samples: bool, remedy: str = "") -> None:
        super().__init__()
        self._max_kl, self._has_samples, self._remedy = max_kl, has_samples, remedy or LOSS_REMEDY
        self._bounds = None if tolerance.is_default else ExactJudge(tolerance)
        self._divergences: list[Array] = []
        self._agreeing = 0
        self._worst: tuple[float, Case] | None = None

    def counts(self, case: Case) -> bool:
        return case.is_real == self._has_samples

    def judge(self, case: Case, name: str, actual: Array, expected: Array, traits: Traits) -> None:
        if not np.isfinite(actual).all() and (~np.isfinite(actual) & np.isfinite(expected)).any():
            raise Mismatch(f'output "{name}" is not finite in the artifact', case, remedy=self._remedy)
        if name != "logits" or not self.counts(case):
            return
        if self._bounds:
            self._bounds.judge(case, name, actual, expected, traits)
        kept = Text.of(case.feeds).mask[:, -expected.shape[1] :].astype(bool)
        ours, theirs = actual[kept], expected[kept]
        pieces = (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(ours), _ROWS_AT_ONCE))
        self._divergences.append(each := np.concatenate([divergence(theirs[p], ours[p]) for p in pieces]))
        self._agreeing += int((ours.argmax(-1) == theirs.argmax(-1)).sum())
        if self._worst is None or not each.mean() <= self._worst[0]:
            self._worst = float(each.mean()), case

    def excuses_shape(self, case: Case, name: str, actual: Array, expected: Array, traits: Traits) -> bool:
        return False

    def conclude(self) -> dict[str, Any]:
        assert self._worst
        each = np.concatenate(self._divergences)
        mean = max(float(each.mean(dtype=np.float64)), 0.0)
        if self._has_samples and not mean <= self._max_kl:
            raise Mismatch(
                f"its next-token distribution diverges from the source's by {mean:.3g} on average, "
                f"and max_kl is {self._max_kl}",
                self._worst[1],
                remedy=f"{self._remedy} If the loss is acceptable, raise max_kl.",
                over_all=True,
            )
        report = {
            "status": "passed",
            "summary": f"KL {mean:.2g}",
            "kl": rounded(mean),
            "max_kl": self._max_kl,
            "agreement": floored(self._agreeing / len(each), 4),
            "tokens": len(each),
        }
        return report if self._has_samples else without_real_data(report)


def divergence(source: Array, other: Array) -> Array:
    """For each row of logits, the divergence of `other`'s distribution from `source`'s, in nats."""
    ours, theirs = _log_softmax(other), _log_softmax(source)
    # A token that the source rules out adds nothing.
    gaps = np.subtract(theirs, ours, out=np.zeros_like(theirs), where=theirs > -np.inf)
    return np.asarray((np.exp(theirs) * gaps).sum(-1))


def _log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float32) - logits.max(-1, keepdims=True).astype(np.float32)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))
