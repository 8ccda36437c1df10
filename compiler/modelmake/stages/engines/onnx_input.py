"""The input of the backends that start from ONNX: the model as a file, and its profile.

It also stores their result.
"""

from pathlib import Path
from typing import Any

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.engines import OnnxEngineArgs
from modelmake.stages.engines.profile import Profile
from modelmake.stages.onnx.scopes import model_nodes
from modelmake.stages.onnx.sessions import extract
from modelmake.stages.onnx.slots import Graph, signature
from modelmake.stages.verify.onnx_graph import GraphAnalysis

_QUANTIZING = {"QuantizeLinear", "DynamicQuantizeLinear", "MatMulNBits"}


class OnnxInput:
    def __init__(self, job: Job, args: OnnxEngineArgs) -> None:
        self.ranges, self.precision, self.kept = args.ranges, args.precision, args.kept
        self._job = job
        source = Graph.load(job.store, args.graph)
        self.profile = Profile(GraphAnalysis(source).interface(), args.ranges)
        self.description = self.profile.description(signature(source.model))
        self.path = extract(job, args.model)
        self._is_quantized = any(node.op_type in _QUANTIZING for node in model_nodes(source.model))

    def finished(self, backend: str, *files: Path, **details: Any) -> Outputs:
        """Store the engine's `files`, of which the model file comes first."""
        precision = "quantized" if self._is_quantized else self.precision
        data = self.description | {"backend": backend, "precision": precision} | details
        if self.kept:
            data |= self.kept.data
        return {"model": Bundle({file.name: self._job.store.put_file(file) for file in files}, data)}
