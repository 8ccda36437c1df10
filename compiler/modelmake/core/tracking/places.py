"""Sorts absolute paths into those of the workspace, of the system, and of caches."""

import os
import re
import sys
from functools import cached_property
from pathlib import Path

from modelmake.core.base.paths import is_within

# /dev/shm holds ordinary files.
NOT_FILES = re.compile(r"/(proc|sys|dev(?!/shm/))/")
_SYSTEM = re.compile(
    r"/(s?bin|lib(32|64|x32|exec)?|etc|usr(?!/src/)|run(?!/media/)|var/(cache|run)|nix|snap)/"
)
_OF_A_PYTHON = re.compile(r"/(lib(64)?/python3(\.\d+t?|\d+t?\.zip)|pyvenv\.cfg)/")
_IN_A_PREFIX = ("bin", "etc", "include", "lib", "lib64", "libexec", "share")


class Places:
    """The folders that matter to one workspace. Paths must be normalized."""

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        self._home = os.path.expanduser("~")
        self._cache = os.environ.get("XDG_CACHE_HOME") or f"{self._home}/.cache"

    def is_outside(self, path: str) -> bool:
        return not is_within(path, self._root)

    def is_system(self, path: str) -> bool:
        """Whether a path belongs to the operating system, to any Python, or to this one's environment."""
        if self.is_outside(path) and _SYSTEM.match(f"{path}/"):
            return True
        below = path if self.is_outside(path) else path.removeprefix(self._root)
        return f"{path}/".startswith(self._environment) or bool(_OF_A_PYTHON.search(f"{below}/"))

    def is_other_site(self, path: str) -> bool:
        """Whether a path holds the packages of another Python environment than this or the system's."""
        if not path.endswith("/site-packages") or path.startswith(self._environment):
            return False
        return bool(_OF_A_PYTHON.search(path)) and not (self.is_outside(path) and _SYSTEM.match(path))

    def is_cache(self, path: str) -> bool:
        """Whether a path is in the user's cache folder."""
        return self.is_outside(path) and is_within(path, self._cache)

    def is_state(self, path: str) -> bool:
        """Whether a path is where programs keep their own files: the cache, or hidden in the home folder."""
        return self.is_cache(path) or (self.is_outside(path) and path.startswith(f"{self._home}/."))

    def is_given(self, path: str) -> bool:
        """Whether a path is a folder that is bound to exist, as the workspace and those above it are."""
        return any(is_within(folder, path) for folder in self._given)

    @cached_property
    def _prefixes(self) -> set[str]:
        return {
            form for prefix in (sys.prefix, sys.base_prefix) for form in (prefix, os.path.realpath(prefix))
        }

    @cached_property
    def _environment(self) -> tuple[str, ...]:
        # If the workspace is in a prefix, then bin/ and lib/ there may well be the user's.
        prefixes = (prefix for prefix in self._prefixes if not is_within(self._root, prefix))
        return tuple(f"{prefix}/{name}/" for prefix in prefixes for name in _IN_A_PREFIX)

    @cached_property
    def _given(self) -> set[str]:
        return {self._root, self._home, os.environ.get("TMPDIR", "/tmp"), "/tmp", "/var/tmp", *self._prefixes}
