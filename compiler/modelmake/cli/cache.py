"""`compile cache`."""

import click

from modelmake.cli import terminal
from modelmake.core.audit import audit
from modelmake.core.result import SCHEMA
from modelmake.core.store import Store
from modelmake.workspace.settings import store_folder


@click.group("cache", epilog="Example: compile cache verify")
def command() -> None:
    """Look after the store."""


@command.command("verify", epilog="Example: compile cache verify")
@terminal.json_option
def verify(as_json: bool) -> int:
    """Check everything in the store against its hash, and remove what is damaged."""
    store = Store(store_folder())
    found = audit(store)
    faults = [f"{path} {fault}" for path, fault in found.faults.items()]
    if as_json:
        counts = {"blobs": found.blobs, "records": found.records}
        terminal.document({"schema": SCHEMA, "ok": not faults, "error": None, **counts, "faults": faults})
    else:
        verdict = (
            f"{len(faults)} damaged and removed; builds will make them again" if faults else "all intact"
        )
        terminal.say(
            "\n".join(
                [*faults, f"{found.blobs} blobs and {found.records} records in {store.folder}: {verdict}"]
            )
        )
    return 1 if faults else 0
