"""Finds the range of each activation that static quantization needs, one sample at a time."""

import numpy as np
import onnx

from modelmake.core.bundle import Bundle
from modelmake.core.errors import StageError
from modelmake.core.job import Job, Outputs
from modelmake.runtime import CannotRunHere
from modelmake.stages.calibration import REMEDY, calibration_runs
from modelmake.stages.onnx.quantize.layers import static_nodes
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.verify.onnx_graph import GraphFacts
from modelmake.stages.verify.reference import extract, open_copy

_REDUCTIONS = ("ReduceMin", "ReduceMax")


def run(job: Job, *, model: Bundle, graph: Bundle, samples: Bundle) -> Outputs:
    path = extract(job, model)
    proto = onnx.load(path, load_external_data=False)
    stored = {tensor.name for tensor in proto.graph.initializer}
    touched = (
        name
        for node in static_nodes(proto.graph)
        for name in (*(() if node.op_type == "Gather" else node.input), node.output[0])
    )
    tensors = [name for name in dict.fromkeys(touched) if name and name not in stored]
    # Reduced inside the graph, so that the activations are not all kept until the end of a run.
    bounds = [[f"{name}/{reduction}" for name in tensors] for reduction in _REDUCTIONS]
    for reduction, results in zip(_REDUCTIONS, bounds, strict=True):
        for name, result in zip(tensors, results, strict=True):
            proto.graph.node.append(onnx.helper.make_node(reduction, [name], [result], keepdims=0))
    try:
        measuring = open_copy(proto, path, [*bounds[0], *bounds[1]])
    except CannotRunHere as error:
        raise StageError(
            f"calibration must run its source. {error}\nIf that is a plugin, quantize first and replace last."
        ) from error

    lows, highs = np.zeros((2, len(tensors)), np.float32)
    interface = GraphFacts(Graph.load(job.store, graph)).interface()
    for label, values in calibration_runs(job, samples, interface, measuring.run):
        lows = np.minimum(lows, [values[name] for name in bounds[0]])
        highs = np.maximum(highs, [values[name] for name in bounds[1]])
        if not (finite := np.isfinite(lows) & np.isfinite(highs)).all():
            name = tensors[int(finite.argmin())]
            raise StageError(f'on the calibration sample {label}, "{name}" is NaN or infinite.\n{REMEDY}')
    return {"ranges": Bundle(data=dict(zip(tensors, np.stack([lows, highs], 1).tolist(), strict=True)))}
