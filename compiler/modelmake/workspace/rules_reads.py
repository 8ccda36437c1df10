"""Sees what rules files read as they run, since a list of models in a YAML file declares targets too.

A build has no need of this, since it runs the rules files anew. `affected` and `watch` do.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, ClassVar

from modelmake.core.base.paths import workspace_path
from modelmake.core.base.stamps import stamp_of
from modelmake.core.inputs.module_paths import is_installed
from modelmake.core.inputs.reads import compound
from modelmake.core.tracking.importer import ImportWatcher

_KINDS = {"open": "file", "sqlite3.connect": "file", "os.listdir": "listing", "os.scandir": "listing"}
_UNAUDITED = {name: getattr(os, name) for name in ("stat", "lstat", "access")}


class RulesReads(ImportWatcher):
    _current: ClassVar["RulesReads | None"] = None

    def __init__(self, root: Path) -> None:
        self.reads: dict[str, str | None] = {}
        """A file that was only read has the stamp that it had then."""
        self._root = root

    @contextmanager
    def watching(self) -> Iterator[None]:
        def ask(name: str, path: Any, *arguments: Any, **options: Any) -> Any:
            self._note("size", path)
            return _UNAUDITED[name](path, *arguments, **options)

        _add_hook()
        vars(os).update({name: partial(ask, name) for name in _UNAUDITED})
        RulesReads._current = self
        try:
            yield
        finally:
            RulesReads._current = None
            vars(os).update(_UNAUDITED)

    def looked_for(self, name: str, search: Sequence[str], found: str) -> None:
        self.reads[compound("import", name, search)] = None

    def _note(self, kind: str, path: object, flags: int | None = None) -> None:
        """`flags` are those that it is opened with."""
        if isinstance(path, str | bytes | os.PathLike):
            full = os.path.join(os.getcwd(), os.fsdecode(path))
            if "\0" not in full and not is_installed(full):
                read = f"{kind}:{workspace_path(self._root, full)}"
                if flags is None or flags & os.O_ACCMODE != os.O_RDONLY:
                    self.reads[read] = None
                elif read not in self.reads:
                    self.reads[read] = ""
                    with suppress(OSError):
                        self.reads[read] = stamp_of(_UNAUDITED["stat"](full))

    @staticmethod
    def audit(event: str, args: tuple[Any, ...]) -> None:
        # The import system lists folders for itself. What it looks for in them is told to `looked_for`.
        if event in _KINDS and RulesReads._current:
            kind = _KINDS[event]
            if kind == "file" or not sys._getframe(1).f_code.co_filename.startswith("<frozen importlib"):
                flags = args[2] if event == "open" else None
                RulesReads._current._note(kind, "." if args[0] is None else args[0], flags)


@cache
def _add_hook() -> None:
    """Once, as a hook can never be removed."""
    sys.addaudithook(RulesReads.audit)
