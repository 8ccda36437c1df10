"""What the backends that start from ONNX share: the model as a file, its profile, and the stored result."""

from pathlib import Path
from typing import Any

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stages.engines.profile import Profile, Ranges
from modelmake.stages.onnx.scopes import model_nodes
from modelmake.stages.onnx.sessions import extract
from modelmake.stages.onnx.slots import Graph, signature
from modelmake.stages.verify.onnx_graph import GraphFacts

_QUANTIZING = {"QuantizeLinear", "DynamicQuantizeLinear"}


class OnnxInput:
    def __init__(
        self,
        job: Job,
        *,
        graph: Bundle,
        model: Bundle,
        ranges: Ranges,
        precision: str,
        system: str,
        kept: Bundle | None = None,
    ) -> None:
        """`system` is there only to be in the key. For "fp16", `kept` has the nodes that stay in float32."""
        self.ranges, self.precision, self.kept = ranges, precision, kept
        self._job = job
        source = Graph.load(job.store, graph)
        self.profile = Profile(GraphFacts(source).interface(), ranges)
        self.facts = self.profile.facts(signature(source.model))
        self.path = extract(job, model)
        self._is_quantized = any(node.op_type in _QUANTIZING for node in model_nodes(source.model))

    def finished(self, backend: str, *files: Path, **facts: Any) -> Outputs:
        """`files` has the model file first."""
        precision = "quantized" if self._is_quantized else self.precision
        data = self.facts | {"backend": backend, "precision": precision} | facts
        if self.kept:
            data |= self.kept.data
        return {"model": Bundle({file.name: self._job.store.put_file(file) for file in files}, data)}
