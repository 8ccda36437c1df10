"""The names, overloads and schemas of torch's operators."""

from typing import Any

from modelmake.stages.torch_private.lookup import attribute, imported_torch


def is_cast(operator: Any) -> bool:
    """Whether an ATen operator is the one behind `Tensor.to`."""
    return str(operator.overloadpacket) == "aten._to_copy"


def is_shape_as_tensor(function: object) -> bool:
    """Whether a function is the one that gives a tensor's shape as a tensor, for code that is traced."""
    return getattr(function, "__name__", "") == "_shape_as_tensor"


def is_inference_batch_norm(operator: object) -> bool:
    return str(operator) == "aten._native_batch_norm_legit_no_training.default"


def is_assertion(operator: object) -> bool:
    return str(operator) in (
        "aten._assert_scalar.default",
        "aten._assert_async.msg",
        "aten.sym_constrain_range_for_size.default",
    )


def is_operator(value: object) -> bool:
    """Whether a value is one overload of an operator, such as `aten.add.Tensor`."""
    return isinstance(value, type(imported_torch().ops.aten.add.Tensor))


def overloads(operator: Any) -> list[Any]:
    """The overloads of `aten.add`, of `aten.add.Tensor`, or of what `torch.library.custom_op` returns."""
    torch = imported_torch()
    if isinstance(operator, type(torch.ops.aten.add)):
        return [getattr(operator, name) for name in operator.overloads()]
    if isinstance(operator, torch.library.CustomOpDef):
        return [attribute(operator, "_opoverload", "translating a torch.library.custom_op")]
    return [operator]


def operator_name(operator: object) -> str:
    return str(getattr(operator, "_name", operator))


def operator_schema(operator: object) -> Any:
    """An operator's `FunctionSchema`. None for a plain function, and if torch does not tell."""
    return getattr(operator, "_schema", None)


def require_operator_schemas(feature: str) -> None:
    attribute(imported_torch().ops.aten.add.Tensor, "_schema", feature)
