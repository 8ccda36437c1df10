"""The base class of the artifacts that are checked. Each format has a subclass."""

import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime import CannotRunHere, ModelError
from modelmake.runtime.arrays import save_arrays
from modelmake.runtime.errors import MachineFault
from modelmake.runtime.tensors import Values
from modelmake.stage_args.verify import ModelUnderTest
from modelmake.stages.onnx.sessions import extract
from modelmake.stages.verify.subject import Subject

Report = dict[str, Any]


class ArtifactUnderTest(ABC):
    def __init__(self, job: Job, model: Bundle) -> None:
        self._job = job
        self._model = model
        self.described = model.data
        """Its entries in the manifest, such as `inputs` and `outputs`."""

    @cached_property
    def path(self) -> Path:
        return extract(self._job, self._model)

    @property
    def needs_prepacking(self) -> bool:
        """Whether it has an operator that otherwise turns its weights into floats in each run."""
        return "com.microsoft::MatMulNBits" in self.described.get("operators", ())

    @abstractmethod
    def open(self, *, as_deployed: bool = False) -> Subject:
        """Load the artifact, or raise `CannotRunHere`."""

    def report(self, level: str, check: Callable[[], Report]) -> Outputs:
        """The outcome of `check` as a stage gives it. After a fault, the artifact is kept beside the log."""
        try:
            report = check()
        except CannotRunHere as error:
            report = {"status": "not run", "reason": why_not_run(self._job, error)}
        except (StageError, ModelError) as error:
            kept = self._job.log_folder / "rejected"
            kept.mkdir(exist_ok=True)
            shutil.copytree(self.path.parent, kept, copy_function=shutil.move, dirs_exist_ok=True)
            what = "artifact and its inputs are" if (kept / "inputs.npz").exists() else "artifact is"
            raise StageError(f"{error}\nThe rejected {what} in {_shown(kept)}") from error
        return {"report": Bundle(data={"level": level, **report})}

    def keep(self, groups: Mapping[str, Values]) -> None:
        """Save each group of values as an .npz file that goes with the rejected artifact."""
        folder = self._job.log_folder / "rejected"
        folder.mkdir(exist_ok=True)
        for name, values in groups.items():
            if values:
                save_arrays(folder / f"{name}.npz", values)


def load_candidate(job: Job, artifact: ModelUnderTest) -> ArtifactUnderTest:
    """Make the subclass of `ArtifactUnderTest` that `artifact` names."""
    candidate: ArtifactUnderTest = resolve_name(artifact.loader)(job, artifact)
    return candidate


def why_not_run(job: Job, error: CannotRunHere) -> str:
    """The reason for a manifest. A fault of the machine may pass, so the result is then not cached."""
    reason = str(error)
    if _is_machine_fault(error):
        print(reason)
        # The reason names this machine's libraries, and a manifest has no absolute path.
        reason = re.sub(r"(?<![\w.])/\S*/", ".../", reason)
        job.do_not_cache(reason.partition("\n")[0].rstrip("."))
    return reason


def _is_machine_fault(error: BaseException | None) -> bool:
    """Whether it is one, or was raised in place of one. `raise ... from None` keeps the context too."""
    while error and not isinstance(error, MachineFault):
        error = error.__cause__ or error.__context__
    return error is not None


def _shown(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
