"""`compile graph`."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import click

from modelmake.cli import terminal
from modelmake.cli.completion import targets_argument
from modelmake.core.base.toposort import toposort
from modelmake.core.graph.target import TargetNode
from modelmake.workspace.selection import Selection
from modelmake.workspace.workspace import Workspace


def _text(nodes: Sequence[TargetNode]) -> Iterator[str]:
    for node in nodes:
        sources = ", ".join(source.name for source in node.sources)
        yield f"{node.name} ({node.rule})" + (f" <- {sources}" if sources else "")


def _dot(nodes: Sequence[TargetNode]) -> Iterator[str]:
    yield "digraph targets {\n  rankdir=LR;\n  node [shape=box];"
    yield from (f'  "{node.name}" [label="{node.name}\\n{node.rule}"];' for node in nodes)
    yield from (f'  "{source.name}" -> "{node.name}";' for node in nodes for source in node.sources)
    yield "}"


def _mermaid(nodes: Sequence[TargetNode]) -> Iterator[str]:
    # Names cannot be the ids: Mermaid reserves words such as "end".
    ids = {node: f"t{number}" for number, node in enumerate(nodes)}
    yield "graph LR"
    yield from (f'  {ids[node]}["{node.name} ({node.rule})"]' for node in nodes)
    yield from (f"  {ids[source]} --> {ids[node]}" for node in nodes for source in node.sources)


_FORMATS: dict[str, Callable[[Sequence[TargetNode]], Iterator[str]]] = {
    "text": _text,
    "dot": _dot,
    "mermaid": _mermaid,
}


@click.command("graph", epilog="Example: compile graph --format dot | dot -Tsvg > targets.svg")
@targets_argument
@click.option(
    "--format",
    "form",
    type=click.Choice(list(_FORMATS), case_sensitive=False),
    default="text",
    show_default=True,
    help="dot is for Graphviz, and mermaid for Markdown.",
)
@click.pass_obj
def command(folder: Path, targets: Selection, form: str) -> None:
    """Print targets and all that they are made from."""
    with terminal.stdout_reserved():
        nodes = Workspace(folder).targets.select(targets)
    for line in _FORMATS[form](toposort(nodes, lambda node: node.sources)):
        terminal.say(line)
