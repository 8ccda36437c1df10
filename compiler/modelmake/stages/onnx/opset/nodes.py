"""Takes one node to the target opset, a version of its operator at a time."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

import onnx
from onnx.defs import OpSchema

import modelmake.stages.onnx.opset.adapters  # noqa: F401  (fills the registry)
from modelmake.stages.onnx.opset.expansion import expand, has_body, is_stranded
from modelmake.stages.onnx.opset.graph_builder import GraphBuilder
from modelmake.stages.onnx.opset.graphs import rename
from modelmake.stages.onnx.opset.kernels import has_kernel, is_runtime_operator
from modelmake.stages.onnx.opset.registry import LOWERING, RAISING, Replacement
from modelmake.stages.onnx.opset.schemas import (
    REVIEWED,
    Blocked,
    allowed_types,
    carry_over,
    mixed_variables,
    neighbour,
    schema_at,
    tensor_text,
    type_text,
    variables,
)
from modelmake.stages.onnx.opset.site import Site, Value
from modelmake.stages.onnx.opset.widening import widen, wider_types
from modelmake.stages.onnx.scopes import subgraphs

Types: TypeAlias = list[tuple[str, str]]


@cache
def is_unchanged(operator: str, opset: int, target: int) -> bool:
    """Whether a node of this operator can be kept just as it is."""
    before, after = schema_at(operator, opset), schema_at(operator, target)
    if schema_at(operator, onnx.defs.onnx_opset_version()) is None:
        return is_runtime_operator(operator)
    same = before is not None and after is not None and before.since_version == after.since_version
    return same and not is_stranded(operator, target)


def convert_node(node: onnx.NodeProto, opset: int, target: int, scope: GraphBuilder) -> None:
    """Add to `scope` the nodes that do in `target` what `node` does in `opset`, or raise `Blocked`."""
    schema = _schema(node, opset)
    runs = has_kernel(schema, _types(node, schema, scope))
    try:
        with scope.attempt():
            _Placer(target, stem_of(node), runs).place(node, opset, scope)
    except Blocked as blocked:
        if blocked.operator in (None, node.op_type):
            raise
        raise Blocked(f"it would be rewritten with {blocked.operator}, but {blocked}") from blocked


def stem_of(node: onnx.NodeProto) -> str:
    """The prefix for the names of the nodes and values that replace `node`."""
    return next(filter(None, node.output), node.op_type)


@dataclass(frozen=True)
class _Placer:
    """Converts one node of the source, and in turn each node that is written for it."""

    target: int
    stem: str
    must_run: bool
    """ONNX Runtime has a kernel for the source's node, so it must have one for all that replaces it."""

    def place(self, node: onnx.NodeProto, opset: int, scope: GraphBuilder) -> None:
        schema = _schema(node, opset)
        try:
            with scope.attempt():
                self._adapt(self._site(node, schema, scope), schema)
        except Blocked as blocked:
            blocked.operator = blocked.operator or node.op_type
            if not has_body(schema):
                raise
            self._expand(self._site(node, schema, scope), schema, blocked)

    def _site(self, node: onnx.NodeProto, schema: OpSchema, scope: GraphBuilder) -> Site:
        return Site(deepcopy(node), schema.since_version, self.target, scope, self.stem, self.place)

    def _adapt(self, site: Site, schema: OpSchema) -> None:
        operator, start = schema.name, len(site.scope.nodes)
        goal = schema_at(operator, self.target)
        while goal is None or schema.since_version != goal.since_version:
            following = neighbour(operator, schema.since_version, self.target)
            changed = max(schema.since_version, following.since_version if following else 0)
            adapter = (LOWERING if changed == schema.since_version else RAISING).get((operator, changed))
            if adapter and (replacement := adapter(site)) is not None:
                return _substitute(site, replacement, start)
            if following is None or following.deprecated:
                raise Blocked(f"it came with opset {changed}, and has no equivalent before")
            if not adapter and changed not in REVIEWED:
                raise Blocked(f"it changed in opset {changed}, and modelmake has no adapter for that change")
            carry_over(site.node, schema, following)
            schema, site.version = following, following.since_version
        if is_stranded(operator, self.target):
            raise Blocked(f"ONNX Runtime cannot run {operator} in opset {self.target}")
        if (widened := self._fit_types(site, schema)) is not None:
            return _substitute(site, widened, start)
        return site.scope.add(site.node)

    def _fit_types(self, site: Site, schema: OpSchema) -> Replacement:
        """Nothing if the operator takes the node's types as they are, or else the node in wider ones."""
        types = _types(site.node, schema, site.scope)
        for variable, kind in types:
            if objection := self._objection(schema, [(variable, kind)]):
                for wider in wider_types(site, schema, variable):
                    if not self._objection(schema, [(variable, tensor_text(wider))]):
                        return widen(site, schema, variable, wider)
                raise Blocked(objection)
        if objection := self._objection(schema, types):
            raise Blocked(objection)
        return None

    def _objection(self, schema: OpSchema, types: Types) -> str | None:
        operator, version = schema.name, schema.since_version
        allowed, mixed = allowed_types(operator, version), mixed_variables(operator, version)
        bound = dict(types)
        if any(
            kind not in allowed.get(variable, (variable,))
            or (kind != bound[variable] and variable not in mixed)
            for variable, kind in types
        ):
            fault = f"{operator} does not take"
        elif (
            self.must_run
            and not has_kernel(schema, types)
            and (has_kernel(schema, ()) or not has_body(schema))
        ):
            fault = f"ONNX Runtime cannot run {operator} on"
        else:
            return None
        return f"{fault} {' with '.join(dict.fromkeys(kind for _, kind in types))} in opset {self.target}"

    def _expand(self, site: Site, schema: OpSchema, blocked: Blocked) -> None:
        graph, annotated, opset = expand(site, schema)
        start = len(site.scope.nodes)
        site.scope.learn(annotated)
        try:
            self._place_all(graph, annotated, opset, site.scope)
        except Blocked:
            # Where the target has the operator, the first objection says more than one about its body.
            if schema_at(schema.name, self.target):
                raise blocked from None
            raise
        inherit(site.scope.nodes[start:], site.node)

    def _place_all(
        self, graph: onnx.GraphProto, annotated: onnx.GraphProto, opset: int, scope: GraphBuilder
    ) -> None:
        for node, twin in zip(graph.node, annotated.node, strict=True):
            for inner, inner_twin in zip(subgraphs(node), subgraphs(twin), strict=True):
                inner_scope = GraphBuilder(inner_twin, scope.names, scope)
                self._place_all(inner, inner_twin, opset, inner_scope)
                inner_scope.write(inner, node)
            scope.infer(twin, opset)
            self.place(node, opset, scope)


