"""An ONNX artifact as both levels of checking see it."""

import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from modelmake.core.bundle import Bundle
from modelmake.core.errors import StageError
from modelmake.core.job import Job, Outputs
from modelmake.runtime import CannotRunHere, ModelError
from modelmake.runtime.arrays import save_arrays
from modelmake.runtime.model import Values
from modelmake.stages.onnx.slots import Graph, checker_fault
from modelmake.stages.verify.onnx_graph import GraphFacts
from modelmake.stages.verify.onnx_probe import OnnxProber
from modelmake.stages.verify.reference import Session, extract, open_model
from modelmake.stages.verify.subject import Subject

Report = dict[str, Any]


class OnnxArtifact:
    def __init__(self, job: Job, graph: Bundle, model: Bundle) -> None:
        self._job = job
        self._graph = Graph.load(job.store, graph)
        self.path = extract(job, model)

    def report(self, level: str, check: Callable[[], Report]) -> Outputs:
        """The outcome of `check` as a stage gives it. After a fault, the artifact is kept beside the log."""
        try:
            report = check()
        except CannotRunHere as error:
            report = {"status": "not run", "summary": "not run", "reason": str(error)}
        except (StageError, ModelError) as error:
            kept = self._job.log_folder / "rejected"
            kept.mkdir(exist_ok=True)
            shutil.copytree(self.path.parent, kept, copy_function=shutil.move, dirs_exist_ok=True)
            what = "artifact and its inputs are" if (kept / "inputs.npz").exists() else "artifact is"
            raise StageError(f"{error}\nThe rejected {what} in {_shown(kept)}") from error
        return {"report": Bundle(data={"level": level, **report})}

    def open(self, *, as_deployed: bool = False) -> Subject:
        """Check the graph, and load it."""
        fault = checker_fault(self._graph.model)
        try:
            model = self.load(self.path, as_deployed=as_deployed)
        except CannotRunHere as error:
            if fault:
                raise StageError(f"the graph is not valid ONNX: {fault}") from error
            raise
        if fault:
            # Many published models are like this, and work.
            self._job.warn(
                f"ONNX Runtime loads the model, but other tools may refuse it: {fault.splitlines()[0]}"
            )
        facts = GraphFacts(self._graph)
        interface = facts.interface()
        for spec in interface.inputs:
            if not spec.is_tensor:
                raise CannotRunHere(
                    f'input "{spec.name}" is of the kind "{spec.dtype}", and only tensors can be made'
                )
        return Subject(model.run, interface, facts.traits(), OnnxProber(self.path, facts, self.load))

    def load(self, path: Path, *, as_deployed: bool = False) -> Session:
        """Open the artifact, or an altered copy of it."""
        return open_model(path, as_deployed=as_deployed)

    def keep(self, groups: Mapping[str, Values]) -> None:
        """Save each group of values as an .npz file that goes with the rejected artifact."""
        folder = self._job.log_folder / "rejected"
        folder.mkdir(exist_ok=True)
        for name, values in groups.items():
            if values:
                save_arrays(folder / f"{name}.npz", values)


def _shown(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
