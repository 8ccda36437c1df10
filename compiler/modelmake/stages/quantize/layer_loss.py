"""Measures what one layer of a quantized model loses, and lists the layers that lose most."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from modelmake.runtime.tensors import Array, Values
from modelmake.stages.verify.padding import real_tokens

_LISTED = 5
_NEGLIGIBLE = 1e-9
# Only a mask's fill is this low, and a narrow type has a fill of its own.
_FILL = -1e8
# Training leaves channels that a BatchNorm has all but switched off. One is constant if its variance is this
# share of its mean square, and dead if its mean square is this share of the median channel's.
_CONSTANT, _DEAD = 1e-8, 1e-12


class Loss(NamedTuple):
    share: float
    layer: str
    detail: str


def layer_loss(feeds: Values, name: str, actual: Array, expected: Array) -> float:
    """The share of the tensor `name` that is lost, from 0 to 1. Padded tokens do not count."""
    actual, expected = _without_padding(feeds, name, actual, expected)
    if not expected.size:
        return 0.0
    if expected.ndim < 2:
        actual, expected = actual.reshape(-1, 1), expected.reshape(-1, 1)
    # Channels come first or last. Along the wrong axis the large ones hide the small, so that loss is lower.
    return max(_channel_loss(actual, expected, axis) for axis in {1, expected.ndim - 1})


def worst_layers(losses: Iterable[Loss]) -> str | None:
    """The lines for an error. A layer of several operators is listed once, with the worst of them."""
    worst: dict[str, Loss] = {}
    for loss in sorted(losses, key=lambda loss: -loss.share):
        if loss.share > _NEGLIGIBLE:
            worst.setdefault(loss.layer, loss)
    lines = [f'    {loss.share:.2g} in "{loss.layer}" ({loss.detail})' for loss in worst.values()]
    heading = "the layers that lose most, as a share of their channels' signal:"
    return "\n".join([heading, *lines[:_LISTED]]) if lines else None


def _channel_loss(actual: Array, expected: Array, axis: int) -> float:
    """The mean over channels of the squared error as a share of the channel's variance, which is at most 1.

    A channel that does not vary, as in a single row, is measured against its size. Each channel counts as
    often as it is not zero, so the nearly dead ones after a ReLU count for nearly nothing.
    """
    ours, theirs = (
        np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis]).astype(np.float64)
        for array in (actual, expected)
    )
    counted = np.isfinite(theirs) & (theirs > _FILL)
    ours, theirs = np.where(counted, ours, 0), np.where(counted, theirs, 0)
    means = theirs.sum(0) / np.maximum(counted.sum(0), 1)
    variation, size = np.square((theirs - means) * counted).sum(0), np.square(theirs).sum(0)
    weights = np.count_nonzero(theirs, axis=0) * (size > _DEAD * np.median(size))
    if not weights.any():
        return 0.0
    signal = np.where(variation > _CONSTANT * size, variation, size)
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = np.fmin(np.square(ours - theirs).sum(0) / signal, 1)
    loss = float(np.average(shares, weights=weights))
    # In a single row, noise of relative size r swamps a share of about r of the channels: those that happen
    # to be near zero. Over many rows the same noise is a loss of r squared.
    return loss if len(theirs) > 1 else loss**2


def _without_padding(feeds: Values, name: str, actual: Array, expected: Array) -> tuple[Array, Array]:
    """Both sides without their padded tokens.

    Inside a model, tokens also come flattened with the batch, or after the heads of an attention.
    """
    layouts = [(actual, expected)]
    if expected.ndim == 4:
        layouts.append((actual.swapaxes(1, 2), expected.swapaxes(1, 2)))
    elif expected.ndim == 2:
        for tokens in (np.shape(array) for array in feeds.values()):
            if len(tokens) == 2 and math.prod(tokens) == len(expected):
                shape = (*tokens, expected.shape[1])
                layouts.append((actual.reshape(shape), expected.reshape(shape)))
    for ours, theirs in layouts:
        if (kept := real_tokens(feeds, name, theirs)) is not None:
            return ours[kept], theirs[kept]
    return actual, expected
