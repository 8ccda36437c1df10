"""A target as the engine sees it: files to publish, and the checks that must pass first."""

from collections.abc import Mapping

from modelmake.core.base.frozen import frozen
from modelmake.core.graph.action import Action, Output
from modelmake.core.graph.gate import Gate
from modelmake.core.settings.options import Level


@frozen
class TargetNode:
    """A target in the build graph, after its rule has declared its actions."""

    name: str
    title: str
    """How errors name it: 'merge "pipeline" (rules/vision.py:14)'."""
    rule: str
    files: Output
    """The files of its folder. The bundle's data goes into the manifest."""
    is_model: bool
    """Whether the first file is a model. Any other target is just a folder, with nothing to verify."""
    checks: Mapping[Level, Output]
    """The report of each level, whose data goes into the manifest.

    A check that finds a fault fails. A report has `level`, and `status`: "passed", or words for what
    was left unchecked, such as "inconclusive", with a `reason`.
    Its `summary` is a few characters for the closing table.
    """
    sources: tuple["TargetNode", ...]
    """The targets that it is made from."""
    checked_sources: tuple["TargetNode", ...]
    """The sources that must pass their checks first. With the others it only shares inputs."""
    actions: tuple[Action, ...]
    """All the actions that its rule declared, whether or not a build needs them."""
    unmet: str | None = None
    """Why it cannot be built with what is installed. That stops only a build that needs it."""
    warnings: tuple[str, ...] = ()
    """The warnings of its rule. Those of its actions are in their records."""
    gates: tuple[Gate, ...] = ()
    """The limits that it must meet too, at the level "full"."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def figures(self) -> list[Output]:
        """The outputs that its gates judge."""
        return [figure for gate in self.gates for figure in gate.figures.values()]
