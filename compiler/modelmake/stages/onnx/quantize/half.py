"""Converts a model to float16 with ONNX Runtime's converter, around the graphs that it gets wrong."""

from collections.abc import Collection
from pathlib import Path

import onnx

from modelmake.stages.onnx.protos import keep
from modelmake.stages.onnx.scopes import all_graphs, all_nodes, defined_names


def to_float16(path: Path, result: Path, excluded: Collection[str]) -> None:
    from onnxruntime.transformers import float16

    model = onnx.load(path)
    graph = model.graph
    # It would define twice an output that no node gives, such as an input that is passed through.
    computed = {name for node in graph.node for name in node.output}
    positions = [index for index, value in enumerate(graph.output) if value.name not in computed]
    set_aside = {index: graph.output.pop(index) for index in reversed(positions)}
    unable = {node.op_type for node in all_nodes(graph.node) if not _takes_float16(node, model)}
    model = float16.convert_float_to_float16(
        model,
        keep_io_types=True,
        disable_shape_infer=True,  # Folding did that, and here it would stop at 2 GiB.
        op_block_list=[*float16.DEFAULT_OP_BLOCK_LIST, *unable],
        node_block_list=excluded,
    )
    for index in positions:
        model.graph.output.insert(index, set_aside[index])
    _move_casts_home(model.graph)
    _drop_stale_types(model.graph)
    onnx.save(model, result, save_as_external_data=True, location="result.data")


def _move_casts_home(main: onnx.GraphProto) -> None:
    """It puts every Cast in the main graph, also those around a subgraph's float32 nodes."""
    outer = set(defined_names(main))
    homes = {
        name: graph for graph in all_graphs(main)[1:] for name in defined_names(graph) if name not in outer
    }
    for index in reversed(range(len(main.node))):
        if main.node[index].op_type == "Cast" and main.node[index].input[0] in homes:
            cast = main.node.pop(index)
            home = homes[cast.input[0]]
            after = (at + 1 for at, node in enumerate(home.node) if cast.input[0] in node.output)
            home.node.insert(next(after, 0), cast)


def _drop_stale_types(graph: onnx.GraphProto) -> None:
    """It declares every weight float16, also one that it leaves in float32."""
    computed = {name for node in graph.node for name in node.output}
    keep(graph.value_info, lambda value: value.name in computed)


def _takes_float16(node: onnx.NodeProto, model: onnx.ModelProto) -> bool:
    version = next((entry.version for entry in model.opset_import if entry.domain == node.domain), 0)
    if not onnx.defs.has(node.op_type, version, node.domain):
        return node.domain == "com.microsoft"
    constraints = onnx.defs.get_schema(node.op_type, version, node.domain).type_constraints
    kinds = [constraint.allowed_type_strs for constraint in constraints]
    floats = [allowed for allowed in kinds if "tensor(float)" in allowed]
    return not floats or any("tensor(float16)" in allowed for allowed in floats)
