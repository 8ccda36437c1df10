"""Opens linked ONNX models for checking: an artifact, its source, or an altered copy."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import onnx

from modelmake.core.bundle import Bundle
from modelmake.core.errors import StageError
from modelmake.core.job import Job, thread_share
from modelmake.runtime import CannotRunHere, ModelError, OnnxRuntimeModel
from modelmake.runtime.model import Values
from modelmake.stages.verify.runs import Runs


class Session(Protocol):
    def run(self, feeds: Values) -> dict[str, Any]: ...


Opener: TypeAlias = Callable[[Path], Session]


class ModelReference:
    """Another ONNX model as the source. If its own check has just run it, it is loaded only on need."""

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
        path = extract(self._job, self._model)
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


def extract(job: Job, model: Bundle) -> Path:
    """Copy a linked model into a new scratch folder, and return its model file."""
    folder = Path(tempfile.mkdtemp(dir=job.scratch))
    job.store.extract(model.files, folder)
    return folder / next(iter(model.files))


def open_model(
    path: Path, *, as_deployed: bool = False, libraries: Sequence[Path] = (), threads: int = 0
) -> OnnxRuntimeModel:
    """A session for a few runs. It runs the graph as written, unless `as_deployed` asks for fused kernels."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Each error also arrives as an exception.
    # Other checks run beside this one.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.intra_op_num_threads = threads or thread_share()
    # A plan of memory is made for one shape, and each run here has another.
    options.enable_mem_pattern = False
    if not as_deployed:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
    return OnnxRuntimeModel(path, session_options=options, plugins=libraries)


def open_copy(
    model: onnx.ModelProto, original: Path, exposed: Iterable[str] = (), opener: Opener = open_model
) -> Session:
    """Open an altered `model`, with the tensors `exposed` as further outputs."""
    known = {value.name for value in model.graph.output}
    model.graph.output.extend(
        onnx.ValueInfoProto(name=name) for name in dict.fromkeys(exposed) if name not in known
    )
    # It must lie beside the original, to find the same external data.
    with tempfile.NamedTemporaryFile(dir=original.parent, suffix=".onnx") as file:
        file.write(model.SerializeToString())
        file.flush()
        try:
            return opener(Path(file.name))
        except ModelError as error:
            # The message may go into a manifest, which is the same in every build.
            raise type(error)(str(error).replace(Path(file.name).name, original.name)) from error
