"""`compile plugin list|match|replace`: Polygraphy's commands, with its file names. They need no project."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click

from modelmake.cli import terminal
from modelmake.cli.build import verbose_option, verify_option
from modelmake.cli.display import Display, checked
from modelmake.core.base.urls import public_url
from modelmake.core.build.manifest import read_manifest
from modelmake.core.settings.options import BuildOptions, Level
from modelmake.rules.base.rule import Target
from modelmake.rules.inputs.download import is_remote
from modelmake.rules.replace_plugins import match_plugins, replace_plugins
from modelmake.workspace.run_build import run_build
from modelmake.workspace.standalone import deliver, saved_as, standalone_build

_CONFIG = "config.yaml"
_REPLACED = "replaced.onnx"
_FILE = click.Path(dir_okay=False, path_type=Path)
# A `Path` would lose one of the slashes of a URL.
_LOCATION = click.Path(dir_okay=False)


class _Command(click.Command):
    """Takes `--include a b c`, as Polygraphy does."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spelled: list[str] = []
        for word in args:
            if spelled[-2:-1] in (["--include"], ["--exclude"]) and not word.startswith("-"):
                spelled.append(spelled[-2])
            spelled.append(word)
        return super().parse_args(ctx, spelled)


@click.group("plugin", epilog="Example: compile plugin replace model.onnx --plugin-dir plugins")
def command() -> None:
    """Replace subgraphs of an ONNX file with plugin nodes."""


def _subcommand(name: str) -> Callable[[Callable[..., int]], click.Command]:
    def decorate(function: Callable[..., int]) -> click.Command:
        for option in (
            click.pass_obj,
            verbose_option,
            click.option("--exclude", multiple=True, metavar="NAME...", help="Plugins to leave out."),
            click.option("--include", multiple=True, metavar="NAME...", help="The only plugins to use."),
            click.option("--plugin-dir", required=True, metavar="DIR", help="Holds <plugin>/pattern.py."),
            click.argument("model", type=_LOCATION),
        ):
            function = option(function)
        example = f"Example: compile plugin {name} model.onnx --plugin-dir plugins"
        return command.command(name, cls=_Command, epilog=example)(function)

    return decorate


_allow_no_match = click.option("--allow-no-match", is_flag=True, help="Succeed even if nothing matches.")


@_subcommand("list")
def list_(folder: Path, model: str, verbose: bool, include: tuple[str, ...], **keywords: Any) -> int:
    """Count each plugin's matches."""
    declare = partial(
        match_plugins, "list", _source(model), include=include or None, allow_no_match=True, **keywords
    )
    return _run(folder, declare, {}, verbose)


@_subcommand("match")
@click.option("-o", "--output", "--config", type=_FILE, help=f"[default: {_CONFIG} beside the model]")
@_allow_no_match
def match(
    folder: Path, model: str, output: Path | None, verbose: bool, include: tuple[str, ...], **keywords: Any
) -> int:
    """Write the matches to a config, to review before `replace`."""
    declare = partial(match_plugins, "match", _source(model), include=include or None, **keywords)
    return _run(folder, declare, {_CONFIG: output or _beside(model, _CONFIG)}, verbose)


@_subcommand("replace")
@click.option(
    "--config", type=_LOCATION, help=f"[default: {_CONFIG} beside the model; with none there, match anew]"
)
@click.option("-o", "--output", type=_FILE, help=f"[default: {_REPLACED} beside the model]")
@_allow_no_match
@verify_option
@click.option("--samples", multiple=True, metavar="NPZ", help="Real inputs to verify with.")
@click.option("--library", "libraries", multiple=True, type=_LOCATION, help="ONNX Runtime custom operators.")
def replace(
    folder: Path,
    model: str,
    config: str | Path | None,
    output: Path | None,
    verify: Level,
    verbose: bool,
    include: tuple[str, ...],
    samples: tuple[str, ...],
    **keywords: Any,
) -> int:
    """Replace what a config lists, and verify the result."""
    output = output or _beside(model, _REPLACED)
    if config is None and (folder / _beside(model, _CONFIG)).exists():
        config = _beside(model, _CONFIG)
    if config:
        terminal.say(f"using {public_url(str(config))}")

    def declare() -> Target:
        replaced = replace_plugins(
            "replaced",
            _source(model),
            config=config,
            include=include or None,
            samples=samples or None,
            **keywords,
        )
        return saved_as(replaced, output.name)

    # The data goes first, so that a model is never there without it.
    files = {f"{output.name}.data": output.with_name(f"{output.name}.data"), output.name: output}
    return _run(folder, declare, files, verbose, verify)


def _source(model: str) -> str | Path:
    """The model as a rule takes it. As text, a file's name could be read as a target's."""
    return model if is_remote(model) else Path(model)


def _beside(model: str, name: str) -> Path:
    """A file beside the model, or in the current folder if the model is a download."""
    return Path(name) if is_remote(model) else Path(model).with_name(name)


def _run(
    folder: Path,
    declare: Callable[[], Target],
    files: Mapping[str, Path],
    verbose: bool,
    verify: Level = "off",
) -> int:
    display = Display(verbose)
    with standalone_build(folder, declare, BuildOptions(verify), display) as build:
        result = run_build(build)
        display.conclude(result)
        if not result.ok:
            return 1
        (node,) = build.statuses.asked
        made = build.outputs.folder(node.name)
        terminal.columns([_row(*plugin) for plugin in (read_manifest(made) or {})["plugins"].items()])
        for target in result.targets.values():
            if target.verification:
                terminal.say(f"verification: {checked(target)}")
        for name, destination in files.items():
            if (made / name).exists():
                deliver(made / name, folder / destination)
                terminal.say(f"wrote {destination}")
    return 0


def _row(name: str, counts: Mapping[str, Any]) -> list[str]:
    skipped = f"({len(counts['skipped'])} skipped)" if counts["skipped"] else ""
    return [name, counts["op"], str(counts["replaced"]), skipped]
