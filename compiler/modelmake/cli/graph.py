"""`compile graph`."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import click

from modelmake.cli import terminal
from modelmake.cli.completion import targets_argument
from modelmake.core.base.toposort import toposort
from modelmake.core.graph.target import TargetNode
from modelmake.workspace.workspace import Workspace


def _text(goals: Sequence[TargetNode]) -> Iterator[str]:
    for goal in goals:
        sources = ", ".join(source.name for source in goal.sources)
        yield f"{goal.name} ({goal.rule})" + (f" <- {sources}" if sources else "")


def _dot(goals: Sequence[TargetNode]) -> Iterator[str]:
    yield "digraph targets {\n  rankdir=LR;\n  node [shape=box];"
    yield from (f'  "{goal.name}" [label="{goal.name}\\n{goal.rule}"];' for goal in goals)
    yield from (f'  "{source.name}" -> "{goal.name}";' for goal in goals for source in goal.sources)
    yield "}"


def _mermaid(goals: Sequence[TargetNode]) -> Iterator[str]:
    # Names cannot be the ids: Mermaid reserves words such as "end".
    ids = {goal: f"t{number}" for number, goal in enumerate(goals)}
    yield "graph LR"
    yield from (f'  {ids[goal]}["{goal.name} ({goal.rule})"]' for goal in goals)
    yield from (f"  {ids[source]} --> {ids[goal]}" for goal in goals for source in goal.sources)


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
def command(folder: Path, targets: tuple[str, ...], form: str) -> None:
    """Print targets and all that they are made from."""
    with terminal.stdout_reserved():
        goals = Workspace(folder).targets.select(targets)
    for line in _FORMATS[form](toposort(goals, lambda goal: goal.sources)):
        terminal.say(line)
