"""The graph stage behind `target.part(name)`."""

from modelmake.core.base.errors import StageError, suggest
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.onnx import PartArgs
from modelmake.stages.onnx.generative import TASK
from modelmake.stages.onnx.parts import split
from modelmake.stages.onnx.protos import keep
from modelmake.stages.onnx.slots import Graph


def run(job: Job, args: PartArgs) -> Outputs:
    graph = Graph.load(job.store, args.graph)
    parts = split(graph.model)
    if args.name not in parts:
        raise StageError(
            f'"{args.label}" has no part "{args.name}".{suggest(args.name, parts)}\n'
            f"It has: {', '.join(parts)}."
        )
    if len(parts) == 1:
        return {"graph": args.graph}
    model = parts[args.name]
    # Without the others it cannot generate, and is checked as any graph is.
    keep(model.metadata_props, lambda entry: entry.key != TASK)
    return {"graph": Graph(model, graph.dimensions).save(job.store)}
