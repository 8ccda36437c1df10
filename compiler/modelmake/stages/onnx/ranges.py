"""Records the sizes that the dynamic dimensions of an imported graph may have. ONNX has no place for them."""

from modelmake.core.base.errors import StageError, suggest
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime.tensors import TensorSpec
from modelmake.stage_args.onnx import RangesArgs
from modelmake.stages.onnx.slots import Dimension, Graph, dimensions_data, signature


def run(job: Job, args: RangesArgs) -> Outputs:
    inputs = map(TensorSpec.described, signature(Graph.load(job.store, args.graph).model)["inputs"])
    dynamic = dict.fromkeys(
        name
        for spec in inputs
        for name, size in zip(spec.dimension_names(), spec.shape or (), strict=True)
        if not isinstance(size, int)
    )
    for name in args.ranges:
        if name not in dynamic:
            raise StageError(
                f'ranges has "{name}", which is no dynamic dimension of the inputs.{suggest(name, dynamic)}\n'
                f"They have {', '.join(dynamic) or 'none'}."
            )
    dimensions = {name: Dimension(low=low, high=high) for name, (low, high) in args.ranges.items()}
    return {"graph": Bundle(args.graph.files, {**args.graph.data, **dimensions_data(dimensions)})}
