"""Takes the rounding out of a quantized model, which must then compute exactly what its source does.

Limits on the outputs cannot tell a slight fault from a sound model's loss. This can: `weights` puts back
each weight that is a rounding of the source's, and `operators` has the graph compute in float32 as it is
wired. Neither runs the quantizer, so its faults are not repeated.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

import onnx

from modelmake.stages.onnx.scopes import all_nodes, subgraphs
from modelmake.stages.quantize.unrounded.operators import ROUNDING, compute_in_float32
from modelmake.stages.quantize.unrounded.weights import Files, restore_weights


def write_unrounded(source: Path, quantized: Path) -> Path | None:
    """Write `quantized` without its rounding, beside itself. Raise `NotARounding` for a wrong weight.

    `source` is the folded model that it was made from. If that rounds too, there is nothing exact to compare
    with, and the result is None.
    """
    original, model = (onnx.load(path, load_external_data=False) for path in (source, quantized))
    if any(node.op_type in ROUNDING for node in all_nodes(original.graph.node)):
        return None
    files = Files(source.parent, quantized.parent)
    pairs = list(_paired(original.graph, model.graph))
    for theirs, ours in pairs:
        restore_weights(theirs, ours, files)
    for theirs, ours in pairs:
        compute_in_float32(theirs, ours, model, files)
    path = quantized.with_name("unrounded.onnx")
    path.write_bytes(model.SerializeToString())
    return path


def _paired(
    source: onnx.GraphProto, quantized: onnx.GraphProto
) -> Iterator[tuple[onnx.GraphProto, onnx.GraphProto]]:
    """Each graph of the source with its quantized form.

    Inner graphs come first, since rewriting a graph copies its nodes, and the graphs in them.
    """
    originals = {node.name: _bodies(node) for node in source.node if any(subgraphs(node))}
    for node in quantized.node:
        for name, body in _bodies(node).items():
            if name in originals.get(node.name, ()):
                yield from _paired(originals[node.name][name], body)
    yield source, quantized


def _bodies(node: onnx.NodeProto) -> Mapping[str, onnx.GraphProto]:
    return {attribute.name: attribute.g for attribute in node.attribute if attribute.HasField("g")}
