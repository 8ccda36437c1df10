"""Another ONNX model as the source that an artifact is compared with."""

from functools import cached_property, partial
from pathlib import Path

import onnx

from modelmake.core.base.errors import StageError
from modelmake.core.worker.job import Job
from modelmake.runtime import CannotRunHere, ModelError
from modelmake.runtime.tensors import Values
from modelmake.stage_args.verify import OnnxReference
from modelmake.stages.onnx.in_place import in_place
from modelmake.stages.onnx.sessions import Session, open_model
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.verify.noise import Jitter
from modelmake.stages.verify.onnx_graph import GraphAnalysis
from modelmake.stages.verify.onnx_jitter import JitteredModel
from modelmake.stages.verify.onnx_probe import OnnxProber
from modelmake.stages.verify.shared_session import SharedSession
from modelmake.stages.verify.subject import Ranking
from modelmake.stages.verify.threads import side_threads


class FunctionError(ModelError):
    """The user's function, which gives the expected outputs, has raised an error of its own."""


class ModelReference:
    """Runs an ONNX model. The session and the results of another check are reused, without loading it."""

    def __init__(self, job: Job, args: OnnxReference) -> None:
        self._job = job
        self._model = args.model
        self._open = partial(open_model, libraries=args.libraries, threads=side_threads(args.model.size))
        self._session: Session
        if args.libraries:
            self._session, self._rankings = self._load(self.path), None
        else:
            shared = SharedSession(job, args.model, self._load, lambda: self.path, lambda: self._analysis)
            self._session, self._rankings = shared, shared.rankings

    def __call__(self, feeds: Values) -> Values:
        return self._session.run(feeds)

    def run_jittered(self, feeds: Values, jitter: Jitter) -> Values:
        return self._jittered.run(feeds, jitter)

    def ranked(self, output: str, feeds: Values) -> Ranking | None:
        return self._prober.ranked(output, feeds, self._rankings)

    @cached_property
    def path(self) -> Path:
        """The model's file, with its tensors mapped from the store."""
        return in_place(self._job, self._model)

    @cached_property
    def _jittered(self) -> JitteredModel:
        return JitteredModel(self.path, self._open)

    @cached_property
    def _analysis(self) -> GraphAnalysis:
        return GraphAnalysis(Graph(onnx.load(self.path, load_external_data=False)))

    @cached_property
    def _prober(self) -> OnnxProber:
        return OnnxProber(self.path, self._analysis, self._open)

    def _load(self, path: Path) -> Session:
        try:
            return self._open(path)
        except ModelError as error:
            # The artifact's file has the same name.
            reason = str(error).replace(f"cannot load {path.name}", "cannot load its source", 1)
            if "is not a registered function/op" in reason:
                reason += ". For a custom operator, give onnx_file() its library in libraries="
            if isinstance(error, CannotRunHere):
                raise CannotRunHere(reason) from error
            raise StageError(
                f"{reason}\nThe source is not a valid model. Repair it, or export it again."
            ) from error
