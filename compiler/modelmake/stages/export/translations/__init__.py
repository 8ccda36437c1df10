"""The registry of translations from torch operators to ONNX: torch's own, corrected, and the user's.

Building it takes longer than a small export, so importing this module does that once for all workers.
"""

import copy
import logging
from collections.abc import Mapping
from functools import cache
from typing import Any

import torch
from torch.onnx._internal.exporter._registration import OnnxDecompMeta, ONNXRegistry

from modelmake.core.base.errors import StageError
from modelmake.stages import user_code
from modelmake.stages.export.translations import (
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
)
from modelmake.stages.export.translations.attention import with_masked_rows_zeroed
from modelmake.stages.export.translations.sigmoid_tail import MAGNIFYING, with_exact_sigmoid
from modelmake.stages.export.translations.table import Translation


def registry_for(opset: int, table_reference: str | None) -> ONNXRegistry:
    registry = copy.copy(_standard_registry(opset))
    registry.functions = {operator: list(found) for operator, found in registry.functions.items()}
    table = user_code.load(table_reference) if table_reference else {}
    if not isinstance(table, Mapping) or not all(map(callable, [*table, *table.values()])):
        raise StageError(
            f"{table_reference} is not a translation table.\n"
            "Write a dict from each torch operator, such as torch.ops.aten.add.Tensor, to one function."
        )
    for operator, function in table.items():
        for overload in _overloads(operator):
            registry.register_op(overload, function)
    return registry


def _overloads(operator: Any) -> list[Any]:
    if isinstance(operator, torch._ops.OpOverloadPacket):
        return [getattr(operator, name) for name in operator.overloads()]  # type: ignore[no-untyped-call]
    # What `torch.library.custom_op` returns.
    return [getattr(operator, "_opoverload", operator)]


@cache
def _standard_registry(opset: int) -> ONNXRegistry:
    # It warns of each optional library that is not installed.
    logging.getLogger(ONNXRegistry.__module__).setLevel(logging.ERROR)
    registry: ONNXRegistry = ONNXRegistry.from_torchlib(opset)
    for entry in registry.get_decomps(torch.ops.aten.scaled_dot_product_attention.default):
        entry.onnx_function = with_masked_rows_zeroed(entry.onnx_function)
    for operator in MAGNIFYING:
        for entry in registry.get_decomps(operator):
            entry.onnx_function = with_exact_sigmoid(entry.onnx_function)
    _register(registry, torch.ops.aten.angle.default, angles.complex_angle, is_complex=True)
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


def _correct(registry: ONNXRegistry, operator: Any, correction: Translation) -> None:
    stock = next(
        (entry.onnx_function for entry in registry.get_decomps(operator) if not entry.is_complex), None
    )

    def translate(*args: Any, **kwargs: Any) -> Any:
        result = correction(*args, **kwargs)
        return stock(*args, **kwargs) if result is None and stock else result

    _register(registry, operator, translate)


def _register(
    registry: ONNXRegistry, operator: Any, function: Translation, *, is_complex: bool = False
) -> None:
    """Puts `function` before torch's own. Unlike `register_op`, it takes no time to read annotations."""
    entry = OnnxDecompMeta(
        function,
        operator,
        signature=None,
        is_custom=True,
        is_complex=is_complex,
        skip_signature_inference=True,
    )
    registry._register(operator, entry)


_standard_registry(20)
