"""The installed packages: their versions, and which of them owns a module.

importlib.metadata takes longer to import than a whole no-op build may spend here, and far longer to
map modules to packages.
"""

import json
import os
import re
from contextlib import suppress
from functools import cached_property, lru_cache

from modelmake.core.base.hashing import MISSING, hash_json
from modelmake.core.base.stamps import settled_stamp, stamp
from modelmake.core.inputs.module_paths import base_path

# PyTorch's builds of one release for each kind of device give the same graphs. Other local versions differ.
_FOR_A_DEVICE = re.compile(r"\+(cpu(\.cxx11\.abi)?|cu(da)?\d[\d.]*|rocm\d[\d.]*)$")


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def name_of(metadata_folder: str) -> str:
    return canonical(metadata_folder.rpartition(".")[0].partition("-")[0])


def installed() -> "Packages":
    """The packages that are installed now. They are listed again only if a folder of `sys.path` changed."""
    return _listed(tuple(map(settled_stamp, base_path())))


@lru_cache(maxsize=1)
def _listed(_stamps: tuple[str, ...]) -> "Packages":
    return Packages()


class Packages:
    """The packages that were installed at one moment."""

    def __init__(self) -> None:
        self.folders: dict[str, str] = {}
        """The metadata folder of each package."""
        for site in base_path():
            with suppress(OSError):
                for entry in sorted(os.listdir(site)):
                    if entry.endswith((".dist-info", ".egg-info")):
                        self.folders.setdefault(name_of(entry), os.path.join(site, entry))

    @cached_property
    def stamp(self) -> str:
        return hash_json([(folder, stamp(folder)) for folder in self.folders.values()])

    def version(self, name: str) -> str:
        """A package's version. For one from git, a path or a URL, a hash of its files is added."""
        folder = self.folders.get(name)
        if folder is None:
            return MISSING
        metadata = _head(folder, "METADATA") or _head(folder, "PKG-INFO")
        found = re.search(r"^Version: *(\S+)", metadata, re.M)
        version = _FOR_A_DEVICE.sub("", found[1]) if found else "unknown"
        with suppress(ValueError):
            origin = json.loads(_head(folder, "direct_url.json"))
            if not origin.get("dir_info", {}).get("editable"):
                return f"{version} ({hash_json(sorted(_recorded_files(folder)))[:16]})"
        return version

    @cached_property
    def owners(self) -> dict[str, list[str]]:
        """The packages that install files under each top-level module name."""
        owners: dict[str, list[str]] = {}
        for name, folder in self.folders.items():
            tops = _head(folder, "top_level.txt", -1).split() or _recorded_tops(folder)
            for top in {re.split(r"[/.,]", line, maxsplit=1)[0] for line in tops}:
                owners.setdefault(top, []).append(name)
        return owners


def _recorded_files(folder: str) -> list[str]:
    """The lines of RECORD, each a path and its hash, less those that differ between two installs."""
    lines = _head(folder, "RECORD", -1).splitlines()
    return [line for line in lines if not re.search(r"^\.\./|\.dist-info/|__pycache__/", line)]


def _recorded_tops(folder: str) -> set[str]:
    """The first word of each path in RECORD that may be a module's."""
    tops = {line.partition("/")[0] for line in _head(folder, "RECORD", -1).splitlines()}
    return {top for top in tops - {"..", "__pycache__"} if not top.endswith(".dist-info")}


def _head(folder: str, name: str, size: int = 4096) -> str:
    try:
        with open(os.path.join(folder, name), "rb") as file:
            return file.read(size).decode(errors="replace")
    except OSError:
        return ""
