"""Takes the rounding out of a quantized model, which must then compute exactly what its source does.

Limits on the outputs cannot tell a slight fault from a sound model's loss. This can: `weights` puts back
each weight that is a rounding of the source's, and `operators` has the graph compute in float32 as it is
wired. Neither runs the quantizer, so its faults are not repeated. Where `wiring` finds the two graphs
alike node by node, there is no need to write or run that model.
"""

from pathlib import Path

import onnx

from modelmake.stages.onnx.protos import keep
from modelmake.stages.onnx.scopes import graph_reads
from modelmake.stages.quantize.layers import is_quantized
from modelmake.stages.quantize.unrounded.operators import compute_in_float32
from modelmake.stages.quantize.unrounded.weights import Files, restore_weights


def write_unrounded(source: Path, quantized: Path) -> Path | None:
    """Write `quantized` without its rounding, beside itself. Raise `NotARounding` for a wrong weight.

    `source` is the folded model that it was made from. If that rounds too, there is nothing exact to compare
    with, and the result is None.
    """
    original, model = (onnx.load(path, load_external_data=False) for path in (source, quantized))
    if is_quantized(original.graph):
        return None
    files = Files(source.parent, quantized.parent)
    restore_weights(original.graph, model.graph, files)
    compute_in_float32(original.graph, model, files)
    # ONNX Runtime would remove the replaced tensors itself, with a search of all the others for each.
    needed = graph_reads(model.graph) | {value.name for value in model.graph.input}
    keep(model.graph.initializer, lambda tensor: tensor.name in needed)
    path = quantized.with_name("unrounded.onnx")
    path.write_bytes(model.SerializeToString())
    return path
