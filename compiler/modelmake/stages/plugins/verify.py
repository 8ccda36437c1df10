"""Checks a model that has plugin nodes, each plugin in the strongest way that this machine allows."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import onnx
from onnx import helper

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime import CannotRunHere, ModelError
from modelmake.runtime.onnx import lacks_kernel
from modelmake.stage_args.plugins import PluginsUnderTest
from modelmake.stages.onnx.link import filled
from modelmake.stages.onnx.protos import keep
from modelmake.stages.onnx.scopes import all_graphs, all_nodes
from modelmake.stages.onnx.sessions import Session, open_copy, open_model
from modelmake.stages.onnx.slots import Graph, checker_fault, slot_of
from modelmake.stages.plugins.interpreter import INTERPRETED, Interpreter, Kernel
from modelmake.stages.plugins.pattern import Pattern
from modelmake.stages.plugins.record import Replaced, load_record
from modelmake.stages.plugins.reference import NumpyKernel
from modelmake.stages.plugins.stand_in import put_back
from modelmake.stages.verify.artifact import Report
from modelmake.stages.verify.onnx_artifact import OnnxArtifact
from modelmake.stages.verify.onnx_graph import GraphAnalysis
from modelmake.stages.verify.subject import Subject
from modelmake.stages.verify.threads import side_threads

KERNEL, REFERENCE, WIRING = "kernel", "reference", "wiring only"

_MOST_THREADED = 32


class PluginArtifact(OnnxArtifact):
    def __init__(self, job: Job, args: PluginsUnderTest) -> None:
        super().__init__(job, args)
        self._source = Graph.load(job.store, args.source)
        self._plugins = load_record(job.store, args.record)
        self._weights = args.weights
        self._threads = side_threads(args.model.size)
        self._open_plainly = partial(open_model, libraries=args.libraries, threads=self._threads)
        self._methods: dict[str, str] = {}
        self._kernels: dict[str, Kernel] = {}

    def report(self, level: str, check: Callable[[], Report]) -> Outputs:
        def advised() -> Report:
            try:
                return check()
            except StageError as error:
                run = [f'"{name}" (run by its {way})' for name, way in self._methods.items() if way != WIRING]
                advice = f"\nCheck the attributes and the order of the inputs of {', '.join(run)}."
                raise StageError(f"{error}{advice if run else ''}") from error

        report = dict(super().report(level, advised)["report"].data)
        counts = ", ".join(f"{plugin.name} ×{len(plugin.stand_ins)}" for plugin in self._plugins)
        if report["status"] != "not run":
            report["plugins"] = self._methods
        unchecked = ", ".join(f'"{name}"' for name, way in self._methods.items() if way == WIRING)
        if unchecked and report["status"] == "passed":
            reason = f"ONNX Runtime has no kernel for {unchecked}, and no reference() can run in its place"
            report |= {"status": WIRING, "reason": reason}
        report["summary"] = f"{counts or 'no plugins'}; {report.get('summary') or report['reason']}"
        return {"report": Bundle(data=report)}

    def open(self, *, as_deployed: bool = False) -> Subject:
        if checker_fault(self._source.model) and not self._has_kernels(deepcopy(self._source.model)):
            raise CannotRunHere("its source already has operators that neither ONNX nor ONNX Runtime knows")
        self._methods = {plugin.name: self._choose(plugin) for plugin in self._plugins}
        # A plugin node hides how its outputs are computed, and which inputs index a table.
        analysis = GraphAnalysis(self._source)
        # A plugin's `reference()` is the user's code, which may not expect another thread.
        subject = replace(super().open(), may_overlap=not self._kernels)
        return replace(subject, interface=analysis.interface(), traits=analysis.traits())

    def load(self, path: Path, *, as_deployed: bool = False) -> Session:
        if all(method == KERNEL for method in self._methods.values()):
            return self._open_plainly(path)
        model = onnx.load(path, load_external_data=False)
        put_back(model, (s for p in self._plugins if self._methods[p.name] == WIRING for s in p.stand_ins))
        for tensor in filter(slot_of, model.graph.initializer):
            tensor.CopyFrom(filled(self._job.store, self._weights, tensor))
        if self._kernels:
            # Each session has its own threads, and there is one between any two kernels.
            threads = 1 if len(self._kernels) > _MOST_THREADED else self._threads
            return Interpreter(model, path, self._kernels, partial(self._open_plainly, threads=threads))
        return open_copy(model, path, opener=self._open_plainly)

    @cached_property
    def _runnable(self) -> Path:
        return self.path

    def _choose(self, plugin: Replaced) -> str:
        alone = deepcopy(self._graph.model)
        put_back(alone, (s for other in self._plugins if other is not plugin for s in other.stand_ins))
        if self._has_kernels(alone):
            return KERNEL
        pattern = Pattern(plugin.pattern) if plugin.pattern else None
        if not pattern or not pattern.has("reference") or not self._out_of_reach.isdisjoint(plugin.calls):
            return WIRING
        values = (
            v for graph in all_graphs(self._graph.model.graph) for v in (*graph.value_info, *graph.output)
        )
        kinds = {value.name: value.type.tensor_type.elem_type for value in values}
        dtypes = {name: helper.tensor_dtype_to_np_dtype(kind) for name, kind in kinds.items() if kind}
        self._kernels |= dict.fromkeys(plugin.calls, NumpyKernel(pattern, dtypes))
        return REFERENCE

    @cached_property
    def _out_of_reach(self) -> set[str]:
        """The nodes in bodies that only ONNX Runtime can run."""
        holders = (n for n in all_nodes(self._graph.model.graph.node) if n.op_type not in INTERPRETED)
        return {inner.name for node in holders for inner in all_nodes([node]) if inner is not node}

    def _has_kernels(self, model: onnx.ModelProto) -> bool:
        """Ask ONNX Runtime about a slot graph, whose weights become inputs for this."""
        graph = model.graph
        inputs = {value.name for value in graph.input}
        slots = (tensor for tensor in graph.initializer if slot_of(tensor) and tensor.name not in inputs)
        graph.input.extend(helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in slots)
        keep(graph.initializer, lambda tensor: not slot_of(tensor))
        try:
            open_copy(model, self.path, opener=self._open_plainly)
        except ModelError as error:
            # A kernel that refuses its node is there all the same. The real model will show what it says.
            return not lacks_kernel(error)
        return True
