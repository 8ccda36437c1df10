"""Reads: what an action can be seen to use. There is one class for each kind.

To add a kind, subclass `Read` in one of this package's modules, and have the tracker report it.
"""

from functools import lru_cache

from modelmake.core.inputs.reads import code, environment, files, leftovers, members, metadata
from modelmake.core.inputs.reads.base import KINDS, Read

__all__ = ["Read", "code", "environment", "files", "leftovers", "members", "metadata", "parse_read"]


# Most of the reads of an action are those of every other, such as modelmake's own files.
@lru_cache(maxsize=2048)
def parse_read(text: str) -> Read:
    """The read that `text` spells. One of a kind that a later release added is a plain `Read`."""
    return KINDS.get(text.partition(":")[0], Read)(text)
