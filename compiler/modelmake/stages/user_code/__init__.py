"""Loads the user's code, and has its reads tracked."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from modelmake.core.inputs.module_paths import is_user_file
from modelmake.core.inputs.reads.files import ExistsRead, ListingRead, PathRead
from modelmake.core.tracking import package_metadata
from modelmake.core.tracking.importer import Importer, Imports
from modelmake.core.tracking.tracker import Tracker
from modelmake.stages.user_code import native_readers

__all__ = ["Script", "folders_with", "is_user_file", "load", "start"]


def start() -> None:
    """Have reads be tracked as the user's from now on. Loading their code does that too."""
    if (tracker := Tracker.current) and not tracker.runs_user_code:
        tracker.start_user_code()
        package_metadata.watch(tracker)
        if not tracker.uses_kernel:
            native_readers.watch(tracker)


def load(reference: str) -> Any:
    """The object that "file.py:name" or "package.module:name" refers to."""
    with _importer() as importer:
        return importer.load(reference)


class Script:
    """A user's Python file, loaded so that it shares none of the user's modules with another script."""

    def __init__(self, path: str) -> None:
        self._path = os.path.abspath(path)
        self._imports: Imports | None = None
        self._module: ModuleType | None = None

    @contextmanager
    def running(self) -> Iterator[ModuleType]:
        """Yield the script's module. Call its functions only in the block, since they may import too."""
        with _importer() as importer:
            self._imports = self._imports or Imports()
            with importer.apart(self._imports):
                self._module = self._module or importer.import_file(self._path)
                yield self._module


def folders_with(folder: str, file: str) -> list[str]:
    """The names of the folders in `folder` that hold `file`. That is recorded outside the workspace too."""

    def record(kind: type[PathRead], path: str) -> str:
        if tracker := Tracker.current:
            tracker.read(kind, path)
        return path

    names = sorted(
        name for name in os.listdir(record(ListingRead, folder)) if not name.startswith((".", "__"))
    )
    return [name for name in names if os.path.isfile(record(ExistsRead, os.path.join(folder, name, file)))]


@contextmanager
def _importer() -> Iterator[Importer]:
    if (tracker := Tracker.current) is None:
        with (importer := Importer(Path.cwd(), ".")).installed():
            yield importer
        return
    start()
    yield tracker.importer
