"""`Recipes`, in which a graph stage notes how to compute the weights that it changes."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from modelmake.core.base.hashing import hash_bytes
from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle
from modelmake.stages.onnx.protos import attribute, standard_opset
from modelmake.stages.onnx.scopes import Names, producers_of
from modelmake.stages.onnx.slots import Slot, slot_of, slot_tensor
from modelmake.stages.recipes.stored import DOMAIN, Result, StoredRecipes


class Recipes:
    """The recipes for the slots of `table`. `opset` is the version of their standard operators."""

    def __init__(self, table: int, opset: int) -> None:
        self._table, self._opset = table, opset
        self._nodes: list[NodeProto] = []
        self._sources: dict[str, TensorProto] = {}
        self._producers: dict[str, NodeProto] = {}
        self._results: dict[str, Result] = {}
        self._locations = Names()

    @classmethod
    def for_model(cls, model: onnx.ModelProto, table: int) -> "Recipes":
        return cls(table, standard_opset(model) or onnx.defs.onnx_opset_version())

    @classmethod
    def load(cls, store: Store, bundle: Bundle) -> "Recipes":
        """An earlier stage's recipes, to add steps to. What they give need then never be stored."""
        stored = StoredRecipes.load(store, bundle)
        recipes = cls(stored.table, stored.opset)
        recipes._nodes, recipes._sources = list(stored.nodes), dict(stored.sources)
        recipes._producers = producers_of(stored.nodes)
        recipes._results = dict(stored.results)
        recipes._locations = Names(recipes._producers)
        return recipes

    def step(
        self, name: str, inputs: Sequence[TensorProto | None], results: Sequence[Result], **attributes: Any
    ) -> list[TensorProto]:
        """Like `apply`, for the function `name` of `steps`. The attributes are its keyword arguments."""
        return self.apply(helper.make_node(name, [], [], domain=DOMAIN, **attributes), inputs, results)

    def apply(
        self, operator: NodeProto, inputs: Sequence[TensorProto | None], results: Sequence[Result]
    ) -> list[TensorProto]:
        """The initializers for what `operator` gives. They are slots, unless every input has its value."""
        node = NodeProto(op_type=operator.op_type, domain=operator.domain, attribute=operator.attribute)
        if not any(tensor and slot_of(tensor) for tensor in inputs):
            return self._computed(node, inputs, results)
        node.input.extend(self._value(tensor) if tensor else "" for tensor in inputs)
        node.output.extend(self._locations.fresh(Slot(self._table, r.name).location) for r in results)
        self._nodes.append(node)
        self._producers |= dict.fromkeys(node.output, node)
        for location, (_, data_type, dims) in zip(node.output, results, strict=True):
            self._results[location] = Result(location, data_type, list(dims))
        return [
            slot_tensor(*result, Slot.at(location))
            for result, location in zip(results, node.output, strict=True)
        ]

    def identity(self, matrix: TensorProto) -> tuple[str, bool]:
        """A name that a matrix shares with its transposes, and whether it is the transpose of that one."""
        slot, is_transposed = slot_of(matrix), False
        name = slot.location if slot else matrix.name
        while (node := self._producers.get(name)) and node.op_type == "Transpose":
            name, is_transposed = node.input[0], is_transposed ^ (attribute(node, "perm") != [0, 1])
        return name, is_transposed

    def transpose_of(self, matrix: TensorProto) -> TensorProto | None:
        """The slot of an earlier table that a matrix is the mere transpose of, if there is one."""
        name, is_transposed = self.identity(matrix)
        return self._sources.get(name) if is_transposed else None

    def save(self, store: Store, model: onnx.ModelProto) -> Bundle:
        """Store the recipes that `model` needs."""
        slots = dict.fromkeys(filter(None, map(slot_of, model.graph.initializer)))
        outputs = [slot.location for slot in slots if slot.table == self._table]
        stored = StoredRecipes(self._table, self._opset, self._nodes, self._sources, self._results, outputs)
        return stored.save(store)

    def _value(self, tensor: TensorProto) -> str:
        """The name of a tensor in the recipes. That of a constant comes from its content."""
        source = TensorProto()
        source.CopyFrom(tensor)
        source.ClearField("name")
        slot = slot_of(tensor)
        source.name = slot.location if slot else hash_bytes(source.SerializeToString(deterministic=True))
        if source.name not in self._producers:
            self._sources[source.name] = source
        return str(source.name)

    def _computed(
        self, node: NodeProto, inputs: Sequence[TensorProto | None], results: Sequence[Result]
    ) -> list[TensorProto]:
        from modelmake.stages.recipes.evaluate import evaluate

        arrays = [numpy_helper.to_array(tensor) if tensor else None for tensor in inputs]
        values = evaluate(node, self._opset, arrays, results)
        return [numpy_helper.from_array(value, r.name) for value, r in zip(values, results, strict=True)]
