"""`WeightEditor`: a slot graph whose weights a stage replaces with derived ones."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import onnx
from onnx import TensorProto

from modelmake.stages.onnx.protos import keep
from modelmake.stages.onnx.scopes import all_graphs, all_nodes, unused_names
from modelmake.stages.recipes.stored import Result
from modelmake.stages.recipes.writer import Recipes


class WeightEditor:
    """Knows the constants of a model's main graph, and adds derived ones. Call `finish` after the edits."""

    def __init__(self, model: onnx.ModelProto, recipes: Recipes) -> None:
        self.model, self.recipes = model, recipes
        self.names = unused_names(model.graph)
        inputs = {value.name for value in model.graph.input}
        self.constants = {t.name: t for t in model.graph.initializer if t.name not in inputs}
        """The initializers, but for those that a caller can override."""
        self.uses = _uses(model.graph)
        """How often each value was read or returned, before the edits."""

    def derive(
        self, step: str, inputs: Sequence[str | TensorProto], results: Sequence[Result], **attributes: Any
    ) -> list[str]:
        """Add the results of a step under names like those that they ask for, and return those names."""
        named = [result._replace(name=self.names.fresh(result.name)) for result in results]
        self.add(self.recipes.step(step, list(map(self._tensor, inputs)), named, **attributes))
        return [result.name for result in named]

    def overwrite(self, step: str, inputs: Sequence[str], result: Result, **attributes: Any) -> None:
        """Have the constant `result.name` hold the result of a step, for all who read it."""
        tensors = list(map(self._tensor, inputs))
        self.constants[result.name].CopyFrom(*self.recipes.step(step, tensors, [result], **attributes))

    def add(self, tensors: Iterable[TensorProto]) -> None:
        for tensor in tensors:
            self.model.graph.initializer.append(tensor)
            self.constants[tensor.name] = self.model.graph.initializer[-1]

    def finish(self) -> None:
        """Drop the constants that nothing reads any more, and the types of values that are gone."""
        uses, graph = _uses(self.model.graph), self.model.graph
        keep(graph.initializer, lambda tensor: tensor.name in uses or tensor.name not in self.constants)
        for part in all_graphs(graph):
            computed = {name for node in part.node for name in node.output}
            keep(part.value_info, lambda value, computed=computed: value.name in computed)

    def _tensor(self, operand: str | TensorProto) -> TensorProto | None:
        if isinstance(operand, TensorProto):
            return operand
        return self.constants[operand] if operand else None


def _uses(graph: onnx.GraphProto) -> Counter[str]:
    read = Counter(name for node in all_nodes(graph.node) for name in node.input)
    return read + Counter(value.name for part in all_graphs(graph) for value in part.output)
