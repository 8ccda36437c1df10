"""Converts each kind of node once, since a deep model is the same few layers over and over."""

from collections.abc import Hashable
from copy import deepcopy
from dataclasses import dataclass

import onnx

from modelmake.stages.onnx.opset.graph_builder import GraphBuilder
from modelmake.stages.onnx.opset.nodes import convert_node, inherit, stem_of
from modelmake.stages.onnx.scopes import subgraphs


@dataclass(frozen=True)
class _Step:
    """A written node, apart from its names."""

    encoded: bytes
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    types: tuple[onnx.TypeProto | None, ...]


@dataclass(frozen=True)
class _Conversion:
    source: onnx.NodeProto
    steps: list[_Step]
    literals: dict[str, str]
    """The constants that the steps read. Every copy shares them, so each name maps to itself."""


class Repeats:
    """Converts the nodes of one scope, as `convert_node` does."""

    def __init__(self, scope: GraphBuilder, opset: int, target: int) -> None:
        self._scope = scope
        self._opset = opset
        self._target = target
        self._done: dict[Hashable, _Conversion] = {}

    def convert(self, node: onnx.NodeProto) -> None:
        scope, kind = self._scope, self._kind(node)
        if kind in self._done:
            return self._copy(self._done[kind], node)
        start, looks = len(scope.nodes), scope.looks_upstream
        convert_node(node, self._opset, self._target, scope)
        written = scope.nodes[start:]
        if kind and scope.looks_upstream == looks and not any(any(subgraphs(new)) for new in written):
            self._done[kind] = self._record(node, written)
        return None

    def _kind(self, node: onnx.NodeProto) -> Hashable:
        """A key for all that an adapter can learn about `node` without looking upstream, or None."""
        scope, values = self._scope, [*node.input, *node.output]
        types = [scope.types.get(name) for name in values if name]
        if any(kind is None for kind in types) or any(subgraphs(node)):
            return None
        constants = map(scope.constant, node.input)
        return (
            _nameless(node),
            len(node.input),
            tuple(values.index(name) if name else None for name in values),
            tuple(kind.SerializeToString() for kind in types if kind),
            tuple(
                None if v is None else onnx.numpy_helper.from_array(v).SerializeToString() for v in constants
            ),
            tuple(name in scope.read for name in node.output),
        )

    def _record(self, source: onnx.NodeProto, written: list[onnx.NodeProto]) -> _Conversion:
        literals = set(self._scope.literals.values())
        steps = [
            _Step(
                _nameless(node),
                "" if stem_of(source) in node.output else node.name,
                tuple(node.input),
                tuple(node.output),
                tuple(map(self._scope.types.get, node.output)),
            )
            for node in written
            if literals.isdisjoint(node.output)
        ]
        read = {name: name for step in steps for name in step.inputs if name in literals}
        return _Conversion(source, steps, read)

    def _copy(self, done: _Conversion, node: onnx.NodeProto) -> None:
        scope, source, start = self._scope, done.source, len(self._scope.nodes)
        old_stem, stem = stem_of(source), stem_of(node)
        pairs = zip((*source.input, *source.output), (*node.input, *node.output), strict=True)
        names = {"": "", **done.literals, **dict(pairs)}
        for step in done.steps:
            for name in (*step.outputs, step.name):
                if name not in names:
                    names[name] = scope.names.fresh(stem + name.removeprefix(old_stem))
            new = onnx.NodeProto.FromString(step.encoded)
            new.input.extend([names[name] for name in step.inputs])
            new.output.extend([names[name] for name in step.outputs])
            if step.name:
                new.name = names[step.name]
            scope.add(new)
            for name, kind in zip(step.outputs, step.types, strict=True):
                if kind is not None:
                    scope.types.setdefault(names[name], kind)
        inherit(scope.nodes[start:], node)


def _nameless(node: onnx.NodeProto) -> bytes:
    bare = deepcopy(node)
    for field in ("name", "input", "output", "doc_string", "metadata_props"):
        bare.ClearField(field)
    return bytes(bare.SerializeToString())
