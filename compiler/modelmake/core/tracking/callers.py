"""Tells from the call stack who is reading, and so whether the read can affect the result."""

import os
import sys
import threading
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import NamedTuple

from modelmake.core.inputs.module_paths import OWN_FOLDER, STANDARD_LIBRARY, is_site_path, is_user_file
from modelmake.core.tracking.tracker import Tracker

_CORE = os.path.join(OWN_FOLDER, "core", "")
_HOOKS = (__file__, os.path.join(os.path.dirname(__file__), "hooks.py"))
# These read files to find or to show code. What they read is recorded as modules and packages.
_IMPORT_SYSTEM = frozenset(
    {"importlib._bootstrap", "importlib._bootstrap_external", "importlib.metadata", "zipimport", "site"}
    | {"inspect", "linecache", "traceback", "tempfile"}
)
_ASKS_TEXT = frozenset({"getline", "getlines", "getsource", "getsourcelines"})
# These read the environment only because their caller asked for just that.
_ENVIRONMENT_ACCESS = {"os", "posixpath", "pathlib", "pathlib._local", "collections.abc", "string", "runpy"}
# These pass the environment on, or put it back, and make nothing of it.
_PASSES_ENVIRONMENT = frozenset({"subprocess", "unittest.mock"})
# The libraries' functions that have gone through all variables on their own account.
_scanners: set[CodeType] = set()


class Caller(NamedTuple):
    """The code that is reading, and the standard library's modules and functions that it went through."""

    modules: set[str]
    functions: list[str]
    frame: FrameType | None

    @property
    def filename(self) -> str:
        return self.frame.f_code.co_filename if self.frame else ""

    def is_user(self) -> bool:
        """Whether the user's code asks for this itself, and not by way of an import."""
        return is_user_file(self.filename) and not self.modules & _IMPORT_SYSTEM

    def counts(self, tracker: Tracker, path: str, *, is_content: bool) -> bool:
        """Whether its read of `path` can affect the result. `is_content` is for a read of a file's bytes."""
        if tracker.counts_every_caller:
            return is_content or "importlib._bootstrap_external" not in self.modules
        is_data = is_content and "pkgutil" in self.modules and self.functions[0] == "get_data"
        if is_data or is_user_file(self.filename):
            asked_for_text = is_content and _ASKS_TEXT.intersection(self.functions[-1:])
            return bool(is_data or asked_for_text) or self.is_user()
        # The exporter reopens the model's source, and looks around it, for its messages.
        if self.modules & _IMPORT_SYSTEM or path in tracker.sources or self.filename.startswith(_CORE):
            return False
        origin = self._origin()
        if (path + "/").startswith(f"{tracker.root}/"):
            return is_content or origin != "import"
        # Libraries look all over the system on their own account, and that would tie a key to one machine.
        if not tracker.runs_user_code or origin == "import":
            return False
        return origin == "user" or (is_content and os.path.isfile(path))

    def _origin(self) -> str:
        """On whose behalf a library is working: the "user", its own "import", or a "stage"."""
        for frame in frames(self.frame):
            if is_user_file(frame.f_code.co_filename):
                return "user"
            if frame.f_code.co_filename.startswith("<frozen importlib"):
                return "import"
        return "stage" if threading.current_thread() is threading.main_thread() else "user"


def find_caller() -> Caller:
    modules: set[str] = set()
    functions: list[str] = []
    for frame in frames(sys._getframe(1)):
        filename = frame.f_code.co_filename
        # `_watched` is the wrapper that stages/user_code/native_readers.py puts around a library's reader.
        if filename in _HOOKS or frame.f_code.co_name == "_watched":
            continue
        if not filename.startswith(("<frozen ", STANDARD_LIBRARY)) or is_site_path(filename):
            return Caller(modules, functions, frame)
        modules.add(frame.f_globals.get("__name__", ""))
        functions.append(frame.f_code.co_name)
    return Caller(modules, functions, None)


def user_reads_environment(start: FrameType, name: str | None) -> bool:
    """Whether an access to the variable `name`, or with None to all variables, is made for the user's code.

    A library reads for the user's code what that has handed it: `os.environ` itself, or a variable's name. It
    reads on its own account if its code spells out that name, or for a scan, "environ". The values that it
    then takes are a part of that scan.
    """
    for frame in frames(start):
        code, module = frame.f_code, frame.f_globals.get("__name__")
        # Text that `exec` or `runpy` runs has no file to tell whose it is, so its caller decides.
        if not code.co_filename.startswith(("/", "<frozen ")) or module in _ENVIRONMENT_ACCESS:
            continue
        if is_user_file(code.co_filename):
            return True
        if module in _PASSES_ENVIRONMENT or code.co_filename.startswith(
            ("<frozen importlib", OWN_FOLDER + "/")
        ):
            return False
        if name is None and "environ" in code.co_names:
            _scanners.add(code)
        if code in _scanners or (name is not None and _spells(code.co_consts, name)):
            return False
    # A thread that runs only the standard library was handed the name, as by `submit(os.getenv, name)`.
    return not any(is_site_path(frame.f_code.co_filename) for frame in frames(start))


def _spells(constants: Iterable[object], name: str) -> bool:
    return any(
        _spells(each, name) if isinstance(each, tuple | frozenset) else isinstance(each, str) and each == name
        for each in constants
    )


def frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back
