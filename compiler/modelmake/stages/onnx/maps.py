"""Takes a model with maps, such as scikit-learn's ZipMap gives, through onnx-ir, which has no map type."""

from collections.abc import Iterator

import onnx

from modelmake.stages.onnx.scopes import all_graphs, declared_values, model_nodes

_ML, _HIDDEN = "ai.onnx.ml", "modelmake.maps"
_ON_MAPS = ("ZipMap", "DictVectorizer", "CastMap")


def hide_maps(model: onnx.ModelProto) -> None:
    """Make each map type opaque, and move the operators on maps out of the sight of shape inference."""
    for kind in _inner_types(model):
        if kind.HasField("map_type"):
            encoded = kind.SerializeToString().hex()
            kind.opaque_type.domain, kind.opaque_type.name = _HIDDEN, encoded
    for node in model_nodes(model):
        if node.domain == _ML and node.op_type in _ON_MAPS:
            node.domain = _HIDDEN
    for owner in (model, *model.functions):
        versions = [entry.version for entry in owner.opset_import if entry.domain == _ML]
        owner.opset_import.extend(onnx.helper.make_opsetid(_HIDDEN, version) for version in versions)


def restore_maps(model: onnx.ModelProto) -> None:
    """Undo `hide_maps`, in a model whose functions have since been inlined."""
    for kind in _inner_types(model):
        if kind.opaque_type.domain == _HIDDEN:
            kind.ParseFromString(bytes.fromhex(kind.opaque_type.name))
    for node in model_nodes(model):
        if node.domain == _HIDDEN:
            node.domain = _ML
    imports = {_ML if e.domain == _HIDDEN else e.domain: e.version for e in model.opset_import}
    del model.opset_import[:]
    model.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in imports.items())


def _inner_types(model: onnx.ModelProto) -> Iterator[onnx.TypeProto]:
    """The type of each value, or of the elements of a sequence or an optional."""
    for graph in all_graphs(model.graph):
        for value in declared_values(graph):
            kind = value.type
            while (field := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
                kind = getattr(kind, field).elem_type
            yield kind
