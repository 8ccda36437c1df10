"""Rewrites a slot graph for another opset or IR version."""

from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.onnx import ConvertArgs
from modelmake.stages.onnx.opset import convert_opset, set_ir_version
from modelmake.stages.onnx.origins import with_same_origins
from modelmake.stages.onnx.slots import Graph


def run(job: Job, args: ConvertArgs) -> Outputs:
    source = Graph.load(job.store, args.graph)
    model = source.model if args.opset is None else convert_opset(source.model, args.opset)
    set_ir_version(model, args.ir_version)
    return {"graph": with_same_origins(Graph(model, source.dimensions).save(job.store), args.graph)}
