"""Takes one node to the target opset, a version of its operator at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import onnx
from onnx.defs import OpSchema

import modelmake.stages.onnx.opset.adapters  # noqa: F401  (fills the registry)
from modelmake.stages.onnx.opset.expansion import expand, has_body
from modelmake.stages.onnx.opset.graphs import rename, replace_nodes, subgraphs
from modelmake.stages.onnx.opset.kernels import has_kernel
from modelmake.stages.onnx.opset.registry import LOWERING, RAISING, Replacement
from modelmake.stages.onnx.opset.schemas import (
    Blocked,
    allowed_types,
    carry_over,
    neighbour,
    schema_at,
    tensor_text,
    type_text,
    variables,
)
from modelmake.stages.onnx.opset.scope import Scope
from modelmake.stages.onnx.opset.site import Site, Value
from modelmake.stages.onnx.opset.widening import widen

Types: TypeAlias = list[tuple[str, str]]


def convert_node(node: onnx.NodeProto, opset: int, target: int, scope: Scope) -> None:
    """Add to `scope` the nodes that do in `target` what `node` does in `opset`, or raise `Blocked`."""
    schema = _schema(node, opset)
    runs = has_kernel(schema, _types(node, schema, scope))
    stem = next(filter(None, node.output), node.op_type)
    with scope.attempt():
        _Placer(target, scope, stem, runs).place(node, opset)


@dataclass(frozen=True)
class _Placer:
    target: int
    scope: Scope
    stem: str
    must_run: bool
    """ONNX Runtime has a kernel for the source's node, so it must have one for all that replaces it."""

    def place(self, node: onnx.NodeProto, opset: int) -> None:
        schema = _schema(node, opset)
        try:
            with self.scope.attempt():
                self._adapt(self._site(node, schema), schema)
        except Blocked:
            # A body may well use its own operator in a simpler way, but never one that was blocked here.
            if not has_body(schema) or node.op_type in ("Clip", "Relu"):
                raise
            self._expand(self._site(node, schema), schema)

    def _site(self, node: onnx.NodeProto, schema: OpSchema) -> Site:
        copy = onnx.NodeProto()
        copy.CopyFrom(node)
        return Site(copy, schema.since_version, self.target, self.scope, self.stem, self.place)

    def _adapt(self, site: Site, schema: OpSchema) -> None:
        operator, start = schema.name, len(self.scope.nodes)
        goal = schema_at(operator, self.target)
        while goal is None or schema.since_version != goal.since_version:
            following = neighbour(operator, schema.since_version, self.target)
            if following and following.since_version > schema.since_version:
                adapter = RAISING.get((operator, following.since_version))
            else:
                adapter = LOWERING.get((operator, schema.since_version))
            if adapter and (replacement := adapter(site)) is not None:
                return self._substitute(site.node, replacement, start)
            if following is None or following.deprecated:
                raise Blocked(f"it came with opset {schema.since_version}, and has no equivalent before")
            carry_over(site.node, schema, following)
            schema, site.version = following, following.since_version
        if (widened := self._fit_types(site, schema)) is not None:
            return self._substitute(site.node, widened, start)
        return self.scope.add(site.node)

    def _fit_types(self, site: Site, schema: OpSchema) -> Replacement:
        """Nothing if the operator takes the node's types as they are, or else the node in wider ones."""
        types = _types(site.node, schema, self.scope)
        allowed = allowed_types(schema.name, schema.since_version)

        def runs(types: Types) -> bool:
            return (
                not self.must_run
                or has_kernel(schema, types)
                or (has_body(schema) and not has_kernel(schema, ()))
            )

        def fits(variable: str) -> Callable[[int], bool]:
            return lambda dtype: (
                (kind := tensor_text(dtype)) in allowed.get(variable, ()) and runs([(variable, kind)])
            )

        for variable, kind in types:
            if kind not in allowed.get(variable, (variable,)):
                reason = f"{schema.name} does not take {kind} in opset {self.target}"
            elif not runs([(variable, kind)]):
                reason = f"ONNX Runtime cannot run {schema.name} on {kind} in opset {self.target}"
            else:
                continue
            if (widened := widen(site, schema, variable, fits(variable))) is None:
                raise Blocked(reason)
            return widened
        if not runs(types):
            raise Blocked(f"ONNX Runtime cannot run {schema.name} on these types in opset {self.target}")
        return None

    def _substitute(self, node: onnx.NodeProto, replacement: Replacement, start: int) -> None:
        """Make the values of `replacement`, written from position `start` on, the outputs of `node`."""
        scope = self.scope
        values = [replacement] if isinstance(replacement, Value) else replacement or ()
        renamed: dict[str, str] = {}
        for name, value in zip(node.output, values, strict=False):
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
        _inherit(written, node)

    def _expand(self, site: Site, schema: OpSchema) -> None:
        graph, annotated, opset = expand(site, schema)
        start = len(self.scope.nodes)
        annotated.ClearField("input")
        self.scope.learn(annotated)
        self._place_all(graph, annotated, opset)
        _inherit(self.scope.nodes[start:], site.node)

    def _place_all(self, graph: onnx.GraphProto, annotated: onnx.GraphProto, opset: int) -> None:
        for node, twin in zip(graph.node, annotated.node, strict=True):
            for (_, inner), (_, inner_twin) in zip(subgraphs(node), subgraphs(twin), strict=True):
                scope = Scope(inner_twin, self.scope.names, self.scope)
                _Placer(self.target, scope, self.stem, self.must_run)._place_all(inner, inner_twin, opset)
                replace_nodes(inner, scope.nodes)
            self.place(node, opset)


def _schema(node: onnx.NodeProto, opset: int) -> OpSchema:
    if (schema := schema_at(node.op_type, opset)) is None:
        raise Blocked(f"opset {opset} has no such operator")
    return schema


def _types(node: onnx.NodeProto, schema: OpSchema, scope: Scope) -> Types:
    """The known types of a node's inputs and outputs, each after its type variable."""
    pairs = variables(schema, node.input, node.output)
    return [(variable, kind) for variable, name in pairs if (kind := type_text(scope.types.get(name)))]


def _inherit(written: list[onnx.NodeProto], node: onnx.NodeProto) -> None:
    """The node that now gives the first output takes over the name and the notes of the one it replaces."""
    first = next(filter(None, node.output), None)
    for new in written:
        if first in new.output:
            new.name = node.name
            new.metadata_props.extend(node.metadata_props)
            if node.doc_string:
                new.doc_string = node.doc_string
