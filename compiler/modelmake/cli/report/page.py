"""Puts an account of a build, and the code that shows it, into one file."""

import json
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from string import Template

_ASSETS = Path(__file__).with_name("assets")
_SCRIPTS = ("elements.js", "graph.js", "timeline.js", "variants.js", "details.js", "page.js")
_MARK = b'<meta name="generator" content="modelmake">'
# The account stands inside a <script> element, which no text of a user's must be able to end.
_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&"}


def render(account: Mapping[str, object]) -> str:
    """Its policy lets a browser run only this script and this style, and load nothing."""
    script, style = "\n".join(map(_asset, _SCRIPTS)), _asset("page.css")
    return Template(_asset("page.html")).substitute(
        policy=f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; img-src data:",
        style=style,
        script=script,
        account=json.dumps(account, separators=(",", ":"), allow_nan=False).translate(_ESCAPES),
    )


def is_ours(path: Path) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return _MARK in file.read(512)
    return False


def _asset(name: str) -> str:
    return (_ASSETS / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
