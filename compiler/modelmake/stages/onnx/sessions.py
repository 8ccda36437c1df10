"""Opens a linked model, or an altered copy of it, for a few runs in a stage."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import onnx

from modelmake.core.store.bundle import Bundle
from modelmake.core.tracking import store_thread
from modelmake.core.worker.job import Job, thread_share
from modelmake.runtime import ModelError, OnnxRuntimeModel
from modelmake.runtime.tensors import Values
from modelmake.stages.onnx.libraries import libraries_in_use


class Session(Protocol):
    def run(self, feeds: Values) -> dict[str, Any]: ...


Opener: TypeAlias = Callable[[Path], Session]


def extract(job: Job, model: Bundle) -> Path:
    """Copy a linked model into a new scratch folder, and return its model file."""
    folder = Path(tempfile.mkdtemp(dir=job.scratch))
    job.store.extract(model.files, folder)
    return folder / next(iter(model.files))


def open_model(
    path: Path,
    *,
    as_deployed: bool = False,
    may_overflow: bool = False,
    prepacks: bool = False,
    libraries: Sequence[Path] = (),
    threads: int = 0,
) -> OnnxRuntimeModel:
    """A session for a few runs. It runs the graph as written, unless `as_deployed` asks for fused kernels.

    With `may_overflow`, a processor without VNNI gives the results of one that has it, more slowly. With
    `prepacks`, the weights are copied into the layout that the kernels like best, which takes memory.
    """
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Each error also arrives as an exception.
    # Other checks run beside this one.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.intra_op_num_threads = threads or thread_share()
    # A plan of memory is made for one shape, and each run here has another.
    options.enable_mem_pattern = False
    # An arena would keep its largest run's memory from the other models of the check.
    options.enable_cpu_mem_arena = False
    if may_overflow:
        options.add_session_config_entry("session.x64quantprecision", "1")
    if not as_deployed:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    if not prepacks:
        options.add_session_config_entry("session.disable_prepacking", "1")
    # A library of custom operators is the user's code, and may read anything as it loads.
    if plugins := libraries_in_use(libraries):
        return OnnxRuntimeModel(path, session_options=options, plugins=plugins)
    return store_thread.call(lambda: OnnxRuntimeModel(path, session_options=options))


def open_copy(
    model: onnx.ModelProto, original: Path, exposed: Iterable[str] = (), opener: Opener = open_model
) -> Session:
    """Open an altered `model`, with the tensors `exposed` as further outputs."""
    known = {value.name for value in model.graph.output}
    model.graph.output.extend(
        onnx.ValueInfoProto(name=name) for name in dict.fromkeys(exposed) if name not in known
    )
    # The copy must lie beside the original, to find the same external data.
    with tempfile.NamedTemporaryFile(dir=original.parent, suffix=".onnx") as file:
        file.write(model.SerializeToString())
        file.flush()
        try:
            return opener(Path(file.name))
        except ModelError as error:
            # The message may go into a manifest, which is the same in every build.
            raise type(error)(str(error).replace(Path(file.name).name, original.name)) from error
