"""How closely each channel of a lossy artifact must follow the source's: `min_channel_cosine`.

A channel is measured against its own standard deviation. Noise of n times that gives a cosine of
1 / √(1 + n²), so one limit also bounds an offset and a wrong scale, which a cosine cannot see.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from modelmake.runtime.tensors import Array
from modelmake.stages.verify.channel_layouts import ENOUGH_VALUES
from modelmake.stages.verify.channels import ALIKE, PROBABILITY_RESOLUTION, WIDE, Channels, OutputChannels
from modelmake.stages.verify.compare import floored

# The default for a few channels, and for many: the worst of many is worse, and matters less.
# docs/quality.md has the measurements.
_FOR_INTEGERS = (0.97, 0.8)
_FOR_16_BITS = (0.995, 0.99)
# The accepted chance that a sound output fails because its few values lie close together.
_FALSE_ALARMS = 1e-3


class _Violation(NamedTuple):
    message: str
    share: float
    """The share of the channels in its layout that miss the limit."""


@dataclass(frozen=True)
class ChannelLimit:
    """The limit `min_channel_cosine`, as it applies to one output."""

    given: float | None
    """The user's value, or None for the default."""
    in_16_bits: bool
    are_scores: bool
    """The channels compete, as a classifier's do, and so share a scale."""
    resolution: float = 0.0
    """An error up to this is the artifact's own rounding, and never misses the default."""

    def violation(self, name: str, output: OutputChannels) -> str | None:
        """A message that names the worst channel and says how it misses the limit, if any channel does."""
        found = [self._violation_in(name, channels, output.dtype) for channels in reversed(list(output))]
        # A fault in one channel also shows, more faintly, in all those along the other axes.
        narrowest = min(filter(None, found), key=lambda violation: violation.share, default=None)
        return narrowest.message if narrowest else None

    def _violation_in(self, name: str, channels: Channels, dtype: str) -> _Violation | None:
        cosine = cosines(channels, dtype)
        judged = ~np.isnan(cosine)
        if not judged.any():
            return None
        for_few, for_many = _FOR_16_BITS if self.in_16_bits else _FOR_INTEGERS
        is_wide = len(cosine) >= WIDE or not channels.have_own_scales
        default = for_many if is_wide else for_few
        limit = default if self.given is None else self.given

        deviation = np.where(judged & (channels.deviations[0] > 0), channels.deviations[0], np.inf)
        usual = np.median(deviation[judged])
        shares_scale = (is_wide or self.are_scores) & (deviation * ALIKE >= usual)
        # The noise that each channel may have, as a share of its deviation.
        noise = _noise_at(min(limit, default)) * _allowance_for_few_values(channels)
        # A weak channel has as much rounding noise as the others on its scale.
        noise = noise * np.where(shares_scale, np.maximum(usual / 2 / deviation, 1), 1)
        # Among scores, an offset matters only in comparison with the distance between them.
        peers = judged & (deviation <= ALIKE * usual)
        distance = np.where(shares_scale, np.std(channels.means[0][peers]) / 4, 0)

        offset = channels.means[1] - channels.means[0]
        relative_offset = np.abs(offset) / np.maximum(deviation, distance)
        gain = channels.deviations[1] / deviation
        if self.given is None:
            judged &= channels.errors >= self.resolution
        least_cosine = 1 / np.sqrt(1 + noise**2) if self.given is None else self.given

        is_noisy = judged & (cosine < least_cosine)
        is_offset = judged & (relative_offset > noise)
        is_scaled = judged & ((gain > 1 + noise) | (gain < 1 / (1 + noise)))
        if is_noisy.any():
            at = _worst(is_noisy, -cosine)
            how = f"has a cosine of {floored(cosine[at], 6)} with the source once its mean is taken away"
        elif is_offset.any():
            at = _worst(is_offset, relative_offset)
            how = (
                f"is off by {offset[at]:.3g} on average, where the source's deviation is {deviation[at]:.3g}"
            )
        elif is_scaled.any():
            at = _worst(is_scaled, np.abs(gain - 1))
            how = f"varies {gain[at]:.3g} times as much as in the source"
        else:
            return None
        message = f"{channels.layout.name(at, name)} {how}, and min_channel_cosine is {limit}"
        return _Violation(message, float(np.mean(is_noisy | is_offset | is_scaled)))


def cosines(channels: Channels, dtype: str) -> Array:
    """The cosine of each channel with its mean taken away, or NaN for a channel that is not judged."""
    deviations = channels.deviations
    judged = channels.in_use(dtype) & (channels.count >= ENOUGH_VALUES)
    judged &= ~(channels.rare_classes & (channels.errors < PROBABILITY_RESOLUTION))
    if not channels.have_own_scales:
        # A quiet part of an image has the rounding noise of the rest.
        judged &= deviations[0] >= deviations[0].max() / 4
    product = deviations.prod(0)
    cosine = channels.covariance / np.where(product > 0, product, np.inf)
    return np.where(judged, cosine.clip(-1, 1), np.nan)


def lowest_cosine(outputs: Iterable[OutputChannels]) -> float | None:
    found = np.concatenate([cosines(channels, output.dtype) for output in outputs for channels in output])
    return None if np.isnan(found).all() else float(np.nanmin(found))


def unjudged(name: str, output: OutputChannels) -> str | None:
    """The name of a small channel that differs grossly, but has too few values to tell that from chance."""
    for channels in output:
        has_few_values = 0 < channels.count.max() < ENOUGH_VALUES
        if has_few_values and channels.have_own_scales and 1 < channels.layout.size < WIDE:
            size, offset = channels.size, np.abs(channels.means[1] - channels.means[0])
            is_small = (size > 0) & (size * 100 < np.median(size))
            if (lost := np.flatnonzero(is_small & (offset > size / 2))).size:
                return channels.layout.name(int(lost[0]), name)
    return None


def _worst(is_wrong: Array, badness: Array) -> int:
    """The index of the wrong channel with the greatest `badness`."""
    return int(np.argmax(np.where(is_wrong, badness, -np.inf)))


def _noise_at(cosine: float) -> float:
    """The noise that gives this cosine, as a share of the signal's deviation."""
    return math.sqrt(1 / cosine**2 - 1) if cosine > 0 else math.inf


def _allowance_for_few_values(channels: Channels) -> Array:
    """A factor on the allowed noise. A few values can lie close together, which makes noise look large."""
    closest = (_FALSE_ALARMS / len(channels.count)) ** (1 / (channels.count - 1).clip(min=1))
    return np.asarray(np.maximum(0.4 / closest, 1))
