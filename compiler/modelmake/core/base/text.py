"""Decodes text files, recognizes what git leaves in place of one, and escapes text for printing."""

import codecs
import json
import re

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Escape control characters, so that a terminal shows them and does not obey them."""
    escaped = _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)
    return escaped.encode(errors="backslashreplace").decode()


def file_text(data: bytes) -> str:
    """The text of a UTF-8, UTF-16 or UTF-32 file, with Unix line ends.

    Raises ValueError for any other bytes, for a Git LFS pointer and for a merge conflict.
    """
    try:
        # This is how `json.loads` decodes bytes. It does not guess, and costs a no-op build no import.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8 text.\nSave the file as UTF-8.") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if accident := git_accident(text):
        raise ValueError(accident)
    return text


def is_lfs_pointer(head: bytes) -> bool:
    """Whether these are the first bytes of a Git LFS pointer file."""
    return head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"version https://git-lfs")


def git_accident(text: str) -> str | None:
    """The error message for a Git LFS pointer or a merge conflict, or None for any other text."""
    if is_lfs_pointer(text[:64].encode(errors="replace")):
        return "it is a Git LFS pointer, not the file itself.\nRun `git lfs pull`."
    marker = re.search(r"^<{7}(?: .*)?$", text, re.MULTILINE)
    if marker and re.search(r"^(={7}|>{7}( .*)?)$", text[marker.end() :], re.MULTILINE):
        line = text.count("\n", 0, marker.start()) + 1
        return f"line {line} is a merge conflict marker.\nResolve the conflict, and remove its markers."
    return None
