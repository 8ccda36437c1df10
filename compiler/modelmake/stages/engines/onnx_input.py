"""The input of the backends that start from ONNX: the model as a file, and its profile.

It also stores their result.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx

from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.engines import OnnxEngineArgs
from modelmake.stages.engines.profile import Profile
from modelmake.stages.onnx.generative import is_generative
from modelmake.stages.onnx.opset import convert_opset
from modelmake.stages.onnx.parts import files_of, split, with_parts
from modelmake.stages.onnx.scopes import model_nodes
from modelmake.stages.onnx.sessions import extract
from modelmake.stages.onnx.slots import Graph, signature
from modelmake.stages.verify.onnx_graph import GraphAnalysis
from modelmake.stages.verify.sizes import Dimensions

_QUANTIZING = {"QuantizeLinear", "DynamicQuantizeLinear", "MatMulNBits"}
_OF_OPSET_23 = {"Attention", "RMSNormalization", "RotaryEmbedding"}


class OnnxInput:
    """The part of a model that is called `name`, and whose graph is `source`."""

    def __init__(self, job: Job, args: OnnxEngineArgs, name: str, source: Graph) -> None:
        self.name, self.precision, self.kept = name, args.precision, args.kept
        self._job = job
        interface = GraphAnalysis(source).interface()
        self.ranges = {name: args.ranges[name] for name in Dimensions(interface).names if name in args.ranges}
        self.profile = Profile(interface, self.ranges)
        self.description = self.profile.description(signature(source.model))
        self.path = extract(job, files_of(args.model, name))
        self._is_quantized = any(node.op_type in _QUANTIZING for node in model_nodes(source.model))

    def write_out_decoder_operators(self) -> None:
        """Replace the operators that a decoder has from opset 23, such as Attention, with their formulas."""
        model = onnx.load(self.path, load_external_data=False)
        if is_generative(model) and any(not n.domain and n.op_type in _OF_OPSET_23 for n in model.graph.node):
            self.path.write_bytes(convert_opset(model, 22).SerializeToString())

    def finished(self, backend: str, *files: Path, **details: Any) -> Bundle:
        """Store the engine's `files`, of which the model file comes first."""
        precision = "quantized" if self._is_quantized else self.precision
        data = self.description | {"backend": backend, "precision": precision} | details
        if self.kept:
            data |= self.kept.data
        return Bundle({file.name: self._job.store.put_file(file) for file in files}, data)


def build_each_part(job: Job, args: OnnxEngineArgs, build: Callable[[OnnxInput], Bundle]) -> Outputs:
    """Build an engine of each part of the model."""
    graph = Graph.load(job.store, args.graph)
    Profile(GraphAnalysis(graph).interface(), args.ranges)  # A range may be for any of the parts.
    parts = split(graph.model).items()
    engines = [build(OnnxInput(job, args, name, Graph(model, graph.dimensions))) for name, model in parts]
    files = {name: file for engine in engines for name, file in engine.files.items()}
    return {"model": Bundle(files, with_parts({next(iter(engine.files)): engine.data for engine in engines}))}
