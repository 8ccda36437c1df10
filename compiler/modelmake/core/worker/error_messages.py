"""Turns an exception into a message for the user, with the frames of their own code."""

import errno
import signal
import traceback
from collections.abc import Iterator
from pathlib import Path

from modelmake.core.base.errors import ModelmakeError
from modelmake.core.base.long_lists import with_short_lists
from modelmake.core.base.paths import workspace_path
from modelmake.core.inputs.module_paths import is_user_file

_MOST_FRAMES = 12
_MOST_LINES = 30

_FULL = "Free some space, or point MODELMAKE_CACHE_DIR or the build_dir setting at a larger disk."
_READ_ONLY = "Make it writable. If it is in the store, you can also point MODELMAKE_CACHE_DIR elsewhere."
_REMEDIES = {errno.ENOSPC: _FULL, errno.EDQUOT: _FULL, errno.EFBIG: _FULL, errno.EROFS: _READ_ONLY}


def describe(error: BaseException, root: Path) -> str:
    """An error's message, followed by the frames of the user's code that led to it."""
    chain = list(_chain(error))
    frames = next((frames for link in reversed(chain) if (frames := user_frames(link, root))), [])
    return "\n".join([with_short_lists(_headline(error, root)), *frames])


def user_frames(error: BaseException, root: Path) -> list[str]:
    """The lines of a traceback that are in the user's code, innermost last."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_user_file(frame.filename)]
    return [
        f"{workspace_path(root, frame.filename)}:{frame.lineno} in {frame.name}: {frame.line}"
        for frame in frames[-_MOST_FRAMES:]
    ]


def killed_by(number: int) -> str:
    name = signal.Signals(number).name if number in set(signal.Signals) else f"signal {number}"
    if number == signal.SIGKILL:
        return f"killed by {name}.\nThat usually means that memory ran out: free some, or use a smaller -j."
    return f"killed by {name} ({signal.strsignal(number)})."


def _headline(error: BaseException, root: Path) -> str:
    if isinstance(error, ModelmakeError):
        return str(error)
    if isinstance(error, SystemExit):
        return f"the code called sys.exit({error.code!r}). Return, or raise an exception, instead."
    if isinstance(error, SyntaxError) and error.filename:
        place = f"{workspace_path(root, error.filename)}:{error.lineno}"
        return f"{place}: {type(error).__name__}: {error.msg}\n{(error.text or '').strip()}".rstrip()
    lines = f"{type(error).__name__}: {error}".removesuffix(": ").splitlines()
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = ["(the rest is in the log)"]
    if isinstance(error, OSError) and error.errno in _REMEDIES:
        lines.append(_REMEDIES[error.errno])
    return "\n".join(lines)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__
