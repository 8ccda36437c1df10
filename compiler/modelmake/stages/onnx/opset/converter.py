"""Walks a model's graph, subgraphs and local functions, and converts each node whose operator changed."""

from copy import deepcopy
from dataclasses import dataclass

import onnx

from modelmake.stages.onnx.opset.graph_builder import GraphBuilder
from modelmake.stages.onnx.opset.graphs import bind, rename, set_standard_opset
from modelmake.stages.onnx.opset.inference import annotate, without_sizes
from modelmake.stages.onnx.opset.nodes import convert_node, is_unchanged
from modelmake.stages.onnx.opset.repeats import Repeats
from modelmake.stages.onnx.opset.schemas import Blocked, defaults, schema_at
from modelmake.stages.onnx.protos import STANDARD, FunctionId, assign, callee, local_functions, standard_opset
from modelmake.stages.onnx.scopes import Names, subgraphs, unused_names


@dataclass(frozen=True)
class Obstacle:
    operator: str
    where: str
    reason: str


class Converter:
    """One conversion of one model.

    Each graph is walked beside its annotated twin, which has inferred types and, in a function, the
    attributes of one call. A function is converted for each kind of call, since the way to convert a
    node depends on both. It stays one function unless the results differ.
    """

    def __init__(self, model: onnx.ModelProto, target: int) -> None:
        self._model = model
        self._target = target
        self._obstacles: list[Obstacle] = []
        self._functions = local_functions(model)
        self._function_names = Names(function.name for function in model.functions)
        self._variants: dict[FunctionId, list[onnx.FunctionProto]] = {key: [] for key in self._functions}
        self._calls: dict[tuple[object, ...], str] = {}

    def run(self, annotated: onnx.GraphProto) -> tuple[onnx.ModelProto, list[Obstacle]]:
        """The converted model, which is of no use unless the list of obstacles is empty."""
        model = deepcopy(self._model)
        opset = standard_opset(model) or self._target
        scope = GraphBuilder(annotated, unused_names(model.graph))
        self._graph(model.graph, annotated, opset, scope, "")
        scope.write(model.graph)
        obstacles = list(self._obstacles)
        for key, function in self._functions.items():
            if not self._variants[key]:
                self._uncalled(key, function)
        assign(model.functions, (variant for variants in self._variants.values() for variant in variants))
        set_standard_opset(model, self._target)
        return model, obstacles

    def _graph(
        self, graph: onnx.GraphProto, annotated: onnx.GraphProto, opset: int, scope: GraphBuilder, where: str
    ) -> None:
        repeats = Repeats(scope, opset, self._target)
        for node, twin in zip(graph.node, annotated.node, strict=True):
            for inner, inner_twin in zip(subgraphs(node), subgraphs(twin), strict=True):
                inner_scope = GraphBuilder(inner_twin, scope.names, scope)
                place = f", in {_holder(node, inner)} of {_label(node)}{where}"
                self._graph(inner, inner_twin, opset, inner_scope, place)
                inner_scope.write(inner, node)
            key = callee(node)
            is_standard = node.domain in STANDARD
            if is_standard:
                scope.infer(twin, opset)
            if key in self._functions and not (is_standard and schema_at(node.op_type, opset)):
                node.op_type = self._call(key, twin, scope)
                scope.add(node)
            elif not is_standard or is_unchanged(node.op_type, opset, self._target):
                scope.add(node)
            else:
                try:
                    if node.input == twin.input and not any(a.ref_attr_name for a in node.attribute):
                        repeats.convert(node)
                    else:
                        self._bound_node(node, twin, opset, scope)
                except Blocked as blocked:
                    self._obstacles.append(Obstacle(node.op_type, _label(node) + where, str(blocked)))
                    scope.add(node)

    def _bound_node(
        self, node: onnx.NodeProto, twin: onnx.NodeProto, opset: int, scope: GraphBuilder
    ) -> None:
        """Convert a node of a function that takes attributes, or absent inputs, from the call."""
        references = {attribute.name: attribute for attribute in node.attribute if attribute.ref_attr_name}
        values = {attribute.name: attribute for attribute in twin.attribute if attribute.name in references}
        bound = deepcopy(node)
        bound.input[:] = twin.input
        assign(bound.attribute, [*(a for a in node.attribute if a.name not in references), *values.values()])
        convert_node(bound, opset, self._target, scope)
        # Where a value came through unchanged, refer to it again, so that other calls can share the function.
        result = scope.nodes[-1]
        if result.op_type == node.op_type:
            present = {attribute.name: attribute for attribute in result.attribute}
            for name in defaults(node.op_type, self._target):
                if name in references and present.get(name) == values.get(name):
                    present[name] = references[name]
            assign(result.attribute, (present[name] for name in sorted(present)))

    def _call(self, key: FunctionId, call: onnx.NodeProto, scope: GraphBuilder) -> str:
        """Convert a function for one call, and return the name to call it by."""
        types = [without_sizes(scope.types.get(name)) if name else None for name in call.input]
        encoded = [None if part is None else part.SerializeToString() for part in (*types, *call.attribute)]
        signature = (key, len(types), *encoded)
        if signature not in self._calls:
            self._calls[signature] = self._keep(key, self._function(self._functions[key], call, types))
        return self._calls[signature]

    def _uncalled(self, key: FunctionId, function: onnx.FunctionProto) -> None:
        """No result depends on it, so it is left out if it cannot be converted."""
        self._obstacles.clear()
        counts = {other: len(variants) for other, variants in self._variants.items()}
        self._keep(
            key, self._function(function, onnx.NodeProto(), [onnx.TypeProto() for _ in function.input])
        )
        if self._obstacles:
            self._calls.clear()
            for other, count in counts.items():
                del self._variants[other][count:]

    def _function(
        self, function: onnx.FunctionProto, call: onnx.NodeProto, types: list[onnx.TypeProto | None]
    ) -> onnx.FunctionProto:
        body = onnx.GraphProto(node=function.node, value_info=function.value_info)
        body.output.extend(onnx.ValueInfoProto(name=name) for name in function.output)
        given = {name: kind for name, kind in zip(function.input, types, strict=False) if kind is not None}
        body.input.extend(onnx.ValueInfoProto(name=name, type=given.get(name)) for name in function.input)
        twin = deepcopy(body)
        absent = set(function.input) - given.keys()
        rename(twin.node, lambda name: "" if name in absent else name)
        bind(twin.node, {a.name: a for a in (*function.attribute_proto, *call.attribute)})
        imports = {entry.domain: entry for entry in (*self._model.opset_import, *function.opset_import)}
        twin = annotate(twin, imports.values(), self._model.functions)
        opset = standard_opset(function) or standard_opset(self._model) or self._target
        scope = GraphBuilder(twin, unused_names(body))
        self._graph(body, twin, opset, scope, f', in the function "{function.name}"')
        scope.write(body)

        converted = deepcopy(function)
        assign(converted.node, body.node)
        assign(converted.value_info, body.value_info)
        set_standard_opset(converted, self._target)
        return converted

    def _keep(self, key: FunctionId, function: onnx.FunctionProto) -> str:
        variants = self._variants[key]
        for variant in variants:
            if variant.node == function.node:
                return variant.name
        if variants:
            function.name = self._function_names.fresh(function.name)
        variants.append(function)
        return function.name


def _holder(node: onnx.NodeProto, graph: onnx.GraphProto) -> str:
    """The name of the attribute that holds `graph`."""
    return next(str(a.name) for a in node.attribute if any(held is graph for held in (a.g, *a.graphs)))


def _label(node: onnx.NodeProto) -> str:
    if node.name:
        return f'node "{node.name}"'
    return f'the node that gives "{next(filter(None, node.output), "")}"'
