"""Recognizes the imports of a Python subprocess in its system calls.

Taken as plain reads, they would make a comment count, and any new file beside a script. importlib's calls
come in fixed sequences. Where they do not, they stay plain reads, so the worst outcome is a needless run.
"""

import os
import re
from collections import Counter, defaultdict, deque
from contextlib import suppress
from itertools import takewhile

from modelmake.core.base.paths import workspace_path
from modelmake.core.inputs.module_paths import base_path
from modelmake.core.inputs.reads.files import ListingRead, ModuleListingRead
from modelmake.core.tracking.path_reads import PathReads

_STANDARD_ZIP = re.compile(r"/python3\d+t?\.zip$")


class ChildImports:
    """Follows the last calls of each thread. `called` comes after the other methods for the same call."""

    def __init__(self, paths: PathReads) -> None:
        self._paths = paths
        self._recent: defaultdict[int, deque[tuple[str, str]]] = defaultdict(lambda: deque(maxlen=32))
        self._searched: set[tuple[int, str]] = set()
        self._module_listings: dict[str, str] = {}
        self._other_listings: Counter[str] = Counter()
        self._code_folders = set(base_path())

    def called(self, thread: int, operation: str, path: str) -> None:
        self._recent[thread].appendleft((operation, path))
        # Only importlib asks for this, of a folder that it has found in one that it searches.
        if "/__init__.cpython-" in path and path.endswith(".so"):
            self._code_folders.add(os.path.dirname(os.path.dirname(path)))

    def wants_bytecode(self, thread: int, path: str) -> bool:
        """Whether an `open` is for the `.pyc` of the source file that the thread has just examined."""
        return path.endswith(".pyc") and _is_compiled(path, self._last(thread, "stat"))

    def wants_bytecode_folder(self, thread: int, path: str) -> bool:
        """Whether a `mkdir` is for the `.pyc` of a module that the thread has just compiled."""
        parent, missing, source = (self._last(thread, "stat", back) for back in range(3))
        return path == missing == f"{parent}/__pycache__" and os.path.dirname(source) == parent

    def is_import(self, thread: int, path: str) -> bool:
        """Whether an `open` is for a module's source, after its `.pyc` was refused."""
        if path.endswith(".py"):
            self._code_folders.add(os.path.dirname(path))
        return self._last(thread, "stat", 1) == path and _is_compiled(self._last(thread, "open"), path)

    def opening_folder(self, thread: int, path: str) -> None:
        # Each of the two path hooks examines a new entry of sys.path, and then so does its finder.
        is_search = all(self._last(thread, "stat", back) == path for back in range(3))
        if is_search and (thread, path) not in self._searched and self._is_python(thread):
            self._module_listings.setdefault(path, ModuleListingRead.of().observe_at(path))
        else:
            self._other_listings[os.path.realpath(path)] += 1
        self._searched.add((thread, path))

    def opening_standard_zip(self, thread: int, path: str) -> None:
        """Discount the listings that came just before an `open` of the standard library's zip file.

        importlib.metadata lists each entry of sys.path in turn, and nothing else lists this one.
        """
        if _STANDARD_ZIP.search(path):
            back = 1
            while folder := self._last(thread, "open", back):
                if self._last(thread, "stat", back + 1) != folder:
                    break
                self._other_listings[os.path.realpath(folder)] -= 1
                back += 2

    def finish(self) -> None:
        """Have the folders that were listed only for imports count by their modules alone."""
        code_folders = self._code_folders.union(map(os.path.dirname, self._paths.modules))
        for folder in code_folders.intersection(self._module_listings):
            real = os.path.realpath(folder)
            if not self._other_listings[real] and self._paths.withdraw(ListingRead, real):
                read = ModuleListingRead.of(workspace_path(self._paths.root, folder))
                self._paths.note(read, folder, self._module_listings[folder])

    def _last(self, thread: int, operation: str, back: int = 0) -> str:
        """The path of a recent call, if it had that operation, or else ""."""
        recent = self._recent[thread]
        return recent[back][1] if back < len(recent) and recent[back][0] == operation else ""

    def _is_python(self, thread: int) -> bool:
        with suppress(OSError), open(f"/proc/{thread}/cmdline", errors="replace") as file:
            options = takewhile(lambda word: word.startswith("-"), file.read().split("\0")[1:])
            # With no script, the current folder is searched.
            if {"-c", "-m", "-"}.intersection(options):
                self._code_folders.add(os.readlink(f"/proc/{thread}/cwd"))
            return os.path.basename(os.readlink(f"/proc/{thread}/exe")).startswith("python")
        return False


def _is_compiled(bytecode: str, source: str) -> bool:
    stem = os.path.basename(source).removesuffix("py")
    return (
        source.endswith(".py") and bytecode.endswith(".pyc") and os.path.basename(bytecode).startswith(stem)
    )
