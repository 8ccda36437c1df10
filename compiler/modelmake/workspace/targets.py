"""The declared targets: their names, how they refer to each other, and the goals that they become."""

import sys
from collections.abc import Sequence
from fnmatch import fnmatchcase

from modelmake.core.errors import UsageError, suggest
from modelmake.core.goal import Goal
from modelmake.rules.declaration import Rule
from modelmake.rules.target import Artifact, Target

MAX_TARGETS = 100_000
_FRAMES_PER_TARGET = 12


class Targets:
    def __init__(self) -> None:
        self.declared: dict[str, Target] = {}
        self.goals: dict[str, Goal] = {}
        self._by_lower_case: dict[str, Target] = {}
        self._artifacts: dict[str, Artifact] = {}
        self._planning: dict[str, dict[str, bool]] = {}
        """The targets being planned, outermost first, each with its sources and whether they must pass."""

    def add(self, target: Target) -> None:
        if other := self._by_lower_case.get(target.name.lower()):
            clash = (
                "is already declared" if other.name == target.name else "differs only in case from a target"
            )
            raise target.rule.error(f'"{target.name}" {clash} at {other.rule.where}.\nRename one of them.')
        if len(self.declared) == MAX_TARGETS:
            raise target.rule.error(f"a workspace can have at most {MAX_TARGETS:,} targets.")
        self.declared[target.name] = self._by_lower_case[target.name.lower()] = target

    def artifact(self, source: Target | str, user: Rule, *, checked: bool = True) -> Artifact:
        name = source.name if isinstance(source, Target) else source.removeprefix("//")
        if name not in self.declared:
            raise user.error(f'there is no target "{name}".{suggest(name, self.declared)}')
        if name in self._planning:
            path = list(self._planning)
            cycle = " → ".join([*path[path.index(name) :], name])
            raise user.error(f"these targets form a cycle: {cycle}.\nNo target can be made from itself.")
        named = self._planning[user.name]
        named[name] = checked or named.get(name, False)
        return self._plan(self.declared[name])

    def plan(self) -> None:
        # A source that is declared later is planned from inside its user, and such a chain can be long.
        limit = sys.getrecursionlimit()
        sys.setrecursionlimit(limit + _FRAMES_PER_TARGET * len(self.declared))
        try:
            for target in self.declared.values():
                self._plan(target)
        finally:
            sys.setrecursionlimit(limit)
        self.goals = {name: self.goals[name] for name in self.declared}

    def select(self, patterns: Sequence[str]) -> list[Goal]:
        """The goals that names or globs stand for. None at all stands for every one."""
        selected = {}
        for pattern in [pattern.removeprefix("//") for pattern in patterns] or ["*"]:
            names = [pattern] if pattern in self.goals else [n for n in self.goals if fnmatchcase(n, pattern)]
            if patterns and not names:
                hint = suggest(pattern, self.goals) or " `compile list` shows them all."
                raise UsageError(f'there is no target "{pattern}".{hint}')
            selected.update({name: self.goals[name] for name in names})
        return list(selected.values())

    def _plan(self, target: Target) -> Artifact:
        name, rule = target.name, target.rule
        if name not in self._artifacts:
            self._planning[name] = {}
            artifact = self._artifacts[name] = target.plan()
            named = self._planning.pop(name)
            self.goals[name] = Goal(
                name,
                rule.title,
                rule.kind,
                artifact.files,
                artifact.is_model,
                artifact.checks,
                tuple(self.goals[source] for source in named),
                tuple(self.goals[source] for source, checked in named.items() if checked),
                rule.unmet,
            )
        return self._artifacts[name]
