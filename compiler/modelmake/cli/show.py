"""`compile show`."""

from collections.abc import Iterator, Mapping
from contextlib import chdir
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from modelmake.api import artifact_path
from modelmake.cli import terminal
from modelmake.core.manifest import read_manifest
from modelmake.core.result import SCHEMA

_OF_ENGINES = ("backend", "precision", "builder", "architectures")


@click.command("show", epilog="Example: compile show net")
@click.argument("target")
@terminal.json_option
@click.pass_obj
def command(folder: Path, target: str, as_json: bool) -> None:
    """Show the facts of a target's artifact, or of a model file."""
    with chdir(folder), terminal.stdout_reserved():
        facts = _facts(artifact_path(target))
    if as_json:
        terminal.document({"schema": SCHEMA, "ok": True, "error": None, **facts})
    else:
        terminal.columns(list(_rows(facts)))


def _facts(path: Path) -> dict[str, Any]:
    from modelmake.runtime import CannotRunHere, ModelError, load_model

    manifest = read_manifest(path if path.is_dir() else path.parent) or {}
    if not path.is_dir() and path.name not in manifest.get("files", ()):
        manifest = {}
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


def _rows(facts: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    from modelmake.runtime import TensorSpec

    sections = {
        "target": [f"{facts['target']} ({facts['rule']})"] if "target" in facts else [],
        **{
            side: [
                f"{spec['name']}: {TensorSpec.described(spec)}{_scale(spec)}" for spec in facts.get(side, ())
            ]
            for side in ("inputs", "outputs")
        },
        "engine": _entries({key: facts[key] for key in _OF_ENGINES if key in facts}),
        "ranges": [
            f"{n}: {d['low'] or 1} to {d['high']}"
            for n, d in facts.get("dimensions", {}).items()
            if d["high"]
        ],
        "opsets": _entries(facts.get("opsets")),
        "IR version": [str(facts["ir_version"])] if "ir_version" in facts else [],
        "files": [f"{name}: {terminal.size(file['size'])}" for name, file in facts["files"].items()],
        "metadata": _entries(facts.get("metadata")),
        "verification": _entries(facts.get("verification")),
        "sources": _entries(facts.get("sources")),
        "tools": _entries(facts.get("tools")),
    }
    for title, lines in sections.items():
        for index, line in enumerate(lines):
            yield ("" if index else title), line


def _scale(spec: Mapping[str, Any]) -> str:
    return f", scale {spec['scale']:.6g}, zero point {spec['zero_point']}" if "scale" in spec else ""


def _entries(values: Mapping[str, Any] | None) -> list[str]:
    return [f"{key}: {_text(value)}" for key, value in (values or {}).items() if value not in ([], {})]


def _text(value: object) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{key} {_text(item)}" for key, item in value.items())
    return ", ".join(map(_text, value)) if isinstance(value, list) else str(value).replace("\n", " ")
