"""Shows a slot graph to the user's code as graphsurgeon objects, whose values load when they are read."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import onnx
import onnx_graphsurgeon as gs
from onnx_graphsurgeon.importers import onnx_importer
from onnx_graphsurgeon.ir.tensor import LazyValues

from modelmake.core.base.errors import DamageError
from modelmake.core.worker.job import Job
from modelmake.stage_args.onnx import WeightTable
from modelmake.stages.onnx.link import filled
from modelmake.stages.onnx.slots import slot_of, spans_of
from modelmake.stages.plugins.graph_index import GraphIndex, Place

_IMPORTER = onnx_importer.OnnxImporter


class ConstantReader:
    """Loads constants for one plugin, and makes the action depend on each weight that it loads."""

    def __init__(self, job: Job, weights: Sequence[WeightTable], plugin: str) -> None:
        self._job = job
        self._weights = weights
        self._plugin = plugin
        self._why = f'read by the plugin "{plugin}"'
        self._damage: DamageError | None = None
        self.read: set[Place] = set()

    def fresh(self) -> "ConstantReader":
        """A new reader that has read nothing yet."""
        return ConstantReader(self._job, self._weights, self._plugin)

    def load(self, place: Place) -> onnx.TensorProto:
        self.read.add(place)
        tensor = place.scope.constants[place.name]
        if slot := slot_of(tensor):
            table = self._weights[slot.table]
            self._job.consult(table.slots, slot.name, why=self._why)
            if slot.name not in table.slots.files:
                assert table.tensors
                for name, *_ in spans_of(table.slots.data[slot.name]):
                    self._job.consult(table.tensors, name, why=self._why)
        try:
            return filled(self._job.store, self._weights, tensor)
        except DamageError as error:
            self._damage = error
            raise

    def check(self) -> None:
        """Patterns often read values inside a bare `except`, which must not hide a damaged store."""
        if self._damage:
            raise self._damage


class LazyConstant(LazyValues):  # type: ignore[misc]
    def __init__(self, reader: ConstantReader, place: Place) -> None:
        self._reader = reader
        self.place = place
        tensor = place.scope.constants[place.name]
        self.shape = list(tensor.dims)
        self.dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize

    @property
    def tensor(self) -> onnx.TensorProto:
        """graphsurgeon takes the values from here, both to load them and to export them."""
        return self._reader.load(self.place)


class SurgeonGraph:
    """A `gs.Graph` of some nodes of one graph.

    It shares no tensor with another, since `GraphPattern` crashes on a consumer that lies in another graph.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        reader: ConstantReader,
        scope: GraphIndex,
        nodes: Iterable[int],
        inputs: Iterable[str],
        outputs: Iterable[str],
        functions: Sequence[Any] = (),
    ) -> None:
        self._model = model
        self._reader = reader
        self._scope = scope
        self.tensors: dict[str, Any] = {}
        self.literals: list[Any] = []
        """The Constant nodes that the user's file has, and that are not among `nodes`."""
        self._nodes: list[Any] = []
        for index in nodes:
            self._nodes.append(self._node(index))
        given, results = ([self.tensor(name) for name in names if name] for names in (inputs, outputs))
        self.graph = gs.Graph(
            self._nodes,
            [tensor for tensor in given if isinstance(tensor, gs.Variable) and not tensor.inputs],
            results,
            name=scope.graph.name,
            opset=_IMPORTER.get_opset(model),
            import_domains=list(model.opset_import),
            producer_name=model.producer_name,
            producer_version=model.producer_version,
            functions=functions,
            ir_version=model.ir_version,
        )

    @classmethod
    def whole(cls, model: onnx.ModelProto, reader: ConstantReader, scope: GraphIndex) -> "SurgeonGraph":
        inputs, outputs = ([value.name for value in side] for side in (scope.graph.input, scope.graph.output))
        functions = [] if scope.holder else [_IMPORTER.import_function(f) for f in model.functions]
        return cls(model, reader, scope, range(len(scope.nodes)), inputs, outputs, functions)

    def tensor(self, name: str, *, computed: bool = False) -> Any:
        if not name:
            return gs.Variable.empty()
        if name not in self.tensors:
            owner = (self._scope.find(name) or Place(self._scope, name)).scope
            if name in owner.constants and not computed:
                self.tensors[name] = self._constant(Place(owner, name))
            else:
                known = owner.sparse.get(name) or owner.types.get(name)
                self.tensors[name] = _IMPORTER.import_tensor(known) if known else gs.Variable(name)
        return self.tensors[name]

    def _constant(self, place: Place) -> Any:
        """Patterns are written for the user's file, and tell an initializer from a Constant node."""
        owner, name = place
        values = LazyConstant(self._reader, place)
        if name not in owner.hoisted and name not in owner.producers:
            return gs.Constant(name, values)
        tensor = gs.Variable(name, values.dtype, values.shape)
        node = gs.Node("Constant", attrs={"value": gs.Constant(name, values)}, outputs=[tensor])
        self.literals.append(node)
        self._nodes.append(node)
        return tensor

    def _node(self, index: int) -> Any:
        node = self._scope.nodes[index]
        attributes = {}
        for attribute in node.attribute:
            if body := self._scope.bodies.get((index, attribute.name)):
                attributes[attribute.name] = SurgeonGraph.whole(self._model, self._reader, body).graph
            elif node.op_type == "Constant" and attribute.HasField("t"):
                value = LazyConstant(self._reader, Place(self._scope, node.output[0]))
                attributes[attribute.name] = gs.Constant(attribute.t.name, value)
            else:
                attributes |= _IMPORTER.import_attributes([attribute], {}, {}, None, None)
        inputs = [self.tensor(name) for name in node.input]
        outputs = [self.tensor(name, computed=True) for name in node.output]
        return gs.Node(node.op_type, node.name, attributes, inputs, outputs, node.domain or None)
