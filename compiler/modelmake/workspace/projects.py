"""The projects of a workspace: which there are, and which of them a name, a glob or a folder stands for.

A project is known by its folder, relative to the workspace. The workspace's own is ".".
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from modelmake.core.base.errors import UsageError, suggest
from modelmake.core.base.paths import workspace_path
from modelmake.core.inputs.module_paths import has_site_folder
from modelmake.workspace.settings import Settings, no_project

WILDCARD = re.compile(r"[*?\[]")
# Each would break a glob, a doit task's name, or a list of names one to a line.
_UNFIT = re.compile(r'[*?\[=:"\\\x00-\x1f]')
_MODEL_SUFFIXES = (".hdf5", ".pb", ".pt", ".pth", ".pt2", ".ckpt", ".safetensors", ".tflite", ".ort", ".pte")


def project_of(target: str) -> str:
    return target.rpartition("/")[0] or "."


class Projects:
    """A workspace's projects. `start` is the folder that the command was given, relative to the workspace."""

    def __init__(self, root: Path, folders: Sequence[str] = (), start: str = ".") -> None:
        self.root = root
        self.all = dict.fromkeys(folders)
        self.start = start
        self.current = next((folder for folder in upward(start) if folder in self.all), ".")
        self._below: dict[str, str] = {}
        self._spellings: defaultdict[str, set[str]] = defaultdict(set)
        for project in folders:
            for folder in upward(project):
                self._below[folder.lower()] = project
                self._spellings[folder.lower()].add(folder)

    def default(self) -> list[str]:
        """The projects that a command works on when it is given no target."""
        for folder in upward(self.start):
            if folder in self.all and folder != ".":
                return [folder]
            if folder == "." and self.start != "." and "." in self.all:
                return ["."]
            if held := [p for p in self.all if folder == "." or p.startswith(f"{folder}/")]:
                return held
            if (self.root / folder / "rules").is_dir():
                raise UsageError(
                    f"{folder} has a rules/ folder, but is not a project of the workspace {self.root}.\n"
                    f'Add "{folder}" to projects in [tool.modelmake] there, or run the command from there.'
                )
        return []

    def matching(self, pattern: str) -> list[str]:
        """The projects that could have a target whose full name matches. A `*` matches a `/` too."""
        folder, _, last = pattern.rpartition("/")
        if "*" not in pattern:
            return [project for project in self.all if fnmatchcase(project, folder or ".")]
        start = WILDCARD.split(pattern)[0]
        nearest = [project_of(start)] if folder in ("", project_of(start)) else []
        below = [project for project in self.all if project != "." and f"{project}/".startswith(start)]
        found = nearest + [project for project in below if "*" in last or fnmatchcase(project, folder)]
        return [project for project in dict.fromkeys(found) if project in self.all]

    def inside(self, target: str) -> str | None:
        """A project whose outputs would lie inside the folder of a target with this name."""
        return self._below.get(target.lower())

    def check(self, project: str) -> None:
        """Refuse a project whose folder cannot be the start of its targets' names."""
        if unfit := _UNFIT.search(project):
            raise UsageError(
                f"the project {project} has {unfit[0]!r} in its path, which a target's name cannot hold.\n"
                "Rename the folder."
            )
        for folder in upward(project):
            if others := self._spellings[folder.lower()] - {folder}:
                raise UsageError(
                    f"the folders {folder} and {min(others)} hold projects, and differ only in case.\n"
                    "Rename one of them."
                )

    def hint(self, target: str) -> str:
        """A hint for a name that is unknown because of its project, or ""."""
        project, members = project_of(target), [p for p in self.all if p != "."]
        if (folder := os.path.normpath(target)) in members:
            return f" It is a project, whose targets are '{folder}/*'."
        if project in self.all and _is_file(self.root / target):
            path = os.path.basename(target)
            return f' To mean a file or folder, write "./{path}": a string without a "/" is a target\'s name.'
        if project in self.all or WILDCARD.search(project):
            return ""
        if project == "." and members:
            return f' The targets of a project are named after its folder, as in "{members[0]}/{target}".'
        return f' There is no project "{project}".' + (
            suggest(project, members) or " Projects are listed in [tool.modelmake] of pyproject.toml."
        )


def _is_file(path: Path) -> bool:
    """Whether a name that is no target's seems to be meant as a file, or as the folder of a model."""
    is_model = any(os.path.exists(path / name) for name in ("config.json", "saved_model.pb"))
    return is_model or os.path.isfile(path) or path.suffix.lower() in _MODEL_SUFFIXES


def find_projects(settings: Settings, start: Path) -> Projects:
    root = settings.root
    members = {member for pattern in settings.projects for member in _members(settings, pattern)}
    folders = [*(["."] if (root / "rules").is_dir() else []), *sorted(members - {"."})]
    if not folders:
        raise no_project(root)
    return Projects(root, folders, workspace_path(root, start.resolve()))


def _members(settings: Settings, pattern: str) -> Iterator[str]:
    from glob import glob

    root = settings.root
    # An output or an installed package may happen to have a folder named rules.
    outputs = workspace_path(root, settings.build_folder) + "/"
    found = [
        os.path.dirname(rules[:-1]) or "."
        for rules in glob(f"{pattern}/rules/", root_dir=root, recursive=True)
    ]
    if not found and not WILDCARD.search(pattern):
        raise UsageError(
            f'[tool.modelmake] in {root / "pyproject.toml"}: projects has "{pattern}", '
            f"but there is no folder {pattern}/rules.\nMake it, or correct the setting."
        )
    return (f for f in found if not f"{f}/".startswith(outputs) and not has_site_folder(f"/{f}"))


def upward(folder: str) -> Iterator[str]:
    while folder != ".":
        yield folder
        folder = project_of(folder)
    yield "."
