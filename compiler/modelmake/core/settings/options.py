"""The options of one build, and the levels of verification."""

from typing import Literal, TypeAlias

from modelmake.core.base.frozen import frozen

Level: TypeAlias = Literal["full", "quick", "off"]
LEVELS: tuple[Level, ...] = ("full", "quick", "off")


@frozen
class BuildOptions:
    """The flags of `compile build`, and the setting `memory`."""

    verify: Level = "full"
    require_verified: bool = False
    force: bool = False
    keep_going: bool = False
    dry_run: bool = False
    """Change nothing under the build folder but the index's memos."""
    jobs: int | None = None
    memory: int | None = None
    require_remote: bool = False
    cluster: str | None = None
    """The address of a Dask scheduler, whose workers are to run the actions."""
