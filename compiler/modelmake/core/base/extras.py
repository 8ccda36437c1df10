"""What to tell a user who lacks one of modelmake's extras."""

from collections.abc import Iterator
from contextlib import contextmanager

from modelmake.core.base.errors import StageError


def how_to_install(extra: str) -> str:
    return f'Install it from modelmake\'s clone or wheel: pip install "path/to/modelmake[{extra}]"'


def needs_extra(who: str, packages: str, extra: str) -> str:
    return f'{who} needs {packages}, from the extra "{extra}".\n{how_to_install(extra)}'


@contextmanager
def importing_extra(who: str, packages: str, extra: str) -> Iterator[None]:
    """Turn a failed import in the block into an error that names the extra."""
    try:
        yield
    except ImportError as error:
        raise StageError(needs_extra(who, packages, extra)) from error
