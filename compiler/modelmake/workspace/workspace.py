"""A loaded workspace, and the builds that can be made of it."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from modelmake.core.build import Build, Options
from modelmake.core.context import Context
from modelmake.core.errors import UsageError
from modelmake.core.events import Listener
from modelmake.core.goal import Goal
from modelmake.core.locations import base_path
from modelmake.rules.declaration import Scope
from modelmake.workspace.lockfile import LockFile
from modelmake.workspace.project import run_rules
from modelmake.workspace.settings import find_settings, no_project, store_folder
from modelmake.workspace.targets import Targets

if TYPE_CHECKING:
    from modelmake.core.pool import Pool


class Workspace:
    """The workspace that `start` lies in. Its rules files run when `targets` is first used."""

    def __init__(self, start: Path) -> None:
        base_path()  # A relative PYTHONPATH is settled now, before rules run in another folder.
        self.settings = settings = find_settings(start)
        self.root = settings.root
        self.lock_file = LockFile(self.root, settings.build_folder / ".modelmake")
        self.context = Context(
            self.root, settings.build_folder, store_folder(), self.lock_file, settings.ignore_packages
        )

    @cached_property
    def targets(self) -> Targets:
        if not (self.root / "rules").is_dir():
            raise no_project(self.root)
        targets = Targets()
        run_rules(Scope(self.root, ".", targets))
        targets.plan()
        return targets

    def goal(self, name: str) -> Goal:
        goals = self.targets.select([name])
        if len(goals) > 1:
            raise UsageError(f'"{name}" matches {len(goals)} targets.\nName one of them.')
        return goals[0]

    @contextmanager
    def build(
        self,
        goals: Sequence[Goal],
        options: Options,
        listener: Listener | None = None,
        pool: "Pool | None" = None,
    ) -> Iterator[Build]:
        options = replace(options, memory=self.settings.memory)
        with closing(Build(self.context, goals, options, listener, pool)) as build:
            yield build
