"""Checks that the two ends of each connection fit, and gives the composite's values their types."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import onnx

from modelmake.core.base.errors import StageError
from modelmake.stages.merge.sizes import CompositeSizes, Size, Symbol, is_name
from modelmake.stages.merge.wiring import Port, Wiring
from modelmake.stages.onnx.protos import with_inferred_shapes
from modelmake.stages.onnx.scopes import all_graphs, declared_values
from modelmake.stages.onnx.slots import Dimension, Graph


class _End(NamedTuple):
    """One end of a connection. `shape` is that of the tensor, or of each tensor of a sequence."""

    port: Port
    type: onnx.TypeProto
    shape: list[Size] | None


class Connections:
    """Rewrites the dimensions in `graphs`. `inputs`, `outputs` and `dimensions` are the composite's."""

    def __init__(self, graphs: Sequence[Graph], labels: Sequence[str], wiring: Wiring) -> None:
        self._labels = labels
        self._sizes = CompositeSizes()
        self._ends: dict[Port | str, _End] = {}
        self._declared: dict[Port, _End] = {}
        self._unnamed = count()
        for part in wiring.order:
            self._add_part(part, graphs[part], wiring)
        exposed = [size for name in wiring.inputs for size in self._ends[name].shape or ()]
        self.dimensions: dict[str, Dimension] = self._sizes.expose(exposed)
        self.inputs = [self._value(name, self._ends[name]) for name in wiring.inputs]
        self.outputs = [self._value(name, self._public(port)) for name, port in wiring.outputs.items()]
        for part, graph in enumerate(graphs):
            for dimension in _dimensions(graph.model.graph):
                _set(dimension, self._sizes.spell(_size(part, dimension)))

    def _add_part(self, part: int, graph: Graph, wiring: Wiring) -> None:
        main = graph.model.graph
        for value in main.input:
            for dimension in _tensor(value.type).shape.dim:
                if _size(part, dimension) is None:
                    dimension.dim_param = f"?{next(self._unnamed)}"
        self._sizes.declare(part, (d.dim_param for d in _dimensions(main) if d.dim_param), graph.dimensions)
        declared = _ends(part, main)
        for value in main.input:
            source, taken = wiring.feeds[part][value.name], declared[value.name]
            given = self._ends.setdefault(source, taken)
            self._connect(given, taken)
            if given.shape is None and isinstance(source, str):
                self._ends[source] = taken
            if taken.shape is None:
                declared[value.name] = given._replace(port=taken.port)

        trusted = {size for value in main.input for size in declared[value.name].shape or ()}
        ends = [
            declared.get(name) or _End(Port(part, name), onnx.TypeProto(), None)
            for name in wiring.taken_from(part)
        ]
        self._declared.update({end.port: end for end in ends})
        is_vague = any(end.shape is None or not all(_is_known(s, trusted) for s in end.shape) for end in ends)
        inferred = self._infer(part, graph.model, declared) if is_vague else {}
        for end in ends:
            self._ends[end.port] = _sharpen(end, inferred.get(end.port.name), trusted)

    def _infer(self, part: int, model: onnx.ModelProto, declared: dict[str, _End]) -> dict[str, _End]:
        """The types that follow from the inputs alone, with the sizes that earlier parts have fixed."""
        probe = onnx.ModelProto()
        probe.CopyFrom(model)
        del probe.graph.value_info[:], probe.graph.output[:]
        for value in probe.graph.input:
            if (shape := declared[value.name].shape) is not None:
                own = [
                    size.name if isinstance(size, Symbol) and size.part == part else None for size in shape
                ]
                _set_shape(
                    value.type,
                    [self._sizes.number(size) or name for size, name in zip(shape, own, strict=True)],
                )
        return _ends(part, (with_inferred_shapes(probe) or probe).graph)

    def _connect(self, given: _End, taken: _End) -> None:
        names = [f"{self._labels[end.port.part]}.{end.port.name}" for end in (given, taken)]
        width = max(map(len, names))
        lines = [f"cannot connect {names[0]} to {names[1]}"]
        lines += [
            f"  {name:{width}} is {self._describe(end)}"
            for name, end in zip(names, (given, taken), strict=True)
        ]
        if remedy := self._fit(given, taken):
            raise StageError("\n".join([*lines, f"  {remedy}"]))

    def _fit(self, given: _End, taken: _End) -> str | None:
        """Unify the ends. If they do not fit, say what to do."""
        before, after = (f'"{self._labels[end.port.part]}"' for end in (given, taken))
        dtypes = (_dtype(given.type), _dtype(taken.type))
        if dtypes[0] != dtypes[1] and "?" not in "".join(dtypes):
            return f"The dtypes differ. Cast in {before}, or make {after} take {dtypes[0]}."
        if given.shape is None or taken.shape is None:
            return None
        if len(given.shape) != len(taken.shape):
            return (
                f"The ranks differ. Reshape in {before}, or make {after} take {len(given.shape)} dimensions."
            )
        # The tensors of a sequence need not be alike, whatever their dimensions are called.
        pairs = zip(given.shape, taken.shape, strict=True) if given.type.HasField("tensor_type") else ()
        axes = [str(axis) for axis, pair in enumerate(pairs) if not self._sizes.unify(*pair)]
        if axes:
            where = f"axis {axes[0]}" if len(axes) == 1 else f"axes {', '.join(axes)}"
            return f"The sizes differ on {where}. Resize in {before}, or make {after} dynamic there."
        return None

    def _describe(self, end: _End) -> str:
        shape = "" if end.shape is None else f"[{','.join(map(self._sizes.describe, end.shape))}]"
        return _dtype(end.type) + shape

    def _public(self, port: Port) -> _End:
        """An output keeps the names that its part gave to its dimensions."""
        declared, end = self._declared[port], self._ends[port]
        if not end.type.WhichOneof("value"):
            raise StageError(
                f"the type of {self._labels[port.part]}.{port.name} is unknown, so it cannot be an output.\n"
                "Make it an output of that part."
            )
        if declared.shape is None or end.shape is None:
            return end
        pairs = zip(declared.shape, end.shape, strict=True)
        return end._replace(
            shape=[own if own and self._sizes.number(size) is None else size for own, size in pairs]
        )

    def _value(self, name: str, end: _End) -> onnx.ValueInfoProto:
        value = onnx.ValueInfoProto(name=name, type=end.type)
        if end.shape is not None:
            _set_shape(value.type, [self._sizes.spell(size) for size in end.shape])
        return value


