"""Moves the nodes that compute on weights alone out of a graph, and into recipes."""

import math

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper

from modelmake.stages.onnx.protos import assign, shape_of, standard_opset
from modelmake.stages.onnx.scopes import subgraphs
from modelmake.stages.onnx.slots import slot_of
from modelmake.stages.optimize.constants import FOLDED
from modelmake.stages.recipes.editor import WeightEditor
from modelmake.stages.recipes.stored import Result

# A result with more values than this is folded only if the file does not grow.
_LARGE = 512 * 512
# Shape inference reads the values of inputs such as axes and shapes.
_LARGEST_SHAPE = 4096
_RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
# onnx's reference implementation refuses a form of CumSum's axis that runtimes take.
_FOLDED = FOLDED - {"Identity", "CumSum"}


def fold_weights(editor: WeightEditor, graph: GraphProto, *, every_transpose: bool) -> None:
    """Fold the nodes of `graph` and of its subgraphs. With `every_transpose`, even where the file grows."""
    returned = {value.name for value in graph.output}
    nodes = []
    for node in graph.node:
        for body in subgraphs(node):
            fold_weights(editor, body, every_transpose=every_transpose)
        results = _results(editor, node)
        if not results or (
            _grows(editor, node, results) and not (every_transpose and node.op_type == "Transpose")
        ):
            nodes.append(node)
            continue
        for place, result in enumerate(results):
            # A graph returns only what its own nodes give.
            if result.name in returned:
                results[place] = result._replace(name=editor.names.fresh(f"{result.name}/value"))
                nodes.append(helper.make_node("Identity", [results[place].name], [result.name]))
        inputs = [editor.constants[name] if name else None for name in node.input]
        if node.op_type in _RESHAPES:
            editor.add(editor.recipes.step("convert", inputs[:1], results))
        else:
            editor.add(editor.recipes.apply(node, inputs, results))
    assign(graph.node, nodes)


def _results(editor: WeightEditor, node: NodeProto) -> list[Result] | None:
    """What a node gives, if it can be computed from weights alone."""
    if node.domain or node.op_type not in _FOLDED or not all(node.output):
        return None
    if not all(name in editor.constants for name in node.input if name):
        return None
    tensors = {name: editor.constants[name] for name in node.input if name}
    if not any(map(slot_of, tensors.values())):
        return None
    types = {name: helper.make_tensor_type_proto(t.data_type, t.dims) for name, t in tensors.items()}
    known = {name: t for name, t in tensors.items() if not slot_of(t) and math.prod(t.dims) <= _LARGEST_SHAPE}
    model = editor.model
    try:
        schema = onnx.defs.get_schema(node.op_type, standard_opset(model) or 0)
        inferred = onnx.shape_inference.infer_node_outputs(
            schema, node, types, known, opset_imports=list(model.opset_import), ir_version=model.ir_version
        )
    except (onnx.defs.SchemaError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return None
    results = []
    for name in node.output:
        shape = shape_of(inferred[name]) if name in inferred else None
        dims = [size for size in shape or () if isinstance(size, int) and size]
        if dims != shape:
            return None
        results.append(Result(name, inferred[name].tensor_type.elem_type, dims))
    kinds = {value.data_type for value in (*tensors.values(), *results)}
    return results if all(map(_has_plain_bytes, kinds)) else None


def _has_plain_bytes(data_type: int) -> bool:
    """Whether numpy holds a type as a file does, and computes in it as a runtime would."""
    return (
        data_type == TensorProto.BFLOAT16
        or np.dtype(helper.tensor_dtype_to_np_dtype(data_type)).kind in "biuf"
    )


def _grows(editor: WeightEditor, node: NodeProto, results: list[Result]) -> bool:
    size = sum(math.prod(result.dims) for result in results)
    freed = sum(
        math.prod(editor.constants[name].dims) for name in node.input if name and editor.uses[name] == 1
    )
    return size > max(_LARGE, freed)
