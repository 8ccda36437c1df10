"""The declared targets: their names, how they refer to each other, and the graph nodes that they become.

A project's rules files run when one of its targets is first named, and a target is planned when it is first
needed. So a mistake stops only the requests that reach it.
"""

import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from modelmake.core.base.errors import UsageError, suggest
from modelmake.core.graph.gate import Gate
from modelmake.core.graph.target import TargetNode
from modelmake.core.inputs.module_paths import Locator
from modelmake.rules.base.rule import Artifact, ProjectScope, Rule, Target
from modelmake.workspace.projects import WILDCARD, Projects, project_of
from modelmake.workspace.rules_files import run_rules
from modelmake.workspace.selection import Selection, full_name, spellings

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
        self.loaded: dict[str, list[str]] = {}
        """The names of the targets of each project whose rules files have run."""
        self.broken: dict[str, tuple[UsageError, list[str]]] = {}
        """The error of each project whose rules files failed, and the names that it had declared by then."""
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
        name = source.name if isinstance(source, Target) else full_name(source, user.scope.project)
        if name not in self.declared:
            self.load(project_of(name))
        if name not in self.declared:
            raise user.error(f'there is no target "{name}".{self._hint(name)}')
        if name in self._planning:
            path = list(self._planning)
            cycle = " → ".join([*path[path.index(name) :], name])
            raise user.error(f"these targets form a cycle: {cycle}.\nNo target can be made from itself.")
        named = self._planning[user.name]
        # Nothing is made from a model that a gate rejects, not even from its PyTorch form.
        is_gated = bool(self.declared[name].rule.options.get("gates"))
        named[name] = checked or is_gated or named.get(name, False)
        # A source that has not been planned is planned from inside its user, and such a chain can be long.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + _FRAMES_PER_TARGET * len(self._planning)))
        return self._plan(self.declared[name])

    def load(self, project: str) -> list[str]:
        """The names of a project's targets. If its rules files fail, it has none, and raises each time."""
        if project in self.broken:
            raise self.broken[project][0]
        if project not in self.loaded and project in self.projects.all:
            before = len(self.declared)
            try:
                self.projects.check(project)
                run_rules(
                    ProjectScope(self.projects.root, project, self, self._locator), self.tracker_for(project)
                )
            except UsageError as error:
                self.broken[project] = (error, names := self._declared_after(before))
                for name in names:
                    del self.declared[name], self._by_lower_case[name.lower()]
                raise
            self.loaded[project] = self._declared_after(before)
        return self.loaded.get(project, [])

    def load_all(self, selection: Selection) -> None:
        """Load every project that is not excluded. One that fails is only noted in `broken`."""
        for project in self.included(self.projects.all, selection):
            with suppress(UsageError):
                self.load(project)

    def select(self, selection: Selection | Sequence[str]) -> list[TargetNode]:
        """The targets of a selection, or of names and globs. By default, all of the default projects'."""
        return self.plan(
            self.names(selection if isinstance(selection, Selection) else Selection(tuple(selection)))
        )

    def names(self, selection: Selection, also: Collection[str] = ()) -> list[str]:
        """The names of a selection's targets. Its patterns may match the names in `also` too."""
        if selection.patterns:
            matches = (self._matches(pattern, selection, also) for pattern in selection.patterns)
            names = list(dict.fromkeys(name for found in matches for name in found))
        else:
            projects = self.included(self.projects.default(), selection)
            names = [name for project in projects for name in self.load(project)]
        if selection.tags:
            self.check_tags(selection)
            names = [n for n in names if n in self.declared and selection.accepts(self.declared[n].rule.tags)]
            if not names:
                tags = " or ".join(f'"{tag}"' for tag in selection.tags)
                among = "those named" if selection.patterns else f"those of {self.projects.start}"
                raise NoTargetError(
                    f"no target among {among} has the tag {tags}.\n"
                    "`compile list` in the workspace's root shows each target's tags."
                )
        if selection.excluded:
            names = [name for name in names if not selection.excludes(name, self.projects.current)]
        return names

    def included(self, projects: Iterable[str], selection: Selection) -> list[str]:
        """Those of the projects that a selection does not exclude whole."""
        return [p for p in projects if not selection.excludes_project(p, self.projects.current)]

    def tags(self) -> set[str]:
        """The tags in the projects that have been loaded."""
        return {tag for target in self.declared.values() for tag in target.rule.tags}

    def check_tags(self, selection: Selection) -> None:
        """Refuse a tag that no target in the workspace has, since a misspelled one would select nothing."""
        if not self.tags().issuperset(selection.tags):
            self.load_all(Selection())
        for tag in selection.tags:
            if tag not in (known := self.tags()) and not self.broken:
                listed = f" The tags are: {', '.join(sorted(known))}." if known else ""
                hint = suggest(tag, known) or listed or f' Give a rule tags=["{tag}"].'
                raise NoTargetError(f'no target has the tag "{tag}".{hint}')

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

    def _declared_after(self, count: int) -> list[str]:
        newest_first = zip(reversed(self.declared), range(len(self.declared) - count), strict=False)
        return [name for name, _ in newest_first][::-1]

    def _matches(self, pattern: str, selection: Selection, also: Collection[str]) -> list[str]:
        """The names that a pattern matches: in the current project, or else from the workspace's root."""
        meanings = spellings(pattern, self.projects.current)
        for full in meanings:
            included = self.included(projects := self.projects.matching(full), selection)
            names = [name for project in included for name in self.load(project)]
            if full in self.declared or full in also:
                return [full]
            found = (
                [name for name in (*names, *also) if fnmatchcase(name, full)] if WILDCARD.search(full) else []
            )
            if found or included != projects:
                return found
        full = meanings[-1 if "/" in pattern else 0]
        hint = self._hint(full, also) or " `compile list` shows them all."
        raise NoTargetError(f'there is no target "{full}".{hint}')

    def _hint(self, name: str, also: Collection[str] = ()) -> str:
        return self.projects.hint(name) or suggest(name, [*self.declared, *also])

    def _plan(self, target: Target) -> Artifact:
        name, rule = target.name, target.rule
        if name not in self.artifacts:
            self._planning[name] = {}
            artifact = self.artifacts[name] = target.plan()
            gates: tuple[Gate, ...] = ()
            if rule.options.get("gates") is not None:
                from modelmake.rules.actions.gates import declare_gates

                gates = declare_gates(rule, artifact)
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
                gates=gates,
            )
        return self.artifacts[name]
