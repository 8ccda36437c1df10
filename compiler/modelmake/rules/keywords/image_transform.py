"""The forms of `preprocessor=` that say outright how to prepare an image."""

from collections.abc import Mapping
from typing import Any

from modelmake.core.base.errors import suggest
from modelmake.rules.base.keyword_checker import as_list
from modelmake.rules.base.rule import Rule
from modelmake.stage_args.samples import INTERPOLATIONS, ImageTransform

_KEYS = ("resize", "crop", "mean", "std", "interpolation")
_EXAMPLE = '{"resize": 256, "crop": 224, "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}'


def image_transform(rule: Rule, given: object) -> ImageTransform | None:
    """The transform of a dict or of a timm model. None for any other value."""
    if isinstance(settings := getattr(given, "pretrained_cfg", None), Mapping):
        return ImageTransform.of_timm(settings)
    if not isinstance(given, Mapping):
        return None
    for key in given:
        if key not in _KEYS:
            raise rule.error(
                f'preprocessor has "{key}".{suggest(str(key), _KEYS)}\nGive one like {_EXAMPLE}.'
            )
    std = _numbers(rule, given, "std", 1.0)
    if not all(number > 0 for number in std):
        raise rule.error(f'the "std" of preprocessor must be above zero, not {given["std"]!r}.')
    return ImageTransform(
        resize=_size(rule, given, "resize"),
        crop=_size(rule, given, "crop"),
        mean=_numbers(rule, given, "mean", 0.0),
        std=std,
        interpolation=rule.choice("interpolation", given.get("interpolation", "bilinear"), INTERPOLATIONS),
    )


def _size(rule: Rule, given: Mapping[str, Any], key: str) -> list[int]:
    if (value := given.get(key)) is None:
        return []
    sizes = as_list(value)
    if len(sizes) not in (1, 2) or not all(type(size) is int and 0 < size <= 1 << 14 for size in sizes):
        raise rule.error(f'the "{key}" of preprocessor must be a size or [height, width], not {value!r}.')
    return sizes


def _numbers(rule: Rule, given: Mapping[str, Any], key: str, default: float) -> list[float]:
    value = given.get(key, default)
    numbers = as_list(value)
    if not numbers or not all(type(number) in (int, float) for number in numbers):
        raise rule.error(f'the "{key}" of preprocessor must be a number for each channel, not {value!r}.')
    return [float(number) for number in numbers]
