"""onnxscript's translations of operators that a library defines only once it is imported."""

from collections.abc import Callable, Iterator
from typing import Any

from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.registration import default_registry

_TORCHS_OWN = ("aten", "prims", "math", "internal")


def library_translations() -> Iterator[tuple[str, Any]]:
    """Each such operator's name, like "torchvision::nms", with its translation.

    Torch's registry leaves out those that do not exist yet, and ours is built before any model's imports.
    """
    for name, functions in default_registry.items():
        namespace = name.partition("::")[0]
        if namespace not in _TORCHS_OWN and not namespace.startswith("_") and functions.overloads:
            yield name.removesuffix(".default"), functions.overloads[0]


def with_flipped_boxes_empty(suppress: Callable[..., Any]) -> Callable[..., Any]:
    """Correct `nms` for a box that ends before it starts. It overlaps none, where ONNX flips it."""

    def corrected(boxes: Any, scores: Any, iou_threshold: float) -> Any:
        starts = op.Gather(boxes, op.Constant(value_ints=[0, 1, 0, 1]), axis=1)
        return suppress(op.Max(boxes, starts), scores, iou_threshold)

    return corrected
