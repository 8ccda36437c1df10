"""Another ONNX model as the source that an artifact is compared with."""

from collections.abc import Sequence
from pathlib import Path

from modelmake.core.bundle import Bundle
from modelmake.core.errors import StageError
from modelmake.core.job import Job
from modelmake.runtime import CannotRunHere, ModelError
from modelmake.runtime.model import Values
from modelmake.stages.onnx.in_place import in_place
from modelmake.stages.onnx.sessions import Session, open_model
from modelmake.stages.verify.runs import Runs


class ModelReference:
    """If its own check has just run it, it is loaded only on need."""

    def __init__(self, job: Job, *, model: Bundle, libraries: Sequence[Path] = ()) -> None:
        self._job = job
        self._model = model
        self._libraries = libraries
        self._runs = None if libraries else Runs(job, model)
        self._session = None if self._runs and self._runs.exist() else self._load()

    def __call__(self, feeds: Values) -> Values:
        if self._runs and (results := self._runs.recall(feeds)) is not None:
            return results
        self._session = self._session or self._load()
        return self._session.run(feeds)

    def _load(self) -> Session:
        path = in_place(self._job, self._model)
        try:
            return open_model(path, libraries=self._libraries)
        except ModelError as error:
            # The artifact's file has the same name.
            reason = str(error).replace(f"cannot load {path.name}", "cannot load its source", 1)
            if isinstance(error, CannotRunHere):
                raise CannotRunHere(reason) from error
            raise StageError(
                f"{reason}\nThe source is not a valid model. Repair it, or export it again."
            ) from error
