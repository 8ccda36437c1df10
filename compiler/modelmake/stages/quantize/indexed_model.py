"""Has ONNX Runtime's static quantizer look names up in an index, where it would search the whole graph.

It searches many times for each layer, so its time is quadratic in their number. The result is the same.
"""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

from onnx import ModelProto, NodeProto, TensorProto
from onnxruntime.quantization import onnx_model, quant_utils

from modelmake.stages.onnx.protos import keep
from modelmake.stages.onnx.scopes import graph_reads


@contextmanager
def indexed_searches() -> Iterator[None]:
    """A context for `quantize_static`. Each of its modules has imported the two names for itself."""
    search, models = quant_utils.find_by_name, list[_IndexedModel]()

    def model_of(proto: ModelProto) -> _IndexedModel:
        models.append(_IndexedModel(proto))
        return models[-1]

    def find_by_name(name: str, items: Any) -> Any:
        is_indexed = models and items is models[-1].initializer()
        return models[-1].get_initializer(name) if is_indexed else search(name, items)

    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith("onnxruntime.quantization.") and vars(module).get("find_by_name") is search:
                stack.enter_context(patch.object(module, "find_by_name", find_by_name))
        stack.enter_context(patch("onnxruntime.quantization.base_quantizer.ONNXModel", model_of))
        yield


class _IndexedModel(onnx_model.ONNXModel):  # type: ignore[misc]
    """The quantizer's view of a model. Nodes and initializers are only added, until it cleans up."""

    def __init__(self, model: ModelProto) -> None:
        super().__init__(model)
        self._stored = model.graph.initializer
        self._index()

    def initializer(self) -> Any:
        """The same object on each call, by which `find_by_name` knows it."""
        return self._stored

    def get_initializer(self, name: str) -> TensorProto | None:
        return self._tensors.get(name)

    def add_initializer(self, tensor: TensorProto) -> None:
        if tensor.name not in self._tensors:
            self.initializer_extend([tensor])

    def initializer_extend(self, tensors: Iterable[TensorProto]) -> None:
        for tensor in tensors:
            self.initializer().append(self._check_init(tensor))
            self._tensors.setdefault(tensor.name, self.initializer()[-1])

    def remove_initializer(self, tensor: TensorProto) -> None:
        """A node is about to give this value, so `clean_initializers` will drop the tensor."""
        del self._tensors[tensor.name]

    def add_node(self, node: NodeProto) -> None:
        super().add_node(node)
        self._note(self.nodes()[-1])

    def remove_nodes(self, nodes: Iterable[NodeProto]) -> None:
        removed = {node.SerializeToString() for node in nodes}
        keep(self.nodes(), lambda node: node.SerializeToString() not in removed)
        self._index()

    def input_name_to_nodes(self) -> dict[str, list[NodeProto]]:
        return self._readers

    def replace_input_of_all_nodes(self, old: str, new: str) -> None:
        self.replace_input_of_nodes(old, new, {node.name for node in self._readers[old]})

    def replace_input_of_nodes(self, old: str, new: str, names: Collection[str]) -> None:
        for node in self._readers.pop(old, ()):
            if node.name in names:
                self.replace_node_input(node, old, new)
            self._readers[new if node.name in names else old].append(node)

    def replace_output_of_all_nodes(self, old: str, new: str) -> None:
        for node in self._producers.pop(old, ()):
            self.replace_node_output(node, old, new)
            self._producers[new].append(node)

    def clean_initializers(self) -> Any:
        graph = self.graph()
        needed = graph_reads(graph)
        needed -= {name for node in graph.node for name in node.output}
        # One that is also an input is left to ONNX Runtime, which removes both.
        needed |= {value.name for value in graph.input}
        keep(graph.initializer, lambda tensor: tensor.name in needed)
        cleaned = super().clean_initializers()
        self._index()
        return cleaned

    def _index(self) -> None:
        self._tensors = {tensor.name: tensor for tensor in reversed(self.initializer())}
        self._readers: defaultdict[str, list[NodeProto]] = defaultdict(list)
        self._producers: defaultdict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes():
            self._note(node)

    def _note(self, node: NodeProto) -> None:
        for name in filter(None, node.input):
            self._readers[name].append(node)
        for name in node.output:
            self._producers[name].append(node)
