"""`compile init`."""

from functools import partial
from pathlib import Path

import click

from modelmake.cli import terminal
from modelmake.workspace.scaffold import scaffold


@click.command("init", epilog="Example: compile init hf://sentence-transformers/all-MiniLM-L6-v2")
@click.argument("model", required=False)
@click.pass_obj
def command(folder: Path, model: str | None) -> None:
    """Start a project here. MODEL is hf://owner/name, a folder, an .onnx file, or models/net.py:Net."""
    for verb, name in scaffold(folder.resolve(), model, partial(terminal.error, label="warning")):
        terminal.say(f"{verb} {name}")
    terminal.say("Next: compile build")
