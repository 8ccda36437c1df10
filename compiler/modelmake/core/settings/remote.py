"""Which remote cache to use, and how, from the `MODELMAKE_REMOTE*` variables."""

import os
import re
from collections.abc import Mapping
from dataclasses import field

from modelmake.core.base.errors import UsageError, suggest
from modelmake.core.base.frozen import frozen
from modelmake.core.base.hashing import hash_json

_MODES = ("readwrite", "read")
_DEFAULT_TIMEOUT = 10.0


class RemoteHealth:
    """The state of the remote's circuit breaker. The builds of one command share it, so it opens once."""

    slow_seconds: float = 0.0
    """How long the command has waited for slow requests."""
    failure: str | None = None
    """The message of the first failure. After it, nothing more is written."""
    readable: bool = True
    warned_of_entry: bool = False


@frozen
class RemoteSettings:
    """The address of a remote cache, its credentials and its mode."""

    scheme: str
    """One of "file", "http", "https" and "s3"."""
    address: str = field(repr=False)
    """An absolute path or a URL, which may hold a password."""
    writable: bool = True
    token: str = field(default="", repr=False)
    key: str = field(default="", repr=False)
    timeout: float = _DEFAULT_TIMEOUT
    """How many seconds a command may wait for slow requests, in all."""
    health: RemoteHealth = field(default_factory=RemoteHealth, compare=False)

    @property
    def label(self) -> str:
        """The address without its user and password, for messages."""
        return re.sub(r"(?<=://)[^/]*@", "", self.address)

    @property
    def destination(self) -> str:
        """A hash of where results are uploaded to, and of the key that signs them. It is "" in read mode."""
        if not self.writable:
            return ""
        if not self.key:
            return hash_json(self.label)
        from hashlib import sha256

        return hash_json([self.label, sha256(os.fsencode(self.key)).hexdigest()])


def remote_settings(variables: Mapping[str, str]) -> RemoteSettings | None:
    def variable(suffix: str) -> str:
        # A secret that was pasted or read from a file often ends in a newline.
        return variables.get(f"MODELMAKE_REMOTE{suffix}", "").strip()

    if not variable(""):
        return None
    mode = variable("_MODE").lower() or "readwrite"
    if mode not in _MODES:
        hint = suggest(mode, _MODES)
        raise UsageError(f'MODELMAKE_REMOTE_MODE must be "readwrite" or "read", not "{mode}".{hint}')
    if not re.fullmatch("[ -~]*", token := variable("_TOKEN")):
        raise UsageError("MODELMAKE_REMOTE_TOKEN has a character that an HTTP header cannot hold.")
    seconds = variable("_TIMEOUT") or str(_DEFAULT_TIMEOUT)
    if not re.fullmatch(r"\d+(\.\d+)?", seconds) or not float(seconds):
        raise UsageError(f'MODELMAKE_REMOTE_TIMEOUT must be a number of seconds, not "{seconds}".')
    scheme, address = _parse_address(variable(""))
    return RemoteSettings(scheme, address, mode == "readwrite", token, variable("_KEY"), float(seconds))


def _parse_address(given: str) -> tuple[str, str]:
    scheme, is_url, rest = given.partition("://")
    scheme = scheme.lower()
    if not is_url or scheme == "file":
        return "file", os.path.abspath(os.path.expanduser(rest if is_url else given))
    host = r"[\w.-]+" if scheme == "s3" else r"([^/]*@)?([\w.-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?"
    if scheme not in ("http", "https", "s3") or not re.fullmatch(rf"{host}(/[^?#]*)?", rest):
        shown = re.sub(r".*@|[?#].*", "", rest)
        raise UsageError(
            "MODELMAKE_REMOTE must be a folder, http(s)://host/path or s3://bucket/prefix, with no query, "
            f'not "{scheme}://{shown}".'
        )
    return scheme, f"{scheme}://{rest.rstrip('/')}"
