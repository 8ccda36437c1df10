"""`compile doctor`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from modelmake.cli import terminal
from modelmake.cli.doctor.finding import Finding

_COLOURS = {"ok": "green", "absent": "bright_black", "warning": "yellow", "fault": "red"}


@click.command("doctor", epilog="Example: MODELMAKE_REMOTE=s3://models/cache compile doctor")
@terminal.json_option
@click.pass_obj
def command(folder: Path, as_json: bool) -> int:
    """Check the toolchain, the project and the caches.

    Each finding comes with its remedy. It exits with 1 if one of them is a fault.
    """
    from modelmake.cli.doctor import places, toolchain, tracker

    checks = {
        "packages": toolchain.packages,
        "extras": toolchain.extras,
        "runtimes": toolchain.runtimes,
        "reads": tracker.tracker,
        "project": lambda: places.project(folder),
        "store": places.store,
        "remote": places.remote,
    }
    found = {}
    for group, check in checks.items():
        with terminal.stdout_reserved():
            found[group] = list(check())
        if not as_json:
            _print(group, found[group])
    counts = Counter(finding.status for findings in found.values() for finding in findings)
    if as_json:
        listed = [{"group": group, **f._asdict()} for group, findings in found.items() for f in findings]
        terminal.result({"checks": listed}, ok=not counts["fault"])
    else:
        terminal.say(
            ", ".join(f"{counts[s] or 'no'} {s}{'s' * (counts[s] != 1)}" for s in ("fault", "warning"))
        )
    return 1 if counts["fault"] else 0


def _print(group: str, findings: Sequence[Finding]) -> None:
    rows = []
    for name, status, detail, remedy in findings:
        first, *more = [*detail.splitlines(), *([remedy] if remedy else [])]
        rows += [("", status, name, first), *(("", "", "", line) for line in more)]
    terminal.say(group)
    terminal.columns(rows, _COLOURS)
    terminal.say("")
