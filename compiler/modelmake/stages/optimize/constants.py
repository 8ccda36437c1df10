"""Folds what needs no weight's value, with onnxscript: shapes, constants, and repeated or dead nodes."""

import sys

import numpy as np
import onnx
import onnx_ir as ir
import onnx_ir.passes.common as passes
from onnx import helper, numpy_helper
from onnxscript import optimizer, rewriter
from onnxscript.rewriter.rules import common as rules

from modelmake.stages.onnx.maps import hide_maps, restore_maps
from modelmake.stages.onnx.protos import keep, use_one_spelling
from modelmake.stages.onnx.scopes import all_graphs
from modelmake.stages.onnx.simplify import PLAIN, simplify
from modelmake.stages.onnx.slots import slot_of

FOLDED = {
    *PLAIN,
    *("ConstantOfShape", "Flatten", "Split", "GatherElements", "GatherND", "ScatterND", "CumSum", "Mod"),
    *("MatMul", "Gemm", "Einsum", "Sum", "Pow", "Exp", "Log", "Sin", "Cos", "Tanh", "Sigmoid", "Erf"),
    *("Relu", "Clip", "Round", "Sign", "Xor"),
    *("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMin", "ReduceMax", "ReduceL2", "ReduceSumSquare"),
}
"""The operators that constants and weights are computed with.

onnx's reference implementation gets others wrong, as Softmax before opset 13, and folding DequantizeLinear
would undo a quantization.
"""
_FUSIONS = (rules.fuse_pad_into_conv_rule, rules.successive_relu_rule)


def fold_constants(model: onnx.ModelProto, *, every_transpose: bool) -> onnx.ModelProto:
    """The folded model. `model` itself is spoiled. onnxscript sees each slot as an input."""
    for graph in all_graphs(model.graph):
        # onnx-ir would drop them.
        graph.initializer.extend(map(_dense, graph.sparse_initializer))
        del graph.sparse_initializer[:]
    # onnx-ir respells only the nodes, and would then drop the import as unused.
    use_one_spelling(model)
    inputs = {value.name for value in model.graph.input}
    slots = [tensor for tensor in model.graph.initializer if slot_of(tensor)]
    hidden = {tensor.name: tensor for tensor in slots if tensor.name not in inputs}
    keep(model.graph.initializer, lambda tensor: not slot_of(tensor))
    keep(model.graph.value_info, lambda value: value.name not in hidden)
    model.graph.input.extend(helper.make_tensor_value_info(n, t.data_type, t.dims) for n, t in hidden.items())

    hide_maps(model)
    _fold(opened := ir.from_proto(model), every_transpose)
    folded: onnx.ModelProto = ir.to_proto(opened)
    restore_maps(folded)
    keep(folded.graph.input, lambda value: value.name not in hidden)
    folded.graph.initializer.extend(slots)
    return folded


def _fold(model: ir.Model, every_transpose: bool) -> None:
    passes.InlinePass()(model)
    passes.CommonSubexpressionEliminationPass()(model)
    for _ in range(2):
        if every_transpose:
            optimizer.fold_constants(
                model, output_size_limit=sys.maxsize, should_fold=lambda node: node.op_type == "Transpose"
            )
        optimizer.fold_constants(
            model,
            onnx_shape_inference=True,
            input_size_limit=sys.maxsize,
            should_fold=lambda node: None if node.op_type in FOLDED else False,
        )
        passes.RemoveUnusedNodesPass()(model)
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
        rewriter.RewritePass(_FUSIONS)(model)
    simplify(model)
    ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(), passes.RemoveUnusedOpsetsPass(), passes.NameFixPass()
    )(model)
    passes.ShapeInferencePass(check_type=False, strict_mode=False)(model)


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    return numpy_helper.from_array(dense, sparse.values.name)
