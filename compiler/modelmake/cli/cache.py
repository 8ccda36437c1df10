"""`compile cache`."""

import os
import re
from pathlib import Path

import click

from modelmake.cli import terminal
from modelmake.core.base.errors import UsageError
from modelmake.core.base.units import parse_size, spell_size
from modelmake.core.cache.gc import local_store, remote_folder
from modelmake.core.settings.context import store_folder
from modelmake.core.settings.remote import RemoteSettings, remote_settings
from modelmake.core.store.blobs import Store
from modelmake.core.store.integrity import check_integrity
from modelmake.workspace.settings import store_bound

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

remote_option = click.option(
    "--remote", is_flag=True, help="Take the folder that MODELMAKE_REMOTE names, and not the local store."
)


@click.group("cache", epilog="Example: compile cache gc --max-size 20GB")
def command() -> None:
    """Look after the store."""


@command.command("stats", epilog="Example: compile cache stats")
@remote_option
@terminal.json_option
@click.pass_obj
def stats(folder: Path, remote: bool, as_json: bool) -> None:
    """Say where the store is, and how much it holds."""
    found = (
        remote_folder.inventory(Path(_remote().address))
        if remote
        else local_store.inventory(Store(store_folder()))
    )
    bound = None if remote else store_bound(folder)
    if as_json:
        counts = {"size": found.size, "max_size": bound, "records": found.records, "files": len(found.files)}
        terminal.result({"path": str(found.folder), **counts})
        return
    size = spell_size(found.size) + (f" of at most {spell_size(bound)}" if bound else "")
    rows = {"folder": found.folder, "size": size, "records": found.records, "files": len(found.files)}
    terminal.columns([(name, str(value)) for name, value in rows.items()])


@command.command("gc", epilog="Example: compile cache gc --max-size 20GB --older-than 30d")
@click.option("--max-size", metavar="SIZE", help="Shrink it to this. [default: the setting cache_size]")
@click.option("--older-than", metavar="AGE", help="Remove what has not been used for this long: 12h, 30d.")
@remote_option
@terminal.json_option
@click.pass_obj
def gc(folder: Path, max_size: str | None, older_than: str | None, remote: bool, as_json: bool) -> None:
    """Remove what was used least recently. It is safe while builds run."""
    size, age = _size(max_size), _age(older_than)
    if not remote:
        place = store_folder()
        collected = local_store.collect(Store(place), store_bound(folder) if size is None else size, age)
    elif (settings := _remote()).writable:
        place = Path(settings.address)
        collected = remote_folder.inventory(place).collect(size, age)
    else:
        raise UsageError("MODELMAKE_REMOTE_MODE is read, so nothing may be removed from the remote cache.")
    if as_json:
        counts = {
            "removed_files": collected.files,
            "removed_size": collected.size,
            "size": collected.size_left,
        }
        terminal.result({"path": str(place), **counts})
    else:
        freed, left = spell_size(collected.size), spell_size(collected.size_left)
        terminal.say(f"removed {collected.files} files ({freed}) from {place}; {left} left")


@command.command("verify", epilog="Example: compile cache verify")
@terminal.json_option
def verify(as_json: bool) -> int:
    """Check every hash in the store, and remove what is damaged."""
    store = Store(store_folder())
    found = check_integrity(store)
    faults = [f"{path} {fault}" for path, fault in found.faults.items()]
    if as_json:
        counts = {"blobs": found.blobs, "records": found.records}
        terminal.result({**counts, "faults": faults}, ok=not faults)
    else:
        for fault in faults:
            terminal.say(fault)
        damage = f"{len(faults)} damaged and removed; builds will make them again" if faults else "all intact"
        terminal.say(f"{found.blobs} blobs and {found.records} records in {store.folder}: {damage}")
    return 1 if faults else 0


def _remote() -> RemoteSettings:
    settings = remote_settings(os.environ)
    if settings is None:
        raise UsageError("--remote needs a remote cache.\nSet MODELMAKE_REMOTE to its folder.")
    if settings.scheme != "file":
        raise UsageError(
            f"{settings.label} is not a folder, so it cannot be listed.\n"
            "Let the server expire its entries. Any of them may go at any time."
        )
    return settings


def _size(text: str | None) -> int | None:
    size = None if text is None else parse_size(text)
    if text is not None and size is None:
        raise UsageError(f'--max-size must be a size such as 20GB, not "{text}".')
    return size


def _age(text: str | None) -> float | None:
    if text is None:
        return None
    if match := re.fullmatch(r"(\d+(?:\.\d+)?) *([smhdw])", text.strip().lower()):
        return float(match[1]) * _SECONDS[match[2]]
    raise UsageError(f'--older-than must be a number with s, m, h, d or w, such as 30d, not "{text}".')
