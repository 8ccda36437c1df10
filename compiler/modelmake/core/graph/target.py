"""A target as the engine sees it: files to publish, and the checks that must pass first."""

from collections.abc import Mapping
from dataclasses import dataclass

from modelmake.core.graph.action import Action, Output
from modelmake.core.settings.options import Level


@dataclass(frozen=True, eq=False, slots=True)
class TargetNode:
    name: str
    title: str
    """Names it in errors: 'merge "pipeline" (rules/vision.py:14)'."""
    rule: str
    files: Output
    """The files of its folder. The bundle's data goes into the manifest."""
    is_model: bool
    """A model's bundle has the model file first. Anything else is just a folder, with nothing to verify."""
    checks: Mapping[Level, Output]
    """The report of each level, whose data goes into the manifest.

    A check that finds a fault fails. A report has `level`, and `status`: "passed", or words for what
    was left unchecked, such as "inconclusive", with a `reason`.
    Its `summary` is a few characters for the closing table.
    """
    sources: tuple["TargetNode", ...]
    """The targets that it is made from."""
    gates: tuple["TargetNode", ...]
    """Those of them that must pass their checks first. With the others it shares only inputs."""
    actions: tuple[Action, ...]
    """All that its rule declared, whether or not a build needs them."""
    unmet: str | None = None
    """Why it cannot be built with what is installed. That stops only a build that needs it."""
    warnings: tuple[str, ...] = ()
    """Those that its rule gave. The others are in the records of its actions."""
