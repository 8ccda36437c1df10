"""Reads the operators' schemas: their versions, and whether a node fits one of them."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import onnx
from onnx.defs import OpSchema

REVIEWED = range(8, 29)
"""The opsets whose changes have been read. Among them, each change of meaning has an adapter."""


class Blocked(Exception):
    """A node cannot be converted. The message says why, of that node: "it ...", "its ..."."""

    operator: str | None = None
    """The operator of the node that the message is about, which may be one that an adapter wrote."""


@cache
def schema_at(operator: str, opset: int) -> OpSchema | None:
    try:
        return onnx.defs.get_schema(operator, opset)
    except onnx.defs.SchemaError:
        return None


@cache
def neighbour(operator: str, version: int, target: int) -> OpSchema | None:
    """The next version of an operator on the way from `version` to the opset `target`."""
    if target < version:
        return schema_at(operator, version - 1)
    later = (schema_at(operator, opset) for opset in range(version + 1, target + 1))
    return next((schema for schema in later if schema and schema.since_version > version), None)


@cache
def defaults(operator: str, version: int) -> dict[str, onnx.AttributeProto | None]:
    """Each attribute of an operator, with its default if it has one."""
    attributes = onnx.defs.get_schema(operator, version).attributes
    return {name: a.default_value if a.default_value.type else None for name, a in sorted(attributes.items())}


def attribute_value(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    return value.decode() if isinstance(value, bytes) else value


def carry_over(node: onnx.NodeProto, old: OpSchema, new: OpSchema) -> None:
    """Fit `node` to the neighbouring version `new`, leaving out the attributes that say nothing."""
    changed = max(old.since_version, new.since_version)
    when = f"{'before' if new.since_version < changed else 'from'} opset {changed}"
    before, after = defaults(old.name, old.since_version), defaults(new.name, new.since_version)
    for attribute in [attribute for attribute in node.attribute if attribute.name not in after]:
        default, value = before.get(attribute.name), attribute_value(attribute)
        if default is None or value != attribute_value(default):
            raise Blocked(f"it has {attribute.name}={value!r}, which cannot be expressed {when}")
        node.attribute.remove(attribute)
    for names, most, what in ((node.input, new.max_input, "input"), (node.output, new.max_output, "output")):
        if any(names[most:]):
            raise Blocked(f"it has {len(names)} {what}s, and can have only {most} {when}")
        del names[most:]


def type_text(kind: onnx.TypeProto | None) -> str | None:
    """A type as schemas spell it, such as "seq(tensor(float))", if it is known."""
    match kind and kind.WhichOneof("value"):
        case "tensor_type" if kind and kind.tensor_type.elem_type:
            return tensor_text(kind.tensor_type.elem_type)
        case "sequence_type" if kind and (inner := type_text(kind.sequence_type.elem_type)):
            return f"seq({inner})"
        case "optional_type" if kind and (inner := type_text(kind.optional_type.elem_type)):
            return f"optional({inner})"
    return None


@cache
def tensor_text(element_type: int) -> str:
    return f"tensor({onnx.TensorProto.DataType.Name(element_type).lower()})"


@cache
def allowed_types(operator: str, version: int) -> dict[str, frozenset[str]]:
    """The types that each of an operator's type variables may take."""
    constraints = onnx.defs.get_schema(operator, version).type_constraints
    return {entry.type_param_str: frozenset(entry.allowed_type_strs) for entry in constraints}


def variables(schema: OpSchema, inputs: Sequence[str], outputs: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Pairs of a type variable of `schema` and the node's input or output that has it."""
    for names, formal in zip((inputs, outputs), formal_types(schema.name, schema.since_version), strict=True):
        for index, name in enumerate(names):
            if name and formal:
                yield formal[min(index, len(formal) - 1)], name


@cache
def mixed_variables(operator: str, version: int) -> frozenset[str]:
    """The type variables that may take another type in each place, as a loop's values do."""
    schema = onnx.defs.get_schema(operator, version)
    return frozenset(
        formal.type_str for formal in (*schema.inputs, *schema.outputs) if not formal.is_homogeneous
    )


@cache
def formal_types(operator: str, version: int) -> tuple[list[str], list[str]]:
    schema = onnx.defs.get_schema(operator, version)
    return [formal.type_str for formal in schema.inputs], [formal.type_str for formal in schema.outputs]
