"""Counts how often a lossy artifact makes the source's choices: its best class, top-k, labels and flags."""

import re
from dataclasses import dataclass, field

import numpy as np

from modelmake.runtime.model import Array, is_float
from modelmake.stages.verify import compare
from modelmake.stages.verify.cases import Case
from modelmake.stages.verify.subject import Ranking, Traits

# Two scores are a near tie within this share of the best one's usual lead over the mean,
_TIE_OF_LEAD = 0.03
# or within this share of the standard deviation of all scores.
_TIE_OF_DEVIATION = 0.01
_CLASSES = re.compile(r"logit|prob|softmax|class|label|(?<![a-z])(cls|seg|segmentation)(?![a-z])")
_FEATURES = re.compile(r"embed|feat|hidden|pool|latent|state|vector|box|coord|point|regress|depth|present")
_SOFTMAX = ("Softmax", "LogSoftmax")
# An output with a name that says nothing is taken for an embedding if it is this wide, and a multiple of 16.
_NARROWEST_EMBEDDING = 32
_ALIKE = 10


@dataclass
class Agreement:
    """The choices of one output, over all cases."""

    case: Case
    """The first in which they differ, or else the first of all."""
    total: int = 0
    _wrong: int = 0
    _regrets: list[Array] = field(default_factory=list)
    """For each choice that differs, how much lower the source scores it than its own."""
    _lead: Array = field(default_factory=lambda: np.zeros(3))
    """The number of rows, and the sums of their leads and of their variances."""

    @property
    def share(self) -> float:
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
        """Each row along the last axis is a set."""
        ours, theirs = (side.reshape(-1, side.shape[-1]) for side in (actual, expected))
        found = sum(len(np.intersect1d(*rows)) for rows in zip(ours, theirs, strict=True))
        self.add(case, expected.size - found, expected.size)

    def add_ranked(self, case: Case, actual: Array, ranking: Ranking, total: int | None = None) -> None:
        """`ranking` has the source's scores and indices. By default all of its choices count."""
        scores, theirs, ours = (
            np.moveaxis(array, ranking.axis, -1).reshape(-1, array.shape[ranking.axis])
            for array in (ranking.scores, ranking.indices, actual.reshape(ranking.indices.shape))
        )
        scores, ours = scores.astype(np.float64), ours.astype(np.int64)
        valid = (ours >= 0) & (ours < scores.shape[1])
        # Sorted by score, two sets are equal place by place. A sort of all the scores is no set.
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
        if differing.size and not (self._wrong or self._regrets):
            self.case = case
        self._regrets += [differing] if differing.size else []
        self.add(case, int(np.count_nonzero(~valid)), ours.size if total is None else total)
        masked = np.ma.masked_array(scores, ~compare.ordinary(scores, scores))
        leads = np.abs(masked[np.arange(len(scores)), theirs[:, 0]] - masked.mean(1)).filled(0)
        self._lead += [len(scores), leads.sum(), len(scores) * np.ma.filled(masked.var(), 0)]


def class_axis(name: str, scores: Array, traits: Traits) -> int | None:
    """The axis of the classes, if a float output looks like a classifier's."""
    if scores.ndim < 2 or traits.is_reordered or traits.picks_rows:
        return None
    name, values = name.lower(), compare.widened(scores)
    if not _CLASSES.search(name) and _FEATURES.search(name):
        return None
    if (axis := compare.summing_axis(values)) is not None:
        return axis
    if _CLASSES.search(name) or traits.last_operator in _SOFTMAX:
        return _likely_axis(scores.shape, traits)
    width = scores.shape[1]
    if scores.ndim > 2 or width < 2 or traits.last_operator not in (None, "Gemm", "MatMul", "Add", "Mul"):
        return None
    is_embedding = width >= _NARROWEST_EMBEDDING and width % 16 == 0
    is_embedding |= np.allclose(np.linalg.norm(values, axis=1), 1, atol=1e-2)
    # Measures in different units are no scores to choose among.
    sizes = np.abs(values).max(0)
    is_mixed = (len(values) > 1 and sizes.max() > _ALIKE * np.median(sizes)) or np.median(
        sizes
    ) > _ALIKE**2 * sizes.min()
    return None if is_embedding or (is_mixed and width < _NARROWEST_EMBEDDING) else 1


def _likely_axis(shape: tuple[int, ...], traits: Traits) -> int | None:
    """Classes are last, but in a map whose second axis is shorter or whose last follows an input's."""
    last = len(shape) - 1
    is_dynamic = traits.shape is not None and len(traits.shape) > 2 and isinstance(traits.shape[-1], str)
    axis = (
        1
        if is_dynamic or (last > 2 and shape[1] <= shape[last]) or (last > 2 and shape[2] == shape[3])
        else last
    )
    return axis if shape[axis] > 1 else None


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
    """Where either side has another value than the source's commonest."""
    values, counts = np.unique(expected, return_counts=True)
    background = values[counts.argmax()]
    return np.asarray((expected != background) | (actual != background))


def ranking_among(outputs: dict[str, Array], indices: Array) -> Ranking | None:
    """Where no graph tells, the other output whose best scores `indices` are."""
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
