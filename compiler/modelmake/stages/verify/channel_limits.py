"""How closely each channel of a lossy artifact must follow the source's.

A channel is measured against its own standard deviation. Noise of n times that gives a cosine of
1 / √(1 + n²), so one limit also bounds an offset and a wrong scale, which a cosine cannot see.
"""

import math
from collections.abc import Iterable

import numpy as np

from modelmake.runtime.model import Array
from modelmake.stages.verify.channels import ENOUGH_VALUES, WIDE, Channels, OutputChannels
from modelmake.stages.verify.compare import floored

# The worst of many channels is worse, and matters less. docs/quality.md has the measurements.
_DEFAULTS = {"integers": (0.97, 0.8), "16 bits": (0.995, 0.99)}
# A channel whose deviation is within this factor of the usual one is of a kind with the others.
_ALIKE = 16
_FALSE_ALARMS = 1e-3


def cosines(channels: Channels, dtype: str) -> Array:
    """That of each channel without its mean, or NaN for one that is not judged."""
    deviations = np.sqrt(channels.variances.prod(0))
    cosine = channels.covariance / np.where(deviations > 0, deviations, np.inf)
    return np.where(channels.in_use(dtype) & (channels.count >= ENOUGH_VALUES), cosine.clip(-1, 1), np.nan)


def lowest_cosine(outputs: Iterable[OutputChannels]) -> float | None:
    found = np.concatenate([cosines(channels, output.dtype) for output in outputs for channels in output])
    return None if np.isnan(found).all() else float(np.nanmin(found))


def miss(
    name: str, output: OutputChannels, limit: float | None, *, in_16_bits: bool, are_scores: bool
) -> str | None:
    """How the worst channel misses `limit`, or the default, if any does.

    `are_scores` says that the channels compete, as a classifier's do, and so share a scale.
    """
    for channels in reversed(list(output)):
        cosine = cosines(channels, output.dtype)
        if not (judged := ~np.isnan(cosine)).any():
            continue
        is_wide = len(cosine) >= WIDE
        default = _DEFAULTS["16 bits" if in_16_bits else "integers"][is_wide]
        ours, theirs = np.sqrt(channels.variances[1]), np.sqrt(channels.variances[0])
        theirs = np.where(judged & (theirs > 0), theirs, np.inf)
        usual = np.median(theirs[judged])
        shares_scale = (is_wide or are_scores) & (theirs * _ALIKE >= usual)
        slack = _slack_for_few(channels) * np.where(shares_scale, np.maximum(usual / 2 / theirs, 1), 1)
        noise = _noise_at(default if limit is None else min(limit, default)) * slack
        least = np.full(len(cosine), limit) if limit is not None else 1 / np.sqrt(1 + noise**2)

        # Among scores, an offset matters as far as it is one against the others.
        apart = np.where(shares_scale, np.std(channels.means[0][judged]) / 4, 0)
        offset = channels.means[1] - channels.means[0]
        drift = np.abs(offset) / np.maximum(theirs, apart)
        gain = ours / theirs
        is_wrong = judged & (cosine < least)
        if is_wrong.any():
            at = int(np.argmin(np.where(is_wrong, cosine, np.inf)))
            what = f"has a cosine of {floored(cosine[at], 6)} with the source once its mean is taken away"
        elif (is_wrong := judged & (drift > noise)).any():
            at = int(np.argmax(np.where(is_wrong, drift, 0)))
            what = f"is off by {offset[at]:.3g} on average, where the source's deviation is {theirs[at]:.3g}"
        elif (is_wrong := judged & ((gain > 1 + noise) | (gain < 1 / (1 + noise)))).any():
            at = int(np.argmax(np.where(is_wrong, np.abs(gain - 1), 0)))
            what = f"varies {gain[at]:.3g} times as much as in the source"
        else:
            continue
        shown = default if limit is None else limit
        return f"{channels.name(at, name)} {what}, and min_channel_cosine is {shown}"
    return None


def unjudged(name: str, output: OutputChannels) -> str | None:
    """A small channel that differs grossly, but has too few values to tell that from chance."""
    for channels in output:
        if 1 < len(channels.count) < WIDE and 0 < channels.count.max() < ENOUGH_VALUES:
            size, offset = channels.size, np.abs(channels.means[1] - channels.means[0])
            if (
                lost := np.flatnonzero((offset > size / 2) & (size * 100 < np.median(size)) & (size > 0))
            ).size:
                return channels.name(int(lost[0]), name)
    return None


def _noise_at(cosine: float) -> float:
    return math.sqrt(1 / cosine**2 - 1) if cosine > 0 else math.inf


def _slack_for_few(channels: Channels) -> Array:
    """A few values can lie close together by chance, which makes ordinary noise look large."""
    closest = (_FALSE_ALARMS / len(channels.count)) ** (1 / (channels.count - 1).clip(min=1))
    return np.asarray(np.maximum(0.4 / closest, 1))
