"""One graph as it is being written: its new nodes, and what is known of the values that they can see."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx.helper import make_tensor_type_proto
from onnx.numpy_helper import from_array, to_array

from modelmake.runtime.tensors import Array
from modelmake.stages.onnx.opset.graphs import replace_nodes
from modelmake.stages.onnx.opset.inference import without_sizes
from modelmake.stages.onnx.opset.schemas import Blocked, attribute_value, schema_at, type_text, variables
from modelmake.stages.onnx.protos import STANDARD, constant_tensor
from modelmake.stages.onnx.scopes import Names, declared_values, graph_reads, subgraphs

# Axes, pads and shapes are short. Leaving the rest unread keeps the time independent of the weights.
_SHORT = 256
_CHAIN = 32

# Exporters often spell a list of axes as a little computation. Inputs and attributes are passed alike.
_FOLD: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Cast": lambda x, to, **_: x.astype(np.int64) if to == onnx.TensorProto.INT64 else None,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Gather": lambda x, indices, axis=0: np.take(x, indices, axis),
    "Identity": lambda x: x,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Range": lambda start, limit, step, **_: (
        np.arange(start, limit, step) if abs(limit - start) < 64 else None
    ),
    "Reshape": lambda x, shape, **_: x.reshape(shape) if all(shape) else None,
    "Squeeze": lambda x, axes=None: np.squeeze(x, None if axes is None else tuple(np.ravel(axes))),
    "Sub": np.subtract,
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(np.ravel(axes))),
}


class GraphBuilder:
    def __init__(self, annotated: onnx.GraphProto, names: Names, outer: "GraphBuilder | None" = None) -> None:
        self.names = names
        self.nodes: list[onnx.NodeProto] = []
        self.literals: dict[bytes, str] = {}
        """The constants that adapters have added here, by their encoding."""
        self.looks_upstream = 0
        """How often a value's producer was asked for. What was written from that fits only its place."""
        self.types: ChainMap[str, onnx.TypeProto] = outer.types.new_child() if outer else ChainMap()
        self._origins: ChainMap[str, onnx.TensorProto | onnx.NodeProto | None] = (
            outer._origins.new_child() if outer else ChainMap()
        )
        self._annotated = annotated
        for tensor in annotated.initializer:
            self.types[tensor.name] = make_tensor_type_proto(tensor.data_type, tensor.dims)
            self._origins[tensor.name] = tensor
        # An initializer that is also an input is only a default.
        self._origins.update(dict.fromkeys(value.name for value in annotated.input))
        self.types.update(_typed(declared_values(annotated)))

    def learn(self, annotated: onnx.GraphProto) -> None:
        """Take the types of the new values in an expansion."""
        self.types.update(
            {name: kind for name, kind in _typed(annotated.value_info) if name not in self.types}
        )

    def infer(self, node: onnx.NodeProto, opset: int) -> None:
        """Add what the node tells of its values' types, where onnx's inference left off."""
        schema = schema_at(node.op_type, opset)
        if schema is None or any(subgraphs(node)):
            return
        if not all(name in self.types for name in node.input if name):
            self._share_types(node, schema)
        vague = [name for name in node.output if name and not _has_rank(self.types.get(name))]
        if not vague:
            return
        if node.op_type == "Cast":
            # Known even where inference fails, as it does for a type that this version lacks.
            to = next((attribute.i for attribute in node.attribute if attribute.name == "to"), 0)
            self.types[vague[0]] = make_tensor_type_proto(to, None)
        types = {name: kind for name in node.input if (kind := self.types.get(name)) and type_text(kind)}
        if types.keys() != set(node.input) - {""}:
            return
        lists = [name for name, kind in types.items() if kind.tensor_type.elem_type == onnx.TensorProto.INT64]
        data = {name: from_array(value) for name in lists if (value := self.constant(name)) is not None}
        # Declared sizes can contradict each other.
        with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            found = onnx.shape_inference.infer_node_outputs(schema, node, types, data)
            self.types.update({name: found[name] for name in vague if type_text(found.get(name))})
        if node.op_type == "Reshape" and len(node.input) == 2 and not _has_rank(self.types.get(vague[0])):
            # Old versions of Reshape do not tell even the rank, unless the shape is a constant.
            dtype, shape = types[node.input[0]].tensor_type.elem_type, types[node.input[1]].tensor_type.shape
            if shape.dim and shape.dim[0].dim_value > 0:
                self.types[vague[0]] = make_tensor_type_proto(dtype, [None] * shape.dim[0].dim_value)

    def _share_types(self, node: onnx.NodeProto, schema: onnx.defs.OpSchema) -> None:
        """Infer the element types that an unknown operator left open, from the values used with them."""
        places = list(variables(schema, node.input, node.output))
        known = {
            variable: self.types[name].tensor_type.elem_type
            for variable, name in places
            if name in self.types
        }
        for variable, name in places:
            if name not in self.types and known.get(variable):
                self.types[name] = make_tensor_type_proto(known[variable], None)

    @cached_property
    def read(self) -> set[str]:
        """The values that the source graph reads."""
        return graph_reads(self._annotated)

    def add(self, node: onnx.NodeProto) -> None:
        self.nodes.append(node)
        for name in node.output:
            self._origins[name] = node

    def write(self, graph: onnx.GraphProto, owner: onnx.NodeProto | None = None) -> None:
        """Put the new nodes into `graph`, which may be a subgraph of `owner`."""
        replace_nodes(graph, self.nodes, self.read)
        if owner is not None and owner.op_type == "Scan":
            # ONNX Runtime needs the ranks of these, and may fail to infer them from rewritten nodes.
            for value in graph.output:
                if not _has_rank(value.type) and _has_rank(kind := self.types.get(value.name)):
                    value.type.CopyFrom(without_sizes(kind))

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Take back the nodes that were added, if the way that they were part of turns out to be blocked."""
        nodes, literals = len(self.nodes), len(self.literals)
        try:
            yield
        except Blocked:
            del self.nodes[nodes:]
            while len(self.literals) > literals:
                self.literals.popitem()
            raise

    def producer(self, name: str) -> onnx.NodeProto | None:
        self.looks_upstream += 1
        origin = self._origins.get(name)
        return origin if isinstance(origin, onnx.NodeProto) and origin.domain in STANDARD else None

    def constant(self, name: str, depth: int = 0) -> Array | None:
        """The value of a short tensor that is the same in every run. A slot has none."""
        node = self._origins.get(name)
        if not isinstance(node, onnx.NodeProto):
            return _short(node)
        if node.domain not in STANDARD or depth > _CHAIN or any(a.ref_attr_name for a in node.attribute):
            return None
        if node.op_type == "Constant":
            return _short(constant_tensor(node))
        if node.op_type == "Size" and (kind := self.types.get(node.input[0])):
            shape = self.producer(node.input[0])
            if shape and shape.op_type == "Shape" and (dims := kind.tensor_type.shape.dim):
                return np.array(dims[0].dim_value) if dims[0].HasField("dim_value") else None
        if node.op_type not in _FOLD:
            return None
        inputs = []
        for operand in filter(None, node.input):
            if (value := self.constant(operand, depth + 1)) is None:
                return None
            inputs.append(value)
        try:
            folded = _FOLD[node.op_type](*inputs, **{a.name: attribute_value(a) for a in node.attribute})
        except (ValueError, IndexError):
            return None  # The node fails in every run, and may go on doing so.
        return None if folded is None or np.size(folded) > _SHORT else np.asarray(folded)


def _has_rank(kind: onnx.TypeProto | None) -> bool:
    return kind is not None and kind.tensor_type.HasField("shape")


def _typed(values: Iterable[onnx.ValueInfoProto]) -> Iterator[tuple[str, onnx.TypeProto]]:
    return ((value.name, value.type) for value in values if type_text(value.type))


def _short(tensor: onnx.TensorProto | None) -> Array | None:
    if tensor is None or tensor.data_location == onnx.TensorProto.EXTERNAL or prod(tensor.dims) > _SHORT:
        return None
    return to_array(tensor)
