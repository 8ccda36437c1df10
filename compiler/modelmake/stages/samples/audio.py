"""Reads a recording as the samples that a speech model's feature extractor takes."""

import io
from pathlib import Path

import numpy as np

from modelmake.core.base.errors import StageError
from modelmake.core.base.extras import importing_extra
from modelmake.runtime.tensors import Array

AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3")


def read_audio(file: Path | bytes, label: str, rate: int) -> Array:
    """One channel, at `rate` samples a second."""
    with importing_extra(f"reading {label}", "soundfile and soxr", "datasets"):
        import soundfile
        import soxr
    try:
        data = io.BytesIO(file if isinstance(file, bytes) else file.read_bytes())
        channels, own_rate = soundfile.read(data, dtype="float32", always_2d=True)
    except (OSError, soundfile.LibsndfileError) as error:
        reason = error.strerror if isinstance(error, OSError) else error.error_string.rstrip(".")
        raise StageError(
            f"cannot read the recording {label}: {reason}.\nReplace it, or remove it."
        ) from error
    wave = channels.mean(1)
    return np.asarray(wave if own_rate == rate else soxr.resample(wave, own_rate, rate))
