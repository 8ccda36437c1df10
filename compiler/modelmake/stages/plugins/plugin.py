"""One plugin at work on a model: it finds its instances, and makes the nodes that replace each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import onnx

from modelmake.core.base.errors import StageError
from modelmake.stages.onnx.protos import standard_opset
from modelmake.stages.plugins.config import Instance, Metadata, attribute
from modelmake.stages.plugins.graph_index import GraphIndex
from modelmake.stages.plugins.graphsurgeon import ConstantReader, SurgeonGraph
from modelmake.stages.plugins.pattern import Pattern

# The domain that NVIDIA's own tools give plugin nodes. TensorRT looks a plugin up by its operator alone.
DEFAULT_DOMAIN = "trt.plugins"
TENSORRT_ATTRIBUTES = ("plugin_version", "plugin_namespace")


class Plugin:
    def __init__(
        self,
        model: onnx.ModelProto,
        main: GraphIndex,
        reader: ConstantReader,
        pattern: Pattern | None,
        listed: Metadata | None = None,
    ) -> None:
        """A plugin, from its pattern or from a config. The config's metadata, `listed`, wins."""
        self.model = model
        self._main = main
        self.reader = reader
        self.pattern = pattern
        own = pattern.metadata if pattern and (not listed or pattern.has("get_plugin_metadata")) else listed
        assert own is not None
        self.metadata = replace(own, **listed.document()) if listed else own
        self.listed = listed or Metadata(own.name, own.op)
        self.name = self.metadata.name
        self._opset = standard_opset(model) or 1
        self.domain = self.metadata.domain
        if self.domain is None:
            self.domain = "" if self.is_standard(self.metadata.op) else DEFAULT_DOMAIN
        elif self.domain == "ai.onnx":
            self.domain = ""

    @cached_property
    def matches(self) -> Sequence[Instance]:
        """The instances that the pattern finds, in the main graph and in each body."""
        assert self.pattern is not None
        return [instance for scope in self._main.walk() for instance in self._match(self.pattern, scope)]

    @cached_property
    def replaces_by_itself(self) -> bool:
        return self.pattern is not None and self.pattern.has("replace_with_plugin")

    def is_standard(self, op: str) -> bool:
        return onnx.defs.has(op, self._opset) and not onnx.defs.get_schema(op, self._opset).deprecated

    def node(self, instance: Instance) -> onnx.NodeProto:
        node = onnx.helper.make_node(self.metadata.op, instance.inputs, instance.outputs)
        try:
            node.attribute.extend([attribute(name, value) for name, value in instance.attributes.items()])
        except ValueError as error:
            raise self.error(instance, str(error)) from None
        self.mark(node)
        return node

    def mark(self, node: onnx.NodeProto) -> None:
        """Give a plugin node its domain, and the attributes that TensorRT finds the plugin by."""
        if self.domain and not node.domain:
            node.domain = self.domain
        # ONNX Runtime refuses an attribute that one of its own operators does not have.
        if node.domain and not node.domain.startswith(("ai.onnx", "com.microsoft")):
            present = {attribute.name for attribute in node.attribute}
            values = zip(TENSORRT_ATTRIBUTES, (self.metadata.version, self.metadata.namespace), strict=True)
            node.attribute.extend(attribute(k, v) for k, v in values if v is not None and k not in present)

    def error(self, instance: Instance, message: str) -> StageError:
        origin = f" ({self.pattern.path})" if self.pattern else ""
        return StageError(f'plugin "{self.name}"{origin}, {instance}: {message}')

    def _match(self, pattern: Pattern, scope: GraphIndex) -> Iterator[Instance]:
        # A new copy for each call, since a pattern may change the graph that it is given.
        graph = SurgeonGraph.whole(self.model, self.reader, scope).graph
        try:
            found = pattern.call("get_matching_subgraphs", graph)
        except StageError as error:
            where = f'\nIt was given the body "{scope.path}": each If and Loop is searched too.'
            raise StageError(f"{error}{where if scope.path else ''}") from error
        finally:
            self.reader.check()
        try:
            if found is not None and not isinstance(found, list | tuple):
                raise ValueError(f"it must return a list of instances, not a {type(found).__name__}.")
            instances = [Instance.parse(instance) for instance in found or ()]
        except ValueError as error:
            raise pattern.error(f"get_matching_subgraphs(): {error}") from None
        for instance in instances:
            # A pattern may search bodies by itself, or give fixed names. Each graph has its own turn.
            name = instance.outputs[0]
            if name in scope.producers or not any(name in other.producers for other in self._main.walk()):
                yield replace(instance, graph=scope.path)
