"""Writes the values in a checkpoint as JSON that keeps their types, and reads them back."""

from collections.abc import Callable, Mapping
from typing import Any

from modelmake.stages.torch.checkpoint.tensor import LazyTensor, Unreadable


def encode(value: Any, name: str, tensors: dict[str, LazyTensor]) -> dict[str, Any]:
    """Encode a value, and add its tensors to `tensors`."""
    if isinstance(value, LazyTensor):
        tensors[name] = value
        return {"tensor": name, "dtype": value.dtype, "shape": list(value.shape)}
    if value is None or isinstance(value, bool | int | float | str):
        return {"value": value}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, Mapping):
        return {"dict": [encode(pair, f"{name}[{pair[0]!r}]", tensors) for pair in value.items()]}
    if isinstance(value, list | tuple):
        items = [encode(item, f"{name}[{index}]", tensors) for index, item in enumerate(value)]
        return {"list" if isinstance(value, list) else "tuple": items}
    raise Unreadable(
        f'holds "{name}" as a {type(value).__name__}, which cannot be loaded.\n'
        "A state dict may hold dense tensors, numbers and strings, also in lists and dicts."
    )


def decode(encoded: Mapping[str, Any], decode_item: Callable[[Any], Any]) -> Any:
    """Decode anything but a tensor. `decode_item` decodes what a container holds."""
    ((kind, content),) = encoded.items()
    if kind in ("value", "bytes"):
        return content if kind == "value" else bytes.fromhex(content)
    return {"dict": dict, "list": list, "tuple": tuple}[kind](map(decode_item, content))


def decode_plain(encoded: Mapping[str, Any]) -> Any:
    """Decode a value that holds no tensor."""
    return decode(encoded, decode_plain)
