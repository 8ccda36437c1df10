"""The `optimize` stage."""

from collections.abc import Mapping, Sequence

import onnx

from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.onnx import OptimizeArgs
from modelmake.stages.onnx.origins import load_origins, result_of, with_origins
from modelmake.stages.onnx.scopes import declared_values
from modelmake.stages.onnx.shapes import Dims, fix_shapes, sized
from modelmake.stages.onnx.slots import Dimension, Graph
from modelmake.stages.optimize.attention import fuse_attention
from modelmake.stages.optimize.cached_attention import fuse_cached_attention
from modelmake.stages.optimize.fold import fold_and_fuse, original_nodes
from modelmake.stages.recipes.editor import WeightEditor
from modelmake.stages.recipes.writer import Recipes


def run(job: Job, args: OptimizeArgs) -> Outputs:
    source = Graph.load(job.store, args.graph)
    origins = load_origins(job.store, args.graph, source.model.graph)
    dimensions = _fix_shapes(source.model.graph, source.dimensions, args.shapes)
    recipes = Recipes.for_model(source.model, args.table)
    model = fold_and_fuse(source.model, recipes)
    if args.runtime == "onnxruntime":
        fuse_cached_attention(editor := WeightEditor(model, recipes))
        fuse_attention(editor)
        editor.finish()
        weights = {name for node in model.graph.node if node.op_type == "Softmax" for name in node.output}
        if left := [
            node for node in model.graph.node if node.op_type == "MatMul" and node.input[0] in weights
        ]:
            job.warn(f"{len(left)} of its attentions are written in a way that cannot be fused")
    pairs = original_nodes(model.graph, source.model.graph)
    kept = {result_of(node): origins[result_of(original)] for node, original in pairs if original}
    graph = with_origins(job.store, Graph(model, dimensions).save(job.store), kept)
    return {"graph": graph, "recipes": recipes.save(job.store, model)}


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
    for value in declared_values(graph):
        for dim in value.type.tensor_type.shape.dim:
            size = sized(dim.dim_param or None, sizes, dimensions)
            if isinstance(size, int):
                dim.dim_value = size
            elif size:
                dim.dim_param = size
    return {name: dimension for name, dimension in dimensions.items() if name not in sizes}
