"""Finds the range of each activation that static quantization needs, one sample at a time."""

import numpy as np
import onnx

from modelmake.core.base.errors import StageError
from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime import CannotRunHere
from modelmake.runtime.tensors import Array
from modelmake.stage_args.quantize import CalibrateArgs
from modelmake.stages.onnx.nodes import Nodes
from modelmake.stages.onnx.scopes import Names, unused_names
from modelmake.stages.onnx.sessions import extract, open_copy
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.quantize.calibration_runs import calibration_runs
from modelmake.stages.quantize.layers import static_nodes
from modelmake.stages.quantize.percentiles import Percentiles
from modelmake.stages.verify.feeds import SAMPLE_REMEDY
from modelmake.stages.verify.onnx_graph import GraphAnalysis

_REDUCTIONS = ("ReduceMin", "ReduceMax")


def run(job: Job, args: CalibrateArgs) -> Outputs:
    path = extract(job, args.model)
    proto = onnx.load(path, load_external_data=False)
    stored = {tensor.name for tensor in proto.graph.initializer}
    nodes = static_nodes(proto.graph)
    touched: list[str] = []
    for node in nodes:
        if node.op_type != "Gather":
            touched += node.input
        touched.append(node.output[0])
    tensors = [name for name in dict.fromkeys(touched) if name and name not in stored]
    multiplied = {node.input[0] for node in nodes if node.op_type == "MatMul"}
    names = unused_names(proto.graph)
    results = {name: _reduce(proto, name, names, by_channel=name in multiplied) for name in tensors}
    histograms = {name: Percentiles() for name in tensors if args.method == "percentile"}
    try:
        exposed = [result for pair in results.values() for result in pair]
        measuring = open_copy(proto, path, [*exposed, *histograms])
    except CannotRunHere as error:
        raise StageError(
            f"calibration must run its source. {error}\nIf that is a plugin, quantize first and replace last."
        ) from error

    bounds = dict.fromkeys(tensors, np.zeros(2, np.float32))
    interface = GraphAnalysis(Graph.load(job.store, args.graph)).interface()
    for label, values in calibration_runs(job, args.samples, interface, measuring.run, proto):
        for name, (low, high) in results.items():
            seen = bounds[name]
            bounds[name] = np.stack([np.minimum(seen[0], values[low]), np.maximum(seen[1], values[high])])
            if not np.isfinite(bounds[name]).all():
                raise StageError(
                    f'on the calibration sample {label}, "{name}" is NaN or infinite.\n{SAMPLE_REMEDY}'
                )
        for name, histogram in histograms.items():
            histogram.add(values[name])
    bounds |= {name: bounds[name].clip(*histogram.bounds()) for name, histogram in histograms.items()}
    files = {str(index): job.store.put(array.tobytes()) for index, array in enumerate(bounds.values())}
    return {"ranges": Bundle(files, {"names": tensors})}


def stored_ranges(store: Store, ranges: Bundle) -> dict[str, Array]:
    """For each value, a row of lowest numbers and a row of highest: for each channel, or for the whole."""
    return {
        name: np.frombuffer(store.read(ranges.files[str(index)]), np.float32).reshape(2, -1)
        for index, name in enumerate(ranges.data["names"])
    }


def _reduce(model: onnx.ModelProto, value: str, names: Names, *, by_channel: bool) -> list[str]:
    """Add the nodes that give the bounds of `value`, so that a run need not keep it until its end."""
    nodes = Nodes(model, names)
    if by_channel:
        rows = nodes.add("Flatten", value, axis=-1)
        results = [nodes.reduce(operator, rows, 0, keepdims=0) for operator in _REDUCTIONS]
    else:
        results = [nodes.add(operator, value, keepdims=0) for operator in _REDUCTIONS]
    model.graph.node.extend(nodes.written)
    return results
