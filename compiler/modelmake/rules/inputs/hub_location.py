"""Parses `hf://` locations."""

import re
from typing import NamedTuple

_LOCATION = re.compile(
    r"(?i:hf)://(?P<kind>(?i:datasets|spaces)/)?(?P<name>[\w.-]+/[\w.-]+)(?P<path>(?:/[^/@]+)*)/?(?:@(?P<rest>.+))?"
)
# These revisions have slashes, and are followed by a path all the same.
_REVISION_AND_PATH = re.compile(r"(refs/pr/\d+|refs/convert/[\w.-]+|[^/]+)(?:/(.*))?")
_EXTENSION = re.compile(r"\.[A-Za-z]\w+$")


class HubLocation(NamedTuple):
    """A repository on the hub, or a file in one."""

    repository: str
    """"owner/name", or that after "datasets/" or "spaces/"."""
    revision: str | None
    path: str
    """Empty for the whole repository."""


def parse_hub(location: str, *, is_file: bool = False) -> HubLocation | None:
    """Parse "hf://owner/name[@revision][/path]" or "hf://owner/name/path@revision". None if it is neither.

    "name@a/b" is the file b of the revision a if `is_file`, or if b has an extension. Otherwise it is
    all of the branch "a/b".
    """
    match = _LOCATION.fullmatch(location)
    if match is None:
        return None
    repository, path, rest = (match["kind"] or "").lower() + match["name"], match["path"][1:], match["rest"]
    revision = rest and rest.rstrip("/")
    if rest and not path and (is_file or _EXTENSION.search(rest)):
        if (parts := _REVISION_AND_PATH.fullmatch(rest)) is None:
            return None
        revision, path = parts[1], parts[2] or ""
    if path and not {"", ".", ".."}.isdisjoint(path.split("/")):
        return None
    return HubLocation(repository, re.sub("(?i)%2f", "/", revision) if revision else None, path)
