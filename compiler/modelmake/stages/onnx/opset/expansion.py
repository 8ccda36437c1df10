"""An operator's own function body, written out for one node."""

from functools import cache

import onnx
from onnx.defs import OpSchema

from modelmake.stages.onnx.opset.graphs import bind, rename
from modelmake.stages.onnx.opset.inference import annotate
from modelmake.stages.onnx.opset.kernels import has_kernel
from modelmake.stages.onnx.opset.schemas import Blocked, defaults, schema_at
from modelmake.stages.onnx.opset.site import Site
from modelmake.stages.onnx.protos import standard_opset


def has_body(schema: OpSchema) -> bool:
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


@cache
def is_stranded(operator: str, opset: int) -> bool:
    """Whether ONNX Runtime, which has no kernel for an operator, also finds no body for it in `opset`.

    It refuses a body once any of the operators in it has a newer version.
    """
    schema = schema_at(operator, opset)
    if schema is None or has_kernel(schema, ()):
        return False
    versions = [v for v in schema.function_opset_versions if v <= opset]  # type: ignore[attr-defined]
    if not versions:
        return False
    body = onnx.FunctionProto.FromString(schema.get_function_with_opset_version(max(versions)))  # type: ignore[attr-defined]
    used = (schema_at(node.op_type, opset) for node in body.node)
    return any(inner is None or inner.since_version > max(versions) for inner in used)


def expand(site: Site, schema: OpSchema) -> tuple[onnx.GraphProto, onnx.GraphProto, int]:
    """The body as a graph from the node's inputs to its outputs, the same annotated, and its opset."""
    node, function = site.node, _body(site, schema)
    opset = standard_opset(function) or schema.since_version
    declared = {name: a for name, a in defaults(schema.name, schema.since_version).items() if a}
    bind(function.node, declared | {attribute.name: attribute for attribute in node.attribute})

    names = dict.fromkeys(function.input, "") | dict(zip(function.input, node.input, strict=False))
    names |= {formal: name for formal, name in zip(function.output, node.output, strict=False) if name}

    def new_name(name: str) -> str:
        if name not in names:
            names[name] = site.scope.names.fresh(f"{site.stem}/{name}")
        return names[name]

    rename(function.node, new_name)
    graph = onnx.GraphProto(node=function.node)
    for value in {value.name: value for value in site.inputs if value}.values():
        if (constant := value.constant) is not None:
            graph.initializer.append(onnx.numpy_helper.from_array(constant, value.name))
        else:
            graph.input.add(name=value.name, type=value.type)
    return graph, annotate(graph, [onnx.helper.make_opsetid("", opset)]), opset


def _body(site: Site, schema: OpSchema) -> onnx.FunctionProto:
    """The body for the lowest opset that has one. onnx's annotations leave out these members."""
    if versions := schema.function_opset_versions:  # type: ignore[attr-defined]
        encoded = schema.get_function_with_opset_version(min(versions))  # type: ignore[attr-defined]
    else:
        version = min(schema.context_dependent_function_opset_versions)  # type: ignore[attr-defined]
        types = [value.type.SerializeToString() if value else b"" for value in site.inputs]
        build = schema.get_context_dependent_function_with_opset_version  # type: ignore[attr-defined]
        try:
            encoded = build(version, site.node.SerializeToString(), types)
        except (ValueError, RuntimeError, onnx.shape_inference.InferenceError):
            encoded = b""
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(encoded)
    if not function.node:
        raise Blocked(
            "its expansion depends on its inputs' types and shapes, and the model does not tell them"
        )
    return function
