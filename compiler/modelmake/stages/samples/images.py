"""Reads an image. Resizes, crops and normalizes it, as torchvision and timm do for evaluation."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from modelmake.core.base.errors import StageError
from modelmake.runtime.tensors import Array
from modelmake.stage_args.samples import ImageTransform


def read_image(file: Path | bytes, label: str, mode: str) -> Any:
    """The image, upright and in one of Pillow's modes."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        with Image.open(io.BytesIO(file) if isinstance(file, bytes) else file) as image:
            upright = ImageOps.exif_transpose(image)
            # Converting would clip 16-bit values at 255.
            if upright.mode.startswith("I;16"):
                upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
            return upright.convert(mode)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        if isinstance(error, UnidentifiedImageError):
            reason = "it is in no format that Pillow knows"
        raise StageError(f"cannot read the image {label}: {reason}.\nReplace it, or remove it.") from error


def resized_and_cropped(image: Any, transform: ImageTransform) -> Any:
    """One size for `resize` is that of the shorter side. A crop that passes the edges is black there."""
    from PIL import Image

    if sizes := transform.resize:
        size = [sizes[0] * side // min(image.size) for side in image.size] if len(sizes) == 1 else sizes[::-1]
        image = image.resize(tuple(size), Image.Resampling[transform.interpolation.upper()])
    if transform.crop:
        height, width = transform.crop[0], transform.crop[-1]
        left, top = round((image.width - width) / 2), round((image.height - height) / 2)
        image = image.crop((left, top, left + width, top + height))
    return image


def normalized(planes: Array, transform: ImageTransform) -> Array:
    """Channels of 8-bit pixels, scaled to run from 0 to 1, less the mean, and over the deviation."""
    for name, numbers in (("mean", transform.mean), ("std", transform.std)):
        if len(numbers) not in (1, len(planes)):
            raise StageError(
                f'the "{name}" of preprocessor has {len(numbers)} numbers, and the model takes '
                f"{len(planes)} channels.\nGive one for each."
            )
    mean, std = (np.array(numbers, np.float32)[:, None, None] for numbers in (transform.mean, transform.std))
    result: Array = (planes.astype(np.float32) / 255 - mean) / std
    return result
