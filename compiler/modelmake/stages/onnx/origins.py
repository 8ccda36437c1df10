"""The original name of each node, before `merge` and `optimize` renamed it.

The table is a file of the graph's bundle, so the model's own bytes do not have it. It knows a node by its
first output, whose name outlasts a fusion or a change of opset.
"""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import onnx

from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle
from modelmake.stages.onnx.scopes import all_nodes

_FILE = "origins"
_FLOATS = (
    *(onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE),
    *(onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16),
)
# The names that exporters give to a constant that has none in the model's code.
_GENERATED = re.compile(r"(val_|onnx::\w+_|_tensor_constant|lifted_tensor_)?[\d_]+")
_PARAMETER = re.compile(r"(.+)\.(weight|bias|kernel|[wb]_\d)\w*")


class Origin(NamedTuple):
    """A node's name and its weights' names, as its own part has them."""

    node: str = ""
    weights: tuple[str, ...] = ()
    part: str = ""
    """The position of the node's part in each merge, the outermost first: "1/0"."""
    prefix: str = ""
    """The prefix that those merges gave to the node's names."""

    @classmethod
    def decode(cls, fields: list[Any]) -> "Origin":
        node, weights, part, prefix = fields
        return cls(node, tuple(weights), part, prefix)

    def encode(self) -> list[Any]:
        return [self.node, list(self.weights), self.part, self.prefix]

    def merged(self, position: int | None, prefix: str) -> "Origin":
        """The origin after a merge. `position` is None if the merge has only one part."""
        part = self.part if position is None else f"{position}/{self.part}".rstrip("/")
        return self._replace(part=part, prefix=prefix + self.prefix)

    def layer(self) -> str | None:
        """The module that holds its weights, or else the best name that they have."""
        for weight in self.weights:
            if parameter := _PARAMETER.fullmatch(weight):
                return parameter[1]
        named = next((weight for weight in self.weights if not _GENERATED.fullmatch(weight)), None)
        return named or (self.scope() if self.weights else None)

    def scope(self) -> str | None:
        """The module in a node's name from the TorchScript exporter, such as "/body/body.0/fc/Gemm"."""
        if not self.node.startswith("/"):
            return None
        steps = self.node.split("/")[1:-1]
        pairs = zip(steps, [*steps[1:], ""], strict=False)
        return ".".join(step for step, inner in pairs if not inner.startswith(f"{step}.")) or None

    def in_part(self, name: str, parts: Mapping[str, str]) -> str:
        """Prefix a name with the name of the node's part, if `parts` has that: "detector:head"."""
        return f"{parts[self.part]}:{name}" if self.part in parts else name


Origins: TypeAlias = dict[str, Origin]


def load_origins(store: Store, bundle: Bundle, graph: onnx.GraphProto) -> Origins:
    """The origin of each node of `graph`. A node that the table of `bundle` lacks has its own names."""
    stored = json.loads(store.read(bundle.files[_FILE])) if _FILE in bundle.files else {}
    return {
        name: Origin.decode(stored[name]) if name in stored else origin
        for name, origin in _own_names(graph).items()
    }


def with_origins(store: Store, bundle: Bundle, origins: Origins) -> Bundle:
    table = store.put(json.dumps({name: origins[name].encode() for name in sorted(origins)}).encode())
    return Bundle({**bundle.files, _FILE: table}, bundle.data)


def with_same_origins(bundle: Bundle, source: Bundle) -> Bundle:
    """Give `bundle` the origins of `source`, whose values have the same names."""
    table = {name: file for name, file in source.files.items() if name == _FILE}
    return Bundle({**bundle.files, **table}, bundle.data)


def result_of(node: onnx.NodeProto) -> str:
    """The name by which the table knows `node`."""
    return next(filter(None, node.output), "")


def _own_names(graph: onnx.GraphProto) -> Origins:
    """Each node's origin in `graph` itself. Its weights include those that reach it through constants."""
    constants = {t.name: (t.name,) if t.dims and t.data_type in _FLOATS else () for t in graph.initializer}
    origins = {}
    for node in all_nodes(graph.node):
        operands = () if node.op_type in ("Shape", "Size") else node.input
        weights = tuple(dict.fromkeys(weight for name in operands for weight in constants.get(name, ())))
        origins[result_of(node)] = Origin(node.name, weights)
        is_constant = node.input or node.op_type == "Constant"
        if is_constant and all(name in constants for name in node.input if name):
            constants.update(dict.fromkeys(filter(None, node.output), weights))
    return origins
