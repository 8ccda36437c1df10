"""Tells whether a float output holds the scores of classes, and how finely an artifact can give them."""

import re
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from modelmake.runtime.tensors import Array, epsilon
from modelmake.stages.verify import compare
from modelmake.stages.verify.channel_layouts import ENOUGH_VALUES
from modelmake.stages.verify.channels import ALIKE, WIDE, Channels, OutputChannels
from modelmake.stages.verify.interface import Traits

_CLASSES = re.compile(r"logit|prob|softmax|class|label|(?<![a-z])(cls|seg|segmentation)(?![a-z])")
_FEATURES = re.compile(r"embed|feat|hidden|pool|latent|state|vector|box|coord|point|regress|depth|present")
# The words in names that say nothing: a person's placeholders, and what exporters name after a layer.
_PLAIN_WORDS = re.compile(
    r"out(put)?s?|y|res(ult)?s?|pred(iction)?s?|scores?|model|head|final|last|tensor|var(iable)?|val"
    r"|fc|linear|dense|gemm|matmul|addmm|add|mul|identity|sequential|(stateful)?partitionedcall"
)
_SOFTMAX = ("Softmax", "LogSoftmax")
_LINEAR = (None, "Gemm", "MatMul", "MatMulNBits", "Add", "Mul")
# Values that all have one sign and reach this are measures in some unit, and not logits.
_LARGE = 10
# Rounding in the layers and in the output adds up to an error of this many steps.
_ROUNDING_STEPS = 2
# Logits in coarser steps than this give other probabilities, whatever their type.
_COARSEST_STEP = 0.25
# Scores whose deviation is more steps than this can meet the default limits as they are.
_FEW_STEPS = 8


class Evidence(IntEnum):
    """How much says that an output is a classifier's."""

    NONE = 0
    """The output has an axis to choose along, which is used only if the user sets `min_agreement`."""
    POSSIBLE = 1
    """The output is a row of values under a name that says nothing, and may as well be an embedding."""
    LIKELY = 2
    """The output also comes from a linear layer, and is not shaped as embeddings are."""
    CERTAIN = 3
    """The output's name says so, or its values are probabilities."""


class Classes(NamedTuple):
    """The axis along which an output may hold classes."""

    axis: int
    evidence: Evidence


def guess_classes(name: str, scores: Array, traits: Traits) -> Classes | None:
    """The guess from an output's name and first case. None if its best entry can mean nothing."""
    if scores.ndim < 2 or traits.is_reordered or traits.picks_rows:
        return None
    name, values = name.lower(), compare.widened(scores)
    if not _CLASSES.search(name) and _FEATURES.search(name):
        return None
    if (axis := compare.summing_axis(values)) is not None:
        return Classes(axis, Evidence.CERTAIN)
    if (axis := _likely_axis(scores.shape, traits)) is None:
        return None
    if _CLASSES.search(name) or traits.last_operator in _SOFTMAX:
        return Classes(axis, Evidence.CERTAIN)
    if scores.ndim > 2 or not _says_nothing(name):
        return Classes(axis, Evidence.NONE)
    width = scores.shape[1]
    is_embedding = width >= WIDE and width % 16 == 0
    is_embedding |= np.allclose(np.linalg.norm(values, axis=1), 1, atol=1e-2)
    is_likely = traits.last_operator in _LINEAR and not is_embedding
    return Classes(axis, Evidence.LIKELY if is_likely else Evidence.POSSIBLE)


def confirmed(guess: Classes, output: OutputChannels) -> Classes:
    """Withdraw a guess that came from the shape alone, if all the cases show measures in some unit."""
    channels = output.along(guess.axis)
    if guess.evidence == Evidence.CERTAIN or channels is None:
        return guess
    low, high = output.whole.low[0, 0], output.whole.high[0, 0]
    has_one_sign = low >= 0 or high <= 0
    is_measure = (has_one_sign and output.whole.size[0] > _LARGE) or _has_mixed_units(channels)
    is_interleaved = any(other.layout.is_interleaved for other in output)
    return Classes(guess.axis, Evidence.NONE) if is_measure or is_interleaved else guess


def resolution(scores: Channels, *, in_16_bits: bool) -> float:
    """The error that rounding alone gives a classifier's scores, if they vary by little more; else 0.

    The scores share one scale, so the step of each follows from the range of all. Those of a model with
    random weights differ from class to class, and often by less than a step from sample to sample.
    """
    if in_16_bits:
        step = epsilon("float16") * scores.size.max()
    elif scores.sum_to_one:
        step = 1 / 255
    else:
        step = (scores.high[0].max(initial=0) - scores.low[0].min(initial=0)) / 255
    step = min(float(step), _COARSEST_STEP)
    if _has_mixed_units(scores) or np.median(scores.deviations[0]) > _FEW_STEPS * step:
        return 0.0
    return _ROUNDING_STEPS * step


def follows_source(scores: Channels) -> bool:
    """Whether the artifact's scores, all classes taken together, rise and fall with the source's."""
    return bool(scores.covariance.sum() > np.sqrt(scores.variances.sum(1).prod()) / 2)


def _says_nothing(name: str) -> bool:
    return all(_PLAIN_WORDS.fullmatch(word) for word in re.findall(r"[a-z]+", name.rpartition("/")[2]))


def _has_mixed_units(channels: Channels) -> bool:
    """Whether some channels are on another scale than the rest, as a score is beside coordinates."""
    if channels.count.min() >= 2 * ENOUGH_VALUES:
        spread = channels.deviations[0, channels.ranges[0] > 0]
        usual = np.median(spread) if spread.size else 0
        return bool(((spread > ALIKE * usual) | (spread * ALIKE < usual)).any())
    # A few values show no deviation, and among logits one is often near zero by chance.
    sizes, usual = channels.size, np.median(channels.size)
    is_uneven = sizes.max() > ALIKE * usual or sizes.min() * 100 < usual
    return bool(is_uneven and sizes.max() > _LARGE and len(sizes) < WIDE)


def _likely_axis(shape: tuple[int, ...], traits: Traits) -> int | None:
    """The last axis; or the second, in a map with fewer classes than columns or a dynamic last axis."""
    last = len(shape) - 1
    is_dynamic = traits.shape is not None and len(traits.shape) > 2 and isinstance(traits.shape[-1], str)
    is_map = last > 2 and (shape[1] <= shape[last] or shape[2] == shape[3])
    axis = 1 if is_dynamic or is_map else last
    return axis if shape[axis] > 1 else None
