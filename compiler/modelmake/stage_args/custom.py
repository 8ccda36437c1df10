"""The arguments of the stages that run the user's own function or program."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from modelmake.core.graph.action import StageArgs


class CustomArgs(StageArgs):
    """Calls `function(out, **inputs, **params)`."""

    stage = "modelmake.stages.custom:call"
    contract = 1

    function: str
    inputs: Mapping[str, Path]
    params: Mapping[str, Any]


class CommandArgs(StageArgs):
    """Runs a program."""

    stage = "modelmake.stages.custom:execute"
    contract = 1

    program: Path | None
    """None if the program is one of the `inputs`."""
    argv: Sequence[str]
    inputs: Mapping[str, Path]
    scripts: Sequence[Sequence[Path]]
    """The scripts that `argv` names. They are here only to be in the key."""
    env: Mapping[str, str]
    project: str
    """The folder that the program runs in. It is here only to be in the key."""
