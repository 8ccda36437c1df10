"""The registry of translations from torch operators to ONNX: torch's own, corrected, and the user's.

Building it takes longer than a small export, so importing this module does that once for all workers.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import torch

from modelmake.core.base.errors import StageError
from modelmake.stages import torch_private, user_code
from modelmake.stages.export.translations import (
    angles,
    complex_numbers,
    diagonal,
    division,
    error_function,
    extremes,
    infinities,
    integers,
    logarithms,
    powers,
    products,
    scalars,
    shifts,
    sums,
)
from modelmake.stages.export.translations.attention import with_masked_rows_zeroed
from modelmake.stages.export.translations.fourier import with_whole_spectrum
from modelmake.stages.export.translations.libraries import library_translations, with_flipped_boxes_empty
from modelmake.stages.export.translations.sigmoid_tail import MAGNIFYING, with_exact_sigmoid
from modelmake.stages.export.translations.table import Translation
from modelmake.stages.torch_private import Registry

_Stock = Callable[[int], Registry]


def registry_for(opset: int, table_reference: str | None, stock: _Stock = Registry.standard) -> Any:
    """The registry to give to torch's exporter: the corrected translations, and the user's before them."""
    registry = _standard_registry(opset, stock).copy()
    table = user_code.load(table_reference) if table_reference else {}
    if not isinstance(table, Mapping) or not all(map(callable, [*table, *table.values()])):
        raise StageError(
            f"{table_reference} is not a translation table.\n"
            "Write a dict from each torch operator, such as torch.ops.aten.add.Tensor, to one function."
        )
    for operator, function in table.items():
        for overload in torch_private.overloads(operator):
            registry.add(overload, function)
    return registry.native


@cache
def _standard_registry(opset: int, stock: _Stock) -> Registry:
    registry = stock(opset)
    registry.wrap(torch.ops.aten.scaled_dot_product_attention.default, with_masked_rows_zeroed)
    registry.wrap("aten::_fft_c2r", with_whole_spectrum)
    for name, function in library_translations():
        if registry.translation(name) is None:
            registry.override(name, function)
    registry.wrap("torchvision::nms", with_flipped_boxes_empty)
    for operator in MAGNIFYING:
        registry.wrap(operator, with_exact_sigmoid)
    registry.override(torch.ops.aten.angle.default, angles.complex_angle, is_complex=True)
    registry.override(torch.ops.aten.unsqueeze.default, complex_numbers.unsqueeze, is_complex=True)
    for module in (
        angles,
        diagonal,
        division,
        error_function,
        extremes,
        infinities,
        integers,
        logarithms,
        powers,
        products,
        scalars,
        shifts,
        sums,
    ):
        for operator, correction in module.corrections.items():
            _correct(registry, operator, correction)
    return registry


def _correct(registry: Registry, operator: Any, correction: Translation) -> None:
    stock = registry.translation(operator)

    def translate(*args: Any, **kwargs: Any) -> Any:
        result = correction(*args, **kwargs)
        return stock(*args, **kwargs) if result is None and stock else result

    registry.override(operator, translate)


# A trace that needs the registry raises the error again.
with suppress(torch_private.UnsupportedLibrary):
    _standard_registry(20, Registry.standard)
