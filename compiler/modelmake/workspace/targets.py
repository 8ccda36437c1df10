"""The declared targets: their names, how they refer to each other, and the graph nodes that they become.

A project's rules files run when one of its targets is first named, and a target is planned when it is first
needed. So a mistake stops only the requests that reach it.
"""

import sys
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from modelmake.core.base.errors import UsageError, suggest
from modelmake.core.graph.target import TargetNode
from modelmake.core.inputs.module_paths import Locator
from modelmake.rules.base.rule import Artifact, ProjectScope, Rule, Target
from modelmake.workspace.projects import WILDCARD, Projects, project_of
from modelmake.workspace.rules_files import run_rules

if TYPE_CHECKING:
    from modelmake.core.tracking.tracker import Tracker

MAX_TARGETS = 100_000
_FRAMES_PER_TARGET = 12


class NoTargetError(UsageError):
    """A name or a glob that was asked for stands for nothing."""


class Targets:
    """The targets of a workspace, loaded and planned on demand."""

    def __init__(self, projects: Projects) -> None:
        self.projects = projects
        self.declared: dict[str, Target] = {}
        """The targets of the projects that have been loaded."""
        self.nodes: dict[str, TargetNode] = {}
        """The targets that have been planned."""
        self.tracker_for: Callable[[str], Tracker | None] = lambda project: None
        """Gives the tracker for the reads of a project's rules files, if they are to be tracked."""
        self._locator = Locator(projects.root)
        self._loaded: dict[str, list[str]] = {}
        self._by_lower_case: dict[str, Target] = {}
        self.artifacts: dict[str, Artifact] = {}
        self._planning: dict[str, dict[str, bool]] = {}
        """The targets being planned, outermost first, each with its sources and whether they must pass."""

    def add(self, target: Target) -> None:
        if other := self._by_lower_case.get(target.name.lower()):
            clash = (
                "is already declared" if other.name == target.name else "differs only in case from a target"
            )
            raise target.rule.error(f'"{target.name}" {clash} at {other.rule.where}.\nRename one of them.')
        if project := self.projects.inside(target.name):
            raise target.rule.error(
                f"its folder would hold the outputs of the project {project}.\nRename the target."
            )
        if len(self.declared) == MAX_TARGETS:
            raise target.rule.error(f"a workspace can have at most {MAX_TARGETS:,} targets.")
        self.declared[target.name] = self._by_lower_case[target.name.lower()] = target

    def artifact(self, source: Target | str, user: Rule, *, checked: bool = True) -> Artifact:
        name = source.name if isinstance(source, Target) else _full_name(source, user.scope.project)
        if name not in self.declared:
            self.load(project_of(name))
        if name not in self.declared:
            raise user.error(f'there is no target "{name}".{self._hint(name)}')
        if name in self._planning:
            path = list(self._planning)
            cycle = " → ".join([*path[path.index(name) :], name])
            raise user.error(f"these targets form a cycle: {cycle}.\nNo target can be made from itself.")
        named = self._planning[user.name]
        named[name] = checked or named.get(name, False)
        # A source that has not been planned is planned from inside its user, and such a chain can be long.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + _FRAMES_PER_TARGET * len(self._planning)))
        return self._plan(self.declared[name])

    def load(self, project: str) -> list[str]:
        """The names of a project's targets."""
        if project not in self._loaded and project in self.projects.all:
            self.projects.check(project)
            before = len(self.declared)
            run_rules(
                ProjectScope(self.projects.root, project, self, self._locator), self.tracker_for(project)
            )
            newest_first = zip(reversed(self.declared), range(len(self.declared) - before), strict=False)
            self._loaded[project] = [name for name, _ in newest_first][::-1]
        return self._loaded.get(project, [])

    def select(self, patterns: Sequence[str]) -> list[TargetNode]:
        """The targets that names or globs match. With no pattern, all those of the default projects."""
        if not patterns:
            return self.plan(name for project in self.projects.default() for name in self.load(project))
        return self.plan(dict.fromkeys(name for pattern in patterns for name in self._names(pattern)))

    def select_all(self) -> list[TargetNode]:
        return self.plan(name for project in self.projects.all for name in self.load(project))

    def plan(self, names: Iterable[str]) -> list[TargetNode]:
        names = list(names)
        limit = sys.getrecursionlimit()
        try:
            for name in names:
                self._plan(self.declared[name])
        finally:
            sys.setrecursionlimit(limit)
            self._planning.clear()
        return [self.nodes[name] for name in names]

    def _names(self, pattern: str) -> list[str]:
        """The names that a pattern matches: in the current project, or else from the workspace's root."""
        spellings = list(
            dict.fromkeys([_full_name(pattern, self.projects.current), pattern.removeprefix("//")])
        )
        for full in spellings:
            names = [name for project in self.projects.matching(full) for name in self.load(project)]
            if full in self.declared:
                return [full]
            if WILDCARD.search(full) and (found := [name for name in names if fnmatchcase(name, full)]):
                return found
        full = spellings[-1 if "/" in pattern else 0]
        hint = self._hint(full) or " `compile list` shows them all."
        raise NoTargetError(f'there is no target "{full}".{hint}')

    def _hint(self, name: str) -> str:
        return self.projects.hint(name) or suggest(name, self.declared)

    def _plan(self, target: Target) -> Artifact:
        name, rule = target.name, target.rule
        if name not in self.artifacts:
            self._planning[name] = {}
            artifact = self.artifacts[name] = target.plan()
            named = self._planning.pop(name)
            self.nodes[name] = TargetNode(
                name,
                rule.title,
                rule.kind,
                files=artifact.files,
                is_model=artifact.is_model,
                checks=artifact.checks,
                sources=tuple(self.nodes[source] for source in named),
                checked_sources=tuple(self.nodes[source] for source, checked in named.items() if checked),
                actions=tuple(rule.actions),
                unmet=rule.unmet,
                warnings=tuple(rule.warnings),
            )
        return self.artifacts[name]


def _full_name(name: str, project: str) -> str:
    """A name as the workspace knows it, given the project that it was written in."""
    return name.removeprefix("//") if name.startswith("//") or project == "." else f"{project}/{name}"