def _substitute(site: Site, replacement: Replacement, start: int) -> None:
    """Make the values of `replacement`, written from position `start` on, the outputs of the site's node."""
    scope = site.scope
    values = [replacement] if isinstance(replacement, Value) else replacement or ()
    renamed: dict[str, str] = {}
    for name, value in zip(site.node.output, values, strict=False):
        if not name or value is None:
            continue
        is_own = any(value.name in new.output for new in scope.nodes[start:])
        if not is_own or value.name in renamed or value.name in scope.literals.values():
            value = value.op("Identity")
        renamed[value.name] = name
        scope.types.setdefault(name, value.type)
    written = scope.nodes[start:]
    del scope.nodes[start:]
    rename(written, lambda name: renamed.get(name, name))
    for new in written:
        scope.add(new)
    inherit(written, site.node)


def _schema(node: onnx.NodeProto, opset: int) -> OpSchema:
    # ONNX Runtime's optimizer wrote this operator into models long before the standard had it.
    known_from = 17 if node.op_type == "LayerNormalization" else 0
    if (schema := schema_at(node.op_type, max(opset, known_from))) is None:
        raise Blocked(f"opset {opset} has no such operator")
    return schema


def _types(node: onnx.NodeProto, schema: OpSchema, scope: GraphBuilder) -> Types:
    """The known types of a node's inputs and outputs, each after its type variable."""
    pairs = variables(schema, node.input, node.output)
    return [(variable, kind) for variable, name in pairs if (kind := type_text(scope.types.get(name)))]


def inherit(written: list[onnx.NodeProto], node: onnx.NodeProto) -> None:
    """The node that now gives the first output takes over the name and the notes of the one it replaces."""
    first = next(filter(None, node.output), None)
    for new in written:
        if first in new.output:
            new.name = node.name
            new.metadata_props.extend(node.metadata_props)
            if node.doc_string:
                new.doc_string = node.doc_string
