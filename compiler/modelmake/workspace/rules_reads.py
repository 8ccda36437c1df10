"""Sees what rules files read as they run, since a list of models in a YAML file declares targets too.

Builds have no need of this: they run the rules files anew.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from modelmake.core.importer import ImportWatcher
from modelmake.core.locations import is_installed
from modelmake.core.paths import workspace_path
from modelmake.core.reads import compound

_KINDS = {"open": "file", "sqlite3.connect": "file", "os.listdir": "listing", "os.scandir": "listing"}


class RulesReads(ImportWatcher):
    _current: ClassVar["RulesReads | None"] = None

    def __init__(self, root: Path) -> None:
        self.reads: dict[str, None] = {}
        self._root = root

    @contextmanager
    def watching(self) -> Iterator[None]:
        def stat(path: Any, **options: Any) -> os.stat_result:
            self._note("size", path)
            return plain_stat(path, **options)

        _add_hook()
        plain_stat, os.stat = os.stat, stat
        RulesReads._current = self
        try:
            yield
        finally:
            RulesReads._current, os.stat = None, plain_stat

    def looked_for(self, name: str, search: Sequence[str], found: str) -> None:
        self.reads[compound("import", name, search)] = None

    def _note(self, kind: str, path: object) -> None:
        if isinstance(path, str | bytes | os.PathLike):
            full = os.path.join(os.getcwd(), os.fsdecode(path))
            if "\0" not in full and not is_installed(full):
                self.reads[f"{kind}:{workspace_path(self._root, full)}"] = None

    @staticmethod
    def audit(event: str, args: tuple[Any, ...]) -> None:
        # The import system lists folders for itself. What it looks for in them is told to `looked_for`.
        if event in _KINDS and RulesReads._current:
            kind = _KINDS[event]
            if kind == "file" or not sys._getframe(1).f_code.co_filename.startswith("<frozen importlib"):
                RulesReads._current._note(kind, "." if args[0] is None else args[0])


@cache
def _add_hook() -> None:
    """Once, as a hook can never be removed."""
    sys.addaudithook(RulesReads.audit)
