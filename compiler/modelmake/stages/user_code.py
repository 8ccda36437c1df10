"""Loads the user's code, with the native file readers of ML libraries watched."""

from pathlib import Path
from typing import Any

from modelmake.core.importer import Importer
from modelmake.core.locations import is_user_file
from modelmake.core.worker.tracker import Tracker
from modelmake.stages import native_readers

__all__ = ["is_user_file", "load"]


def load(reference: str) -> Any:
    """The object that "file.py:name" or "package.module:name" refers to."""
    if (tracker := Tracker.current) is None:
        with (importer := Importer(Path.cwd(), ".")).installed():
            return importer.load(reference)
    if not tracker.runs_user_code:
        tracker.runs_user_code = True
        native_readers.watch(tracker)
    return tracker.importer.load(reference)
