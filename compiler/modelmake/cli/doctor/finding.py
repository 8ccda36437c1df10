"""What one of the doctor's checks comes to."""

from typing import Literal, NamedTuple, TypeAlias

Status: TypeAlias = Literal["ok", "absent", "warning", "fault"]
"""What is "absent" is optional. A "warning" may get in a build's way, and a "fault" does."""


class Finding(NamedTuple):
    name: str
    status: Status
    detail: str
    remedy: str | None = None
