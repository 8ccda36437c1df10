"""Reports which installed packages a run uses, by the top-level names of their modules and files."""

import os
import re
import sys
from collections.abc import Callable, Iterable

from modelmake.core.inputs.module_paths import OWN_FOLDER
from modelmake.core.inputs.reads.code import ModelmakeRead

# Libraries import these to reach the network, so they say how bytes travel and not what they are.
_HTTP_CLIENTS = frozenset(
    {"aiohappyeyeballs", "aiohttp", "aiosignal", "frozenlist", "multidict", "propcache", "yarl"}
    | {"anyio", "h11", "h2", "hpack", "httpcore", "httpcore2", "httpx", "httpx2", "hyperframe", "sniffio"}
    | {"certifi", "idna", "requests", "socks", "socksio", "truststore", "urllib3"}
    | {"hf_transfer", "hf_xet", "outcome", "trio"}
)
_TOP = re.compile(r".*/(?:site|dist)-packages/(?:__pycache__/)?([^/.]+)([^/]*)")
_CODE = re.compile(r"\.(py|pyc|so[.\d]*)$")
_NOT_USED_BY_CODE = (".dist-info", ".egg-info", ".pth")


class InstalledReads:
    """Sends each top-level name once. The main process works out which packages own them."""

    def __init__(self, send: Callable[..., None]) -> None:
        self._send = send
        self.names: set[str] = set()
        """Those that have been sent."""
        self._own_files: set[str] = set()

    def imported(self, names: Iterable[str], *, by_user: bool = False) -> None:
        if new := {name for name in names if by_user or name not in _HTTP_CLIENTS} - self.names:
            self.names |= new
            self._send("imported", sorted(new))

    def opened(self, path: str) -> None:
        """Report that the worker opens an installed file. Its code is reported as it is imported."""
        if not _CODE.search(path):
            self._used(path, by_user=False)

    def used(self, path: str) -> None:
        """Report an installed path that a subprocess opens, or that the user's code lists or loads."""
        self._used(path, by_user=True)

    def is_new(self, path: str) -> bool:
        """Whether there may be something to report for an installed file."""
        top = _top(path)
        return path.startswith(f"{OWN_FOLDER}/") or (top is not None and top not in self.names)

    def _used(self, path: str, *, by_user: bool) -> None:
        if path.startswith(f"{OWN_FOLDER}/"):
            if path not in self._own_files and os.path.isfile(path):
                self._own_files.add(path)
                self._send("read", ModelmakeRead.at(path), None, None, None)
        # What the worker had loaded, and has not reported, is what each Python here loads as it starts.
        elif (top := _top(path)) and (top not in sys.modules or top in _HTTP_CLIENTS):
            self.imported([top], by_user=by_user)


def _top(path: str) -> str | None:
    found = _TOP.match(path)
    return found[1] if found and not found[2].endswith(_NOT_USED_BY_CODE) else None
