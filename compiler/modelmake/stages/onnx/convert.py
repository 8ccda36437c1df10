"""Rewrites a slot graph for another opset or IR version."""

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stages.onnx.opset import convert_opset, set_ir_version
from modelmake.stages.onnx.origins import with_same_origins
from modelmake.stages.onnx.slots import Graph


def run(job: Job, *, graph: Bundle, opset: int | None, ir_version: int | None) -> Outputs:
    source = Graph.load(job.store, graph)
    model = source.model if opset is None else convert_opset(source.model, opset)
    set_ir_version(model, ir_version)
    return {"graph": with_same_origins(Graph(model, source.dimensions).save(job.store), graph)}
