"""Folds constants and fuses nodes, with onnxscript. It needs the real weights, and gives new slots."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnx_ir.passes.common as passes
from onnx import numpy_helper
from onnxscript import optimizer, rewriter
from onnxscript.rewriter.rules import common as rules

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.onnx import OptimizeArgs
from modelmake.stages.onnx.maps import hide_maps, restore_maps
from modelmake.stages.onnx.origins import load_origins, result_of, with_origins
from modelmake.stages.onnx.protos import FREE_INITIALIZERS, drop_stored_inputs, use_one_spelling
from modelmake.stages.onnx.scopes import all_graphs, all_nodes
from modelmake.stages.onnx.sessions import extract
from modelmake.stages.onnx.shapes import Dims, fix_shapes
from modelmake.stages.onnx.simplify import PLAIN, simplify
from modelmake.stages.onnx.slots import Dimension, Graph
from modelmake.stages.onnx.split import split

_FUSIONS = (
    rules.fuse_batchnorm_into_conv_rule,
    rules.fuse_batchnorm_into_conv_transpose_rule,
    rules.fuse_batchnorm_into_gemm_rule,
    rules.fuse_pad_into_conv_rule,
    rules.successive_relu_rule,
)
# The operators that weights are computed with. onnx's reference implementation gets others wrong, as Softmax
# before opset 13, and folding DequantizeLinear would undo a quantization.
_FOLDED = {
    *PLAIN,
    *("ConstantOfShape", "Flatten", "Split", "GatherElements", "GatherND", "ScatterND", "CumSum", "Mod"),
    *("MatMul", "Gemm", "Einsum", "Sum", "Pow", "Exp", "Log", "Sin", "Cos", "Tanh", "Sigmoid", "Erf"),
    *("Relu", "Clip", "Round", "Sign", "Xor"),
    *("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMin", "ReduceMax", "ReduceL2", "ReduceSumSquare"),
}


def run(job: Job, args: OptimizeArgs) -> Outputs:
    path = extract(job, args.model)
    proto = onnx.load(path, load_external_data=False)
    source = Graph.load(job.store, args.graph)
    dimensions = _fix_shapes(proto.graph, source.dimensions, args.shapes)
    optimized = open_ir(proto, path.parent)
    fold_and_fuse(optimized)
    outputs = store_ir(job, optimized, dimensions)
    origins = load_origins(job.store, args.graph, source.model.graph)
    originals = original_nodes(optimized, source.model.graph)
    kept = {_first_result(node): origins[result_of(was)] for node, was in originals.items()}
    return outputs | {"graph": with_origins(job.store, outputs["graph"], kept)}


def open_ir(proto: onnx.ModelProto, folder: Path, *, keep_defaults: bool = True) -> ir.Model:
    """An initializer that is also an input is only a default, and is not folded if `keep_defaults`."""
    if proto.ir_version < FREE_INITIALIZERS or not keep_defaults:
        drop_stored_inputs(proto)
    for graph in all_graphs(proto.graph):
        # onnx-ir would drop them.
        graph.initializer.extend(map(_dense, graph.sparse_initializer))
        del graph.sparse_initializer[:]
    # onnx-ir respells only the nodes, and would then drop the import as unused.
    use_one_spelling(proto)
    hide_maps(proto)
    model = ir.from_proto(proto)
    ir.external_data.set_base_dir(model.graph, folder)
    return model


def fold_and_fuse(model: ir.Model, *, every_transpose: bool = False) -> None:
    """A result that would grow the file is not folded, unless it is a Transpose and `every_transpose`."""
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
            should_fold=lambda node: None if node.op_type in _FOLDED else False,
        )
        passes.RemoveUnusedNodesPass()(model)
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
        _fuse(model)
    simplify(model)
    ir.passes.Sequential(
        passes.RemoveUnusedNodesPass(), passes.RemoveUnusedOpsetsPass(), passes.NameFixPass()
    )(model)
    passes.ShapeInferencePass(check_type=False, strict_mode=False)(model)


def original_nodes(model: ir.Model, source: onnx.GraphProto) -> dict[ir.Node, onnx.NodeProto]:
    """Map each node of `model` to its node in `source`, before `fold_and_fuse`. New nodes are left out."""
    producers = {name: node for node in all_nodes(source.node) for name in node.output if name}
    originals = {}
    for node in model.graph.all_nodes():
        # A fused node gives the value that the last of its parts gave.
        fused = {"BatchNormalization", "Identity"} - {node.op_type}
        original = producers.get(_first_result(node))
        while original and original.op_type in fused:
            original = producers.get(original.input[0])
        if original:
            originals[node] = original
    return originals


def _first_result(node: ir.Node) -> str:
    return next((value.name for value in node.outputs if value.name), "")


def store_ir(job: Job, model: ir.Model, dimensions: Mapping[str, Dimension]) -> dict[str, Bundle]:
    path = job.scratch / "result.onnx"
    ir.save(model, path, external_data="result.data")
    graph, slots = split(job.store, path)
    restore_maps(graph.model)
    return {"graph": replace(graph, dimensions=dimensions).save(job.store), "slots": slots}


def _fuse(model: ir.Model) -> None:
    """A BatchNormalization in training mode is hidden, or the rules would fuse its running statistics."""
    hidden = [
        node
        for node in model.graph.all_nodes()
        if node.op_type == "BatchNormalization" and node.attributes.get_int("training_mode")
    ]
    for node in hidden:
        node.op_type = "Hidden"
    rewriter.RewritePass(_FUSIONS)(model)
    for node in hidden:
        node.op_type = "BatchNormalization"


def _dense(sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
    values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
    return numpy_helper.from_array(dense, sparse.values.name)


def _fix_shapes(
    graph: onnx.GraphProto, dimensions: Mapping[str, Dimension], shapes: Mapping[str, int | Sequence[int]]
) -> dict[str, Dimension]:
    """Write the sizes into the graph, and return the dimensions that stay dynamic."""
    inputs = {value.name: value.type.tensor_type.shape.dim for value in graph.input}
    declared: dict[str, Dims] = {
        name: [dim.dim_value if dim.dim_value > 0 else dim.dim_param or None for dim in dims]
        for name, dims in inputs.items()
    }
    fixed, sizes = fix_shapes(declared, dimensions, shapes)
    for name, dims in inputs.items():
        for dim, size in zip(dims, fixed[name], strict=True):
            if isinstance(size, int):
                dim.dim_value = size
    for value in (*graph.input, *graph.output, *graph.value_info):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in sizes:
                dim.dim_value = sizes[dim.dim_param]
    return {name: dimension for name, dimension in dimensions.items() if name not in sizes}
