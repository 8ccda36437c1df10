"""`compile setup`."""

import click

from modelmake.cli import terminal
from modelmake.stages.tflite import environment


@click.command("setup", epilog="Example: compile setup onnx2tf")
@click.argument("tool", type=click.Choice(["onnx2tf"]))
def command(tool: str) -> None:
    """Install a tool ahead of its first use."""
    if not environment.python().exists():
        terminal.say(f"installing {tool} in {environment.home()}")
        environment.install()
    terminal.say(f"{tool} is ready: {environment.python()}")
