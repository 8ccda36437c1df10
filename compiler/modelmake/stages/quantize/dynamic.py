"""Quantizes a folded model's weights, and has it find the range of each activation as it runs."""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from modelmake.stages.onnx.protos import assign, read_tensor, store_beside
from modelmake.stages.onnx.scopes import all_graphs, all_nodes, subgraphs, unused_names, used_names
from modelmake.stages.quantize.layers import selection, takes_channel_scales, weighted_nodes
from modelmake.stages.quantize.rows import scale_rows
from modelmake.stages.quantize.sharing import separate_weights

_CONTRIBUTED = "com.microsoft"
# The places of DynamicQuantizeLSTM's two weights, and of their zero points.
_LSTM_INTEGERS = (1, 2, 9, 11)


def to_dynamic_int8(path: Path, result: Path, excluded: Collection[str], per_channel: bool) -> None:
    graph = onnx.load(path, load_external_data=False).graph
    nodes = weighted_nodes(graph, "int8-dynamic", excluded)
    chosen = {node.name for node in nodes}
    separate_weights(path, chosen, excluded)
    _hand_rows_to_subgraphs(path, chosen)
    whole = [node for node in nodes if per_channel and not takes_channel_scales(node, graph)]
    by_channel = [node for node in nodes if node not in whole]
    if whole and by_channel:
        partly = result.with_name("partly.onnx")
        _quantize(path, partly, by_channel, per_channel)
        path = partly
    _quantize(path, result, whole or nodes, per_channel and not whole)
    _finish_lstms(result, chosen)


def _quantize(path: Path, result: Path, nodes: Sequence[onnx.NodeProto], per_channel: bool) -> None:
    from onnxruntime.quantization import QuantType, quantize_dynamic

    keywords = selection(nodes)
    if per_channel:
        model = onnx.load(path, load_external_data=False)
        scale_rows(model, set(keywords["nodes_to_quantize"]))
        path.write_bytes(model.SerializeToString())
    # The quantizer first turns each Gemm into a MatMul, under this name.
    keywords["nodes_to_quantize"] += [f"{node.name}_MatMul" for node in nodes if node.op_type == "Gemm"]
    keywords["op_types_to_quantize"].append("MatMul")
    quantize_dynamic(
        path,
        result,
        # Without VNNI, x86 sums unsigned times signed bytes in 16 bits, and overflows. Unsigned is safe.
        weight_type=QuantType.QUInt8,
        per_channel=per_channel,
        # No type is inferred past a contributed operator, but a layer with float32 weights gives float32.
        extra_options={"EnableSubgraph": True, "DefaultTensorType": onnx.TensorProto.FLOAT},
        **keywords,
    )


def _hand_rows_to_subgraphs(path: Path, chosen: Collection[str]) -> None:
    """The quantizer turns an embedding's rows back into floats only for a reader in the same graph."""
    model = onnx.load(path, load_external_data=False)
    names = unused_names(model.graph)
    for graph in reversed(all_graphs(model.graph)):
        read_inside = {name for node in graph.node if any(subgraphs(node)) for name in used_names(node)}
        nodes = []
        for node in graph.node:
            nodes.append(node)
            if node.op_type == "Gather" and node.name in chosen and (rows := node.output[0]) in read_inside:
                node.output[0] = inner = names.fresh(f"{rows}/rows")
                nodes.append(helper.make_node("Identity", [inner], [rows], names.fresh(inner)))
        assign(graph.node, nodes)
    path.write_bytes(model.SerializeToString())


def _finish_lstms(path: Path, chosen: Collection[str]) -> None:
    """The quantizer always gives an LSTM signed weights, and imports no domain for one in a subgraph."""
    model = onnx.load(path, load_external_data=False)
    signed = {
        node.input[place]
        for node in all_nodes(model.graph.node)
        if node.op_type == "DynamicQuantizeLSTM" and node.name.removesuffix("_quant") in chosen
        for place in _LSTM_INTEGERS
    }
    for graph in all_graphs(model.graph):
        for tensor in graph.initializer:
            if tensor.name in signed and tensor.data_type == tensor.INT8:
                moved = read_tensor(tensor, path.parent).astype(np.int16) + 128
                store_beside(tensor, moved.astype(np.uint8), path.with_name("unsigned.data"))
    if signed and all(entry.domain != _CONTRIBUTED for entry in model.opset_import):
        model.opset_import.append(helper.make_opsetid(_CONTRIBUTED, 1))
    path.write_bytes(model.SerializeToString())
