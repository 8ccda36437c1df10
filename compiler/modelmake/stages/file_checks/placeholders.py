"""Refuses a Git LFS pointer or an HTML page that was given in place of a model or its data."""

from codecs import BOM_UTF8
from pathlib import Path

from modelmake.core.base.errors import StageError
from modelmake.core.base.text import is_lfs_pointer


def refuse_lfs_pointer(path: Path, label: str) -> None:
    if is_lfs_pointer(_head(path)):
        raise StageError(
            f"{label} is a Git LFS pointer, not the file that it stands for.\n"
            "Run `git lfs pull`. For a URL, use the one that downloads the file itself."
        )


def refuse_web_page(path: Path, label: str) -> None:
    if _head(path).lower().startswith((b"<!doctype html", b"<html", b"<head", b"<body", b"<?xml", b"<!--")):
        raise StageError(
            f"{label} is an HTML page, probably an error or a login page sent in place of the file.\n"
            "Get it from an address that gives the file itself (on the hub, /resolve/ and not /blob/)."
        )


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256).removeprefix(BOM_UTF8).lstrip()
