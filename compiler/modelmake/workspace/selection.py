"""The targets that a command is asked for: names and globs, narrowed by `--tag` and `--exclude`."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from modelmake.core.base.frozen import frozen


@frozen
class Selection:
    """The targets that match one of `patterns`, have one of `tags`, and match none of `excluded`.

    With no pattern it starts from the default projects, and with no tag it takes any target.
    """

    patterns: tuple[str, ...] = ()
    tags: tuple[str, ...] = ()
    excluded: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        """Whether it is anything but the default."""
        return bool(self.patterns or self.tags or self.excluded)

    def accepts(self, tags: Collection[str]) -> bool:
        """Whether a target with these tags is taken."""
        return not self.tags or any(tag in tags for tag in self.tags)

    def excludes(self, name: str, current: str) -> bool:
        """Whether a target is left out, by a command that was given in the project `current`."""
        return any(fnmatchcase(name, glob) for glob in self._globs(current))

    def excludes_project(self, project: str, current: str) -> bool:
        """Whether any target that a project could have is left out, so that its rules need not run."""
        prefix = "" if project == "." else f"{project}/"
        return any(glob.endswith("*") and fnmatchcase(prefix, glob) for glob in self._globs(current))

    def _globs(self, current: str) -> list[str]:
        return [glob for pattern in self.excluded for glob in spellings(pattern, current)]


def full_name(name: str, project: str) -> str:
    """A name as the workspace knows it, given the project that it was written in."""
    return name.removeprefix("//") if name.startswith("//") or project == "." else f"{project}/{name}"


def spellings(pattern: str, current: str) -> list[str]:
    """What a name or a glob on the command line may mean: in the current project, or from the root."""
    return list(dict.fromkeys([full_name(pattern, current), pattern.removeprefix("//")]))