def _is_known(size: Size, trusted: set[Size]) -> bool:
    return isinstance(size, int) or (size is not None and size in trusted)


def _sharpen(declared: _End, inferred: _End | None, trusted: set[Size]) -> _End:
    """Use inference where the declared type says nothing that relates a size to the part's inputs."""
    if inferred is None:
        return declared
    if not declared.type.WhichOneof("value"):
        declared = declared._replace(type=inferred.type)
    if inferred.shape is None:
        return declared
    own = [None] * len(inferred.shape) if declared.shape is None else declared.shape
    if len(own) != len(inferred.shape):
        return declared
    pairs = zip(own, inferred.shape, strict=True)
    return declared._replace(
        shape=[b if _is_known(b, trusted) and not _is_known(a, trusted) else a for a, b in pairs]
    )


def _ends(part: int, graph: onnx.GraphProto) -> dict[str, _End]:
    stored = [onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer]
    ends = {}
    for value in (*stored, *declared_values(graph)):
        tensor = _tensor(value.type)
        shape = (
            [_size(part, dimension) for dimension in tensor.shape.dim] if tensor.HasField("shape") else None
        )
        ends[value.name] = _End(Port(part, value.name), value.type, shape)
    return ends


def _tensor(kind: onnx.TypeProto) -> onnx.TypeProto.Tensor | onnx.TypeProto.SparseTensor:
    """The tensor type at the bottom of sequences, optionals and maps."""
    inner = _inner(kind)
    if inner is not None:
        return _tensor(inner)
    return kind.sparse_tensor_type if kind.HasField("sparse_tensor_type") else kind.tensor_type


def _inner(kind: onnx.TypeProto) -> onnx.TypeProto | None:
    return {
        "sequence_type": kind.sequence_type.elem_type,
        "optional_type": kind.optional_type.elem_type,
        "map_type": kind.map_type.value_type,
    }.get(kind.WhichOneof("value") or "")


def _dtype(kind: onnx.TypeProto) -> str:
    if (inner := _inner(kind)) is not None:
        return f"{str(kind.WhichOneof('value')).removesuffix('_type')} of {_dtype(inner)}"
    element = _tensor(kind).elem_type
    if element in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING):
        return "string" if element else "?"
    return onnx.helper.tensor_dtype_to_np_dtype(element).name


def _dimensions(main: onnx.GraphProto) -> Iterator[onnx.TensorShapeProto.Dimension]:
    for graph in all_graphs(main):
        for value in declared_values(graph):
            yield from _tensor(value.type).shape.dim


def _size(part: int, dimension: onnx.TensorShapeProto.Dimension) -> Size:
    if dimension.HasField("dim_value"):
        return dimension.dim_value if dimension.dim_value >= 0 else None
    name = dimension.dim_param
    return Symbol(part, name) if is_name(name) or name.removeprefix("?").isdecimal() else None


def _set_shape(kind: onnx.TypeProto, sizes: Sequence[int | str | None]) -> None:
    shape = _tensor(kind).shape
    shape.SetInParent()
    for axis, size in enumerate(sizes):
        _set(shape.dim[axis] if axis < len(shape.dim) else shape.dim.add(), size)


def _set(dimension: onnx.TensorShapeProto.Dimension, size: int | str | None) -> None:
    dimension.ClearField("value")
    if isinstance(size, int):
        dimension.dim_value = size
    elif size:
        dimension.dim_param = size
