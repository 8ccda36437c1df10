"""Reports what the user's code asks of importlib.metadata, about packages that it may never import."""

import os
import re
import sys
from types import ModuleType
from typing import Any

from modelmake.core.inputs.module_paths import is_user_file
from modelmake.core.inputs.packages import canonical, name_of
from modelmake.core.inputs.reads.code import PackageRead
from modelmake.core.inputs.reads.metadata import EntryPointsRead, MetadataRead, PackageListRead
from modelmake.core.tracking.callers import frames
from modelmake.core.tracking.tracker import Tracker

_MODULES = ("importlib.metadata", "importlib_metadata")
_METADATA_FILE = re.compile(r"/([^/]+\.(?:dist|egg)-info)/(.+)")


def watch(tracker: Tracker) -> None:
    """Wrap the search for packages, since one that is not found leads to no `open`."""
    for name in _MODULES:
        tracker.when_imported(name, _wrap_search)


def opened(tracker: Tracker, path: str) -> None:
    """Report an installed file that Python opens, if it is metadata that the user's code asked for."""
    if not tracker.runs_user_code or not (found := _METADATA_FILE.search(path)):
        return
    is_entry_points = found[2] == "entry_points.txt"
    # A group's plugins matter whichever library asks for them.
    if is_entry_points and (group := _group()):
        tracker.note(EntryPointsRead.of(group))
    elif is_entry_points and _is_for_user():
        tracker.note(EntryPointsRead.of())
    elif _user_asks():
        tracker.note(MetadataRead.of_parts(name_of(found[1]), os.path.normpath(found[2])))
    elif _is_for_user():
        # A library asks mostly for versions, so the package counts as if it had been imported.
        tracker.note(PackageRead.of(name_of(found[1])))


def _wrap_search(module: ModuleType) -> None:
    original = module.Distribution.discover.__func__

    def _watched(cls: type, /, **keywords: Any) -> Any:
        if (tracker := Tracker.listening()) and _user_asks():
            if name := keywords.get("name"):
                tracker.note(PackageRead.of(canonical(name)))
            elif sys._getframe(2).f_code.co_name != "entry_points":
                tracker.note(PackageListRead.of())
        return original(cls, **keywords)

    module.Distribution.discover = classmethod(_watched)


def _group() -> str | None:
    """The group that a call of `entry_points` further up the stack selects."""
    for frame in frames(sys._getframe(1)):
        if frame.f_code.co_name == "entry_points" and "params" in frame.f_code.co_varnames:
            return frame.f_locals["params"].get("group")  # type: ignore[no-any-return]
    return None


def _user_asks() -> bool:
    """Whether the nearest caller, past the standard library and its backports, is the user's code."""
    for frame in frames(sys._getframe(1)):
        top = frame.f_globals.get("__name__", "").partition(".")[0]
        if is_user_file(frame.f_code.co_filename):
            return True
        is_hook = frame.f_globals.get("__package__") == __package__
        if not (is_hook or top in sys.stdlib_module_names or top in _MODULES):
            break
    return False


def _is_for_user() -> bool:
    """Whether the user's code has called the code that asks, and not merely imported it."""
    for frame in frames(sys._getframe(1)):
        if is_user_file(frame.f_code.co_filename):
            return True
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            break
    return False
