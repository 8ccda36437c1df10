"""Opens an ONNX artifact for a check."""

from functools import cached_property, partial
from pathlib import Path

from modelmake.core.base.errors import StageError
from modelmake.core.worker.job import Job
from modelmake.runtime import CannotRunHere
from modelmake.stage_args.verify import OnnxUnderTest
from modelmake.stages.onnx.in_place import in_place
from modelmake.stages.onnx.sessions import Session, open_model
from modelmake.stages.onnx.slots import Graph, checker_fault
from modelmake.stages.verify.artifact import ArtifactUnderTest
from modelmake.stages.verify.onnx_branches import Branches, has_branches
from modelmake.stages.verify.onnx_graph import GraphAnalysis
from modelmake.stages.verify.onnx_probe import OnnxProber
from modelmake.stages.verify.shared_session import SharedSession
from modelmake.stages.verify.subject import Subject
from modelmake.stages.verify.threads import LARGE, side_threads


class OnnxArtifact(ArtifactUnderTest):
    def __init__(self, job: Job, args: OnnxUnderTest) -> None:
        super().__init__(job, args.model)
        self._graph = Graph.load(job.store, args.graph)
        self._may_overflow, self._is_large = args.may_overflow, args.model.size >= LARGE

    def open(self, *, as_deployed: bool = False) -> Subject:
        """Check the graph, and load it."""
        fault = checker_fault(self._graph.model)
        path = self.path if as_deployed and not self._is_large else self._runnable
        try:
            model = self.load(path, as_deployed=as_deployed)
        except CannotRunHere as error:
            if fault:
                raise StageError(f"the graph is not valid ONNX: {fault}") from error
            raise
        if fault:
            # Many published models are like this, and work.
            self._job.warn(
                f"ONNX Runtime loads the model, but other tools may refuse it: {fault.splitlines()[0]}"
            )
        analysis = self._analysis
        interface = analysis.interface()
        for spec in interface.inputs:
            if not spec.is_tensor:
                raise CannotRunHere(
                    f'input "{spec.name}" is of the kind "{spec.dtype}", and only tensors can be made'
                )
        prober = OnnxProber(path, analysis, self.load)
        branches = Branches(path, self.load) if has_branches(self._graph.model) else None
        return Subject(
            model.run, interface, analysis.traits(), prober, branches, may_overlap=not self._is_large
        )

    def load(self, path: Path, *, as_deployed: bool = False) -> Session:
        """Open the artifact, or an altered copy of it."""
        opener = partial(
            open_model,
            as_deployed=as_deployed,
            may_overflow=self._may_overflow,
            prepacks=as_deployed and not self._is_large,
            threads=side_threads(self._model.size),
        )
        # It is shared only if its results are the ones that `ModelReference` would get from this model.
        if as_deployed or self._may_overflow or path != self._runnable:
            return opener(path)
        return SharedSession(self._job, self._model, opener, lambda: path, lambda: self._analysis)

    @cached_property
    def _analysis(self) -> GraphAnalysis:
        return GraphAnalysis(self._graph)

    @cached_property
    def _runnable(self) -> Path:
        return in_place(self._job, self._model)
