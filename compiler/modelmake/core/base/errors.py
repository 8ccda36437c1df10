"""The errors that users see. Each message says what is wrong, where, and what to do."""

from collections.abc import Iterable


class ModelmakeError(Exception):
    """An error whose message is complete without a traceback."""


class UsageError(ModelmakeError):
    """Bad usage, a bad declaration or config, or no project. The command exits with 2."""


class StageError(ModelmakeError):
    """A stage cannot do its work. Its target fails, and the command exits with 1."""


class DamageError(ModelmakeError):
    """A blob is missing from the store or does not match its hash. The engine makes it again."""


class StoppedError(Exception):
    """The build is not starting any more work."""


def suggest(name: str, known: Iterable[str]) -> str:
    """Return ' Did you mean "x"?' for the known name nearest to `name`, or nothing."""
    from difflib import get_close_matches

    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    return f' Did you mean "{by_lower_case[nearest[0]]}"?' if nearest else ""
