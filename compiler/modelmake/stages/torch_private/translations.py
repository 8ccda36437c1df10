"""The exporter's table of translations, and the classes that a translation builds nodes with."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from copy import copy
from typing import Any

from modelmake.stages.torch_private.lookup import (
    EXPORTER,
    attribute,
    calling,
    find,
    is_early_torch,
    unsupported,
)

_TRANSLATING = "translating operators to ONNX"
_LOOPS = "translating an operator that needs an ONNX Loop"


class Registry:
    """The exporter's table of translations from torch operators to ONNX, for one opset."""

    def __init__(self, native: Any) -> None:
        self.native = native

    @classmethod
    def standard(cls, opset: int) -> "Registry":
        kind = find(f"{EXPORTER}._registration", "ONNXRegistry", _TRANSLATING)
        # The registry warns of each optional library that is not installed.
        logging.getLogger(kind.__module__).setLevel(logging.ERROR)
        with calling("ONNXRegistry.from_torchlib", _TRANSLATING), _parsing_on_need():
            return cls(attribute(kind, "from_torchlib", _TRANSLATING)(opset))

    def copy(self) -> "Registry":
        native = copy(self.native)
        functions = attribute(native, "functions", _TRANSLATING)
        native.functions = {operator: list(entries) for operator, entries in functions.items()}
        return Registry(native)

    def translation(self, operator: object) -> Any:
        """The function that translates an operator on real numbers, or None."""
        with calling("OnnxDecompMeta", _TRANSLATING):
            return next((e.onnx_function for e in self._entries(operator) if not e.is_complex), None)

    def wrap(self, operator: object, wrap: Callable[[Any], Any]) -> None:
        """Replace each translation of an operator with `wrap(translation)`."""
        for entry in self._entries(operator):
            with calling("OnnxDecompMeta", _TRANSLATING):
                entry.onnx_function = wrap(entry.onnx_function)
            self._check_registered(operator, entry.onnx_function, "OnnxDecompMeta.onnx_function")

    def override(self, operator: object, function: Callable[..., Any], *, is_complex: bool = False) -> None:
        """Put a translation before torch's own. Unlike `add`, this takes no time to read annotations."""
        with calling("OnnxDecompMeta", _TRANSLATING):
            entry = find(f"{EXPORTER}._registration", "OnnxDecompMeta", _TRANSLATING)(
                function,
                operator,
                signature=None,
                is_custom=True,
                is_complex=is_complex,
                skip_signature_inference=True,
            )
            attribute(self.native, "_register", _TRANSLATING)(operator, entry)
        self._check_registered(operator, function, "ONNXRegistry._register")

    def add(self, operator: object, function: Callable[..., Any]) -> None:
        """Put a user's translation before all others."""
        attribute(self.native, "register_op", "custom_translation_table=")(operator, function)
        if is_early_torch():
            # With a signature, it would be passed over unless its parameters had the operator's own names.
            for entry in self._entries(operator):
                if entry.onnx_function is function:
                    entry.signature = None

    def _entries(self, operator: object) -> Any:
        with calling("ONNXRegistry.get_decomps", _TRANSLATING):
            return attribute(self.native, "get_decomps", _TRANSLATING)(operator)

    def _check_registered(self, operator: object, function: object, name: str) -> None:
        if not any(entry.onnx_function is function for entry in self._entries(operator)):
            raise unsupported("torch", name, _TRANSLATING, "ignores")


@contextmanager
def _parsing_on_need() -> Iterator[None]:
    """To list its functions, onnxscript parses the source of each, and takes only the domain from it."""
    from unittest.mock import patch

    from onnxscript import TracedOnnxFunction

    parse = vars(TracedOnnxFunction).get("function_ir")

    class Unparsed:
        def __init__(self, function: Any) -> None:
            self._function, self.domain = function, function.opset.domain

        def __getattr__(self, name: str) -> Any:
            return getattr(parse.__get__(self._function), name)

    with patch.object(TracedOnnxFunction, "function_ir", property(Unparsed)) if parse else nullcontext():
        yield


def symbolic_tensor(opset: object, **fields: Any) -> Any:
    """A new ONNX value, of the class that translations compute with."""
    return find(f"{EXPORTER}._tensors", "SymbolicTensor", _LOOPS)(opset, **fields)


def node_recorder(opset: object) -> Any:
    """An onnxscript evaluator that collects in `nodes` what a translation calls."""
    return find(f"{EXPORTER}._building", "OpRecorder", _LOOPS)(opset, {})


def add_node(node: object) -> None:
    """Append a finished ONNX node to the translation that is running."""
    attribute(find(f"{EXPORTER}._core", "current_tracer", _LOOPS), "nodes", _LOOPS).append(node)
