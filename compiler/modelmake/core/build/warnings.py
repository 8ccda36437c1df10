"""The warnings of a target: its own, and those of the results that it is made from.

They go into its manifest, so they depend only on the rules and on records, never on what a build ran.
"""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from modelmake.core.base.toposort import toposort
from modelmake.core.graph.action import Action
from modelmake.core.graph.target import TargetNode
from modelmake.core.inputs.resolution import Resolution

_Found: TypeAlias = dict[tuple[str, str], None]
"""An ordered set of warnings, each with the name of the target that gave it."""


class Warnings:
    """Collects warnings from resolved actions. Each action is visited once, however long a chain is."""

    def __init__(self, resolved: Mapping[Action, Resolution]) -> None:
        self._resolved = resolved
        self._declared: dict[TargetNode, _Found] = {}
        self._recorded: dict[Action, _Found] = {}

    def of(self, node: TargetNode, actions: Iterable[Action]) -> tuple[str, ...]:
        """The warnings of a rule, of `actions` and of all upstream. Another target's start with its name."""
        found = dict(self._of_rules(node))
        for action in actions:
            if action in self._resolved:
                found |= self._of_records(action)
        own = [text for target, text in found if target == node.name]
        return (*own, *(f"{target}: {text}" for target, text in found if text not in own))

    def _of_rules(self, node: TargetNode) -> _Found:
        for each in toposort([node], lambda node: node.sources, self._declared):
            found = {warning: None for source in each.sources for warning in self._declared[source]}
            self._declared[each] = found | {(each.name, text): None for text in each.warnings}
        return self._declared[node]

    def _of_records(self, action: Action) -> _Found:
        for each in toposort([action], lambda action: action.upstream, self._recorded):
            found = {warning: None for source in each.upstream for warning in self._recorded[source]}
            texts = self._resolved[each].record.warnings
            self._recorded[each] = found | {(each.target, text): None for text in texts}
        return self._recorded[action]
