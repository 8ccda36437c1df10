"""A hash of all that a rule has declared of a target, which is the same in any checkout."""

from collections.abc import Mapping, Set
from dataclasses import fields, is_dataclass
from pathlib import Path, PurePath
from typing import Any

from modelmake.core.base.hashing import hash_json
from modelmake.core.graph.action import Action, Input, Label, StageArgs
from modelmake.core.graph.target import TargetNode


class Declarations:
    """Hashes the targets of the workspace `root`. It goes by fields, so a new keyword needs nothing here.

    A field with `compare=False` is left out. An object with no stable `repr` makes its target differ always.
    `copy` and `original` are given for targets that were declared in a copy of the repository.
    """

    def __init__(self, root: Path, copy: str = "", original: str = "") -> None:
        self._root = f"{root}/"
        self._copy, self._original = copy, original

    def hash(self, node: TargetNode) -> str:
        """Sources count only by name. The title is left out, since it has the line's number."""
        own = self._fields(node, skip=("title", "actions"))
        return hash_json([own, [self._fields(action) for action in node.actions]])

    def _fields(self, value: Any, skip: tuple[str, ...] = ()) -> list[object]:
        names = [field.name for field in fields(value) if field.compare and field.name not in skip]
        return [type(value).__name__, *([name, self._plain(getattr(value, name))] for name in names)]

    def _plain(self, value: object) -> object:
        match value:
            case str():
                return value.replace(self._copy, self._original) if self._copy else value
            case PurePath():
                return ["path", self._plain(str(value))]
            case TargetNode() | Action():
                return [type(value).__name__, value.name]
            case Label():
                return None
            case StageArgs():
                return [type(value).__name__, self._plain(vars(value))]
            case Mapping():
                return ["dict", *([self._plain(key), self._plain(item)] for key, item in value.items())]
            case Set():
                return ["set", *sorted((self._plain(item) for item in value), key=repr)]
            case list() | tuple():
                return [type(value).__name__, *map(self._plain, value)]
            case Input():
                # A path that was resolved through one of a copy's links is absolute there.
                return [self._relative(part) for part in self._fields(value)]
            case _ if is_dataclass(value):
                return self._fields(value)
        return ["value", repr(value)]

    def _relative(self, part: object) -> object:
        if isinstance(part, list) and isinstance(part[1], str):
            return [part[0], part[1].removeprefix(self._root)]
        return part
