"""Counts how often a lossy artifact makes the source's choices: its best class, top-k, labels and flags."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from modelmake.runtime.tensors import Array, is_float
from modelmake.stages.verify import compare
from modelmake.stages.verify.cases import Case
from modelmake.stages.verify.channel_layouts import ENOUGH_VALUES
from modelmake.stages.verify.subject import Ranking

# Two scores are a near tie within this share of the best one's usual lead over the mean,
_TIE_OF_LEAD = 0.03
# or within this share of the standard deviation of all scores.
_TIE_OF_DEVIATION = 0.01


@dataclass
class Agreement:
    """The count of one output's choices that equal the source's, over all cases."""

    case: Case
    """The first case in which a choice differs, or else the first of all."""
    total: int = 0
    _wrong: int = 0
    _regrets: list[Array] = field(default_factory=list)
    """For each choice that differs, how much lower the source scores it than the source's own choice."""
    _lead: Array = field(default_factory=lambda: np.zeros(3))
    """The number of rows, the sum of their best scores' leads over the mean, and that of their variances."""

    @property
    def share(self) -> float:
        """The share of choices that equal the source's, or are in a near tie with it."""
        rows, lead, variance = self._lead
        tie = max(_TIE_OF_LEAD * lead / rows, _TIE_OF_DEVIATION * (variance / rows) ** 0.5) if rows else 0
        wrong = self._wrong + sum(int(np.count_nonzero(~(regrets <= tie))) for regrets in self._regrets)
        return 1 - wrong / max(self.total, 1)

    def add(self, case: Case, wrong: int, total: int) -> None:
        if wrong and not (self._wrong or self._regrets):
            self.case = case
        self._wrong += wrong
        self.total += total

    def add_sets(self, case: Case, actual: Array, expected: Array) -> None:
        """Count choices whose order along the last axis does not matter."""
        ours, theirs = (side.reshape(-1, side.shape[-1]) for side in (actual, expected))
        found = sum(len(np.intersect1d(*rows)) for rows in zip(ours, theirs, strict=True))
        self.add(case, expected.size - found, expected.size)

    def add_ranked(self, case: Case, actual: Array, ranking: Ranking, total: int | None = None) -> None:
        """Count choices by the source's scores and indices in `ranking`. By default, `total` is all."""
        scores, theirs, ours = (
            np.moveaxis(array, ranking.axis, -1).reshape(-1, array.shape[ranking.axis])
            for array in (ranking.scores, ranking.indices, actual.reshape(ranking.indices.shape))
        )
        scores, ours = scores.astype(np.float64), ours.astype(np.int64)
        valid = (ours >= 0) & (ours < scores.shape[1])
        # In a top-k, any of the source's k best is right. In a full sort, each place has its own score.
        picked, best = (np.take_along_axis(scores, at, 1) for at in (ours * valid, theirs.astype(np.int64)))
        with np.errstate(invalid="ignore"):
            if theirs.shape[1] < scores.shape[1]:
                regrets = np.maximum(best.min(1, keepdims=True) - picked, picked - best.max(1, keepdims=True))
            else:
                regrets = np.abs(picked - best)
        order = np.argsort(ours, 1, kind="stable")
        repeats = np.diff(np.take_along_axis(ours, order, 1), axis=1, prepend=-1) == 0
        np.put_along_axis(valid, order, np.take_along_axis(valid, order, 1) & ~repeats, 1)
        differing = regrets[valid & (regrets > 0)]
        if differing.size:
            if not (self._wrong or self._regrets):
                self.case = case
            self._regrets.append(differing)
        self.add(case, int(np.count_nonzero(~valid)), ours.size if total is None else total)
        masked = np.ma.masked_array(scores, ~compare.ordinary(scores, scores))
        leads = np.abs(masked[np.arange(len(scores)), theirs[:, 0]] - masked.mean(1)).filled(0)
        self._lead += [len(scores), leads.sum(), len(scores) * np.ma.filled(masked.var(), 0)]


@dataclass
class BestClasses:
    """How often each class is the best, in the source and in the artifact."""

    source: Counter[int] = field(default_factory=Counter)
    artifact: Counter[int] = field(default_factory=Counter)

    def add(self, actual: Array, expected: Array) -> None:
        for counter, classes in ((self.artifact, actual), (self.source, expected)):
            values, counts = np.unique(classes, return_counts=True)
            counter.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))

    def have_collapsed(self, agreement: Agreement) -> bool:
        """Whether the source gives several classes and the artifact one, by more than a few near ties."""
        if len(self.artifact) > 1 or len(self.source) < 2:
            return False
        total = self.source.total()
        return agreement.share < 1 or is_common(total - max(self.source.values()), total)


def is_common(count: float, total: float) -> bool:
    """Whether `count` choices among `total` are too many to have been flipped by chance."""
    return count >= max(ENOUGH_VALUES, total / 10)


def best_classes(actual: Array, expected: Array, axis: int, kept: Array | None) -> tuple[Array, Ranking]:
    """The artifact's best classes, and the source's. `kept` tells real tokens from padding."""
    ours, theirs = (np.moveaxis(compare.widened(side), axis, -1) for side in (actual, expected))
    if kept is not None and expected.ndim == 2:
        # The classes are the tokens, as in question answering.
        ours, theirs = (np.where(kept, side, -np.inf) for side in (ours, theirs))
    elif kept is not None and axis > 1:
        ours, theirs = ours[kept][None], theirs[kept][None]
    return ours.argmax(-1), Ranking(theirs, theirs.argmax(-1, keepdims=True), theirs.ndim - 1)


def foreground(actual: Array, expected: Array) -> Array:
    """A mask of the places where either side has another value than the source's commonest."""
    values, counts = np.unique(expected, return_counts=True)
    background = values[counts.argmax()]
    return np.asarray((expected != background) | (actual != background))


def ranking_among(outputs: dict[str, Array], indices: Array) -> Ranking | None:
    """The ranking behind `indices`, if they are those of the best scores in another output."""
    for scores in outputs.values():
        if is_float(scores.dtype) and scores.ndim and scores.shape[-1] > 1 and indices.size:
            rows = scores.shape[:-1]
            if rows in (indices.shape, indices.shape[:-1]):
                picks = indices.reshape(*rows, -1)
                best = np.argsort(-compare.widened(scores), -1, kind="stable")[..., : picks.shape[-1]]
                if np.array_equal(best, picks):
                    return Ranking(scores, picks, scores.ndim - 1)
    return None


def looks_like_sets(indices: Array) -> bool:
    """Whether each row may be a top-k: it repeats no index, and is no order of all of them."""
    if indices.ndim < 2 or indices.shape[-1] < 2 or indices.dtype.kind not in "iu":
        return False
    is_distinct = (np.diff(np.sort(indices, -1), axis=-1) != 0).all()
    return bool(is_distinct and not (indices.max(-1) == indices.shape[-1] - 1).all())
