"""`compile compare`."""

import re
from contextlib import ExitStack, chdir
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from modelmake.cli import terminal
from modelmake.cli.completion import artifacts_argument, selection_options
from modelmake.core.base.errors import UsageError
from modelmake.workspace.selection import Selection


@click.command("compare", epilog="Example: compile compare net net-int8 released/model.tflite --latency")
@artifacts_argument
@selection_options
@click.option("--latency", is_flag=True, help="Also time the models, in turns.")
@click.option(
    "--threads",
    type=click.IntRange(min=1),
    default=1,
    show_default=True,
    metavar="N",
    help="Threads to time with.",
)
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=SIZE",
    help="Use seeded inputs with this size of a dimension, or with NAME=1,3,224,224 this shape of an input.",
)
@click.option(
    "--samples",
    multiple=True,
    metavar="FILE",
    help="An .npz file of inputs. By default a target's own samples serve, or else seeded inputs.",
)
@terminal.json_option
@click.pass_obj
def command(
    folder: Path,
    targets: Selection,
    latency: bool,
    threads: int,
    shapes: tuple[str, ...],
    samples: tuple[str, ...],
    as_json: bool,
) -> None:
    """Set models side by side, or a target beside its last version."""
    if not targets:
        raise click.UsageError("Name the models to compare.")
    from modelmake.cli.compare.sides import Sides
    from modelmake.cli.compare.table import show
    from modelmake.stages.compare import compare
    from modelmake.stages.samples.arrays import read_npz

    sizes = dict(map(_shape, shapes))
    with chdir(folder), terminal.stdout_reserved(), ExitStack() as stack:
        found = Sides(Path(stack.enter_context(TemporaryDirectory(prefix="modelmake-"))), stack)
        sides = found.named(targets)
        given = [(name, read_npz(Path(name), name)) for name in samples]
        chosen = cache(lambda: given or ([] if sizes else found.samples()))
        models = compare(found.job, sides, samples=chosen, shapes=sizes, threads=threads if latency else None)
    if as_json:
        terminal.result({"models": models})
    else:
        show(models)
    for model in models:
        for text in model["warnings"]:
            terminal.error(f"{model['name']}: {text}", "warning")


def _shape(text: str) -> tuple[str, int | list[int]]:
    match = re.fullmatch(r"(.+)=([0-9]{1,9}(?:[,x][0-9]{1,9})*),?", text.replace(" ", ""))
    if not match:
        raise UsageError(f'--shape must be like batch=8 or image=1,3,224,224, not "{text}".')
    sizes = [int(size) for size in re.split("[,x]", match[2])]
    return match[1], sizes if len(sizes) > 1 or text.endswith(",") else sizes[0]
