"""The declared targets: their names, how they refer to each other, and the goals that they become.

A project's rules files run when one of its targets is first named, and a target is planned when it is first
needed. So a mistake stops only the requests that reach it.
"""

import sys
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from modelmake.core.base.errors import UsageError, suggest
from modelmake.core.graph.target import TargetNode
from modelmake.core.inputs.module_paths import Locator
from modelmake.rules.base.rule import Artifact, ProjectScope, Rule, Target
from modelmake.workspace.projects import WILDCARD, Projects, project_of
from modelmake.workspace.rules_files import run_rules

MAX_TARGETS = 100_000
_FRAMES_PER_TARGET = 12


class NoTargetError(UsageError):
    """A name or a glob that was asked for stands for nothing."""


class Targets:
    def __init__(self, projects: Projects) -> None:
        self.projects = projects
        self.declared: dict[str, Target] = {}
        """Those of the projects that have been loaded."""
        self.goals: dict[str, TargetNode] = {}
        """Those that have been planned."""
        self.rules_reads: dict[str, dict[str, str | None]] | None = None
        """Set it to a dict, to be told there what the rules files of each project read."""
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
        name = source.name if isinstance(source, Target) else _whole(source, user.scope.project)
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
            self._run_rules(ProjectScope(self.projects.root, project, self, self._locator))
            newest_first = zip(reversed(self.declared), range(len(self.declared) - before), strict=False)
            self._loaded[project] = [name for name, _ in newest_first][::-1]
        return self._loaded.get(project, [])

    def select(self, patterns: Sequence[str]) -> list[TargetNode]:
        """The goals that names or globs stand for. None at all stands for those of the default projects."""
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
        return [self.goals[name] for name in names]

    def _run_rules(self, scope: ProjectScope) -> None:
        if self.rules_reads is None:
            run_rules(scope)
            return
        from modelmake.workspace.rules_reads import RulesReads

        watcher = RulesReads(scope.root)
        self.rules_reads[scope.project] = watcher.reads
        try:
            with watcher.watching():
                run_rules(scope, watcher)
        finally:
            # Which of its entries count is told better by a pattern.
            watcher.reads.pop(f"listing:{scope.prefix}rules", None)

    def _names(self, pattern: str) -> list[str]:
        """A pattern is taken in the current project first, and then from the workspace's root."""
        readings = list(dict.fromkeys([_whole(pattern, self.projects.current), pattern.removeprefix("//")]))
        for whole in readings:
            names = [name for project in self.projects.reached_by(whole) for name in self.load(project)]
            if whole in self.declared:
                return [whole]
            if WILDCARD.search(whole) and (found := [name for name in names if fnmatchcase(name, whole)]):
                return found
        whole = readings[-1 if "/" in pattern else 0]
        hint = self._hint(whole) or " `compile list` shows them all."
        raise NoTargetError(f'there is no target "{whole}".{hint}')

    def _hint(self, name: str) -> str:
        return self.projects.hint(name) or suggest(name, self.declared)

    def _plan(self, target: Target) -> Artifact:
        name, rule = target.name, target.rule
        if name not in self.artifacts:
            self._planning[name] = {}
            artifact = self.artifacts[name] = target.plan()
            named = self._planning.pop(name)
            self.goals[name] = TargetNode(
                name,
                rule.title,
                rule.kind,
                artifact.files,
                artifact.is_model,
                artifact.checks,
                tuple(self.goals[source] for source in named),
                tuple(self.goals[source] for source, checked in named.items() if checked),
                tuple(rule.actions),
                rule.unmet,
                tuple(rule.warnings),
            )
        return self.artifacts[name]


def _whole(name: str, project: str) -> str:
    """A name as the workspace knows it, given the project that it was written in."""
    return name.removeprefix("//") if name.startswith("//") or project == "." else f"{project}/{name}"
