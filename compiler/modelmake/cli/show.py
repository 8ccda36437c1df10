"""`compile show`."""

from collections.abc import Iterator, Mapping
from contextlib import chdir
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from modelmake.cli import terminal
from modelmake.cli.artifact_details import operators, sections
from modelmake.cli.completion import artifact_argument
from modelmake.core.build.manifest import manifest_of, read_manifest
from modelmake.rules.inputs.download import is_remote
from modelmake.workspace.artifacts import find_artifact
from modelmake.workspace.fetch import local_file


@click.command("show", epilog="Example: compile show net")
@artifact_argument
@terminal.json_option
@click.pass_obj
def command(folder: Path, target: str, as_json: bool) -> None:
    """Show the details of a target's artifact, or of a model file."""
    with chdir(folder), terminal.stdout_reserved(), local_file(target) as path:
        details = _facts(path if is_remote(target) else find_artifact(target, Path())[0])
    if as_json:
        terminal.result(details)
    else:
        terminal.columns(list(_rows(details)))


def _facts(path: Path) -> dict[str, Any]:
    from modelmake.runtime import CannotRunHere, ModelError, load_model

    manifest = (read_manifest(path) or {}) if path.is_dir() else manifest_of(path.absolute())
    if manifest and "inputs" not in manifest:
        return manifest
    try:
        model = load_model(path)
    except ModelError as error:
        # An engine may not load without its plugins.
        if not (manifest and (isinstance(error, CannotRunHere) or "backend" in manifest)):
            raise
        return manifest
    signature = {"inputs": list(map(asdict, model.inputs)), "outputs": list(map(asdict, model.outputs))}
    files = {model.path.name: {"size": model.path.stat().st_size}}
    return (manifest or signature | {"files": files}) | {"metadata": model.metadata}


def _rows(details: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if "target" in details:
        yield "target", f"{details['target']} ({details['rule']})"
    for title, entries in sections(details).items():
        for index, (name, value) in enumerate(entries):
            yield ("" if index else title), f"{name}: {value}" if name else value
    if counts := operators(details):
        yield "operators", ", ".join(f"{count} {name}" for name, count in counts)
