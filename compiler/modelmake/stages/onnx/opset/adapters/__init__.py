"""Adapters for the changes that operators have gone through, a module for each family."""

from modelmake.stages.onnx.opset.adapters import (  # noqa: F401
    arithmetic,
    bits,
    control,
    normalization,
    padding,
    pooling,
    quantization,
    reduction,
    resize,
    sampling,
    scatter,
    shape,
    signal,
    types,
)
