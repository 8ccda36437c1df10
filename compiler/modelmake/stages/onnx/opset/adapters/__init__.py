"""Adapters for the changes that operators have gone through, a module for each family."""

from modelmake.stages.onnx.opset.adapters import (  # noqa: F401
    arithmetic,
    normalization,
    reduction,
    resize,
    shape,
    types,
)
