"""A pattern's `reference(*inputs, **attributes)`, in numpy, as the kernel of its nodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from modelmake.core.base.errors import StageError
from modelmake.runtime import ModelError
from modelmake.runtime.tensors import is_float
from modelmake.stages.plugins.pattern import Pattern
from modelmake.stages.plugins.plugin import TENSORRT_ATTRIBUTES


class NumpyKernel:
    def __init__(self, pattern: Pattern, dtypes: Mapping[str, np.dtype[Any]]) -> None:
        """Wrap a pattern's `reference`, for a model that declares `dtypes` for its values."""
        self._pattern = pattern
        self._dtypes = dtypes

    def __call__(self, node: onnx.NodeProto, inputs: Sequence[Any]) -> list[Any]:
        attributes = {
            attribute.name: _python(onnx.helper.get_attribute_value(attribute))
            for attribute in node.attribute
            if attribute.name not in TENSORRT_ATTRIBUTES
        }
        # The reference may write to its inputs, which other nodes still need.
        copies = [value.copy() if isinstance(value, np.ndarray) else value for value in inputs]
        try:
            given = self._pattern.call("reference", *copies, **attributes)
        except StageError as error:
            raise ModelError(str(error)) from error
        results = given if isinstance(given, tuple | list) else [given]
        if len(results) != len(node.output) or any(result is None for result in results):
            count = sum(result is not None for result in results)
            raise ModelError(
                f"{self._pattern.path}: reference() must give {len(node.output)} arrays, not {count}."
            )
        floats = (value.dtype for value in inputs if isinstance(value, np.ndarray) and is_float(value.dtype))
        usual = next(floats, None)
        return [
            self._narrowed(name, np.asarray(r), usual) for name, r in zip(node.output, results, strict=True)
        ]

    def _narrowed(self, name: str, result: Any, usual: np.dtype[Any] | None) -> Any:
        """numpy widens to float64 at the first list of numbers. Any other wrong dtype must show."""
        dtype = self._dtypes.get(name, usual)
        return (
            result.astype(dtype)
            if dtype is not None and is_float(dtype) and is_float(result.dtype)
            else result
        )


def _python(value: Any) -> Any:
    if isinstance(value, list):
        return [_python(item) for item in value]
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
