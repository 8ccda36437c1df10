"""Makes it an error to use the values of a slot.

Its fields would read as empty, and `np.all(np.frombuffer(tensor.raw_data) == 0)` would be true of any weight.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import onnx

from modelmake.stages.onnx.slots import slot_of

VALUE_FIELDS = frozenset(
    field.name for field in onnx.TensorProto.DESCRIPTOR.fields if field.name.endswith("_data")
) - {"external_data"}


class HiddenValues:
    """Stands for a field of values. It is empty, as in any external tensor, but is no buffer or sequence."""

    def __len__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return (isinstance(other, bytes | list) and not other) or self._refuse()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(f"{type(self).__name__} cannot be read or written")

    __array__ = __bytes__ = __getattr__ = __getitem__ = __setitem__ = __iter__ = __hash__ = _refuse


@contextmanager
def hiding_values() -> Iterator[None]:
    """In the block, a slot's fields of values are `HiddenValues`."""
    kind: Any = onnx.TensorProto
    plain = kind.__getattribute__

    def guarded(tensor: onnx.TensorProto, name: str) -> Any:
        return HiddenValues() if name in VALUE_FIELDS and slot_of(tensor) else plain(tensor, name)

    kind.__getattribute__ = guarded
    try:
        yield
    finally:
        del kind.__getattribute__
