"""Reads text files as people save them, recognises the ones that are not text, and escapes text to print."""

import codecs
import re

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """`text` with its control characters escaped, so that a terminal shows them and does not obey them."""
    return (
        _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text).encode(errors="backslashreplace").decode()
    )


def encoding_of(head: bytes) -> str:
    """The codec that a file's first bytes call for. It drops the byte order mark."""
    return next((encoding for bom, encoding in _BOMS if head.startswith(bom)), "utf-8-sig")


def decode(data: bytes) -> str:
    """The text of a file, with no byte order mark and with Unix line ends. Raises ValueError."""
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8 text.\nSave the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def source_bytes(data: bytes) -> bytes:
    """Python source as `compile` takes it. Python itself copes with all but UTF-16 and UTF-32."""
    return decode(data).encode() if data.startswith(tuple(bom for bom, _ in _BOMS)) else data


def is_lfs_pointer(head: bytes) -> bool:
    """Whether a file that starts with `head` only stands for one that Git LFS has not fetched."""
    return head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"version https://git-lfs")


def git_accident(text: str) -> str | None:
    """Say so if git has left something else in place of the file's content."""
    if is_lfs_pointer(text[:64].encode(errors="replace")):
        return "it is a Git LFS pointer, not the file itself.\nRun `git lfs pull`."
    marker = re.search(r"^<{7}(?: .*)?$", text, re.MULTILINE)
    if marker and re.search(r"^(={7}|>{7}( .*)?)$", text[marker.end() :], re.MULTILINE):
        line = text.count("\n", 0, marker.start()) + 1
        return f"line {line} is a merge conflict marker.\nResolve the conflict, and remove its markers."
    return None
