"""`compile export tflite|onnx`: exports a Hugging Face model with Optimum's flags, and no project."""

import json
import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from modelmake.cli import terminal
from modelmake.cli.build import verbose_option, verify_option
from modelmake.cli.display import Lines
from modelmake.core.base.errors import ModelmakeError, UsageError
from modelmake.core.base.hashing import hash_file
from modelmake.core.base.paths import files_under
from modelmake.core.settings.options import BuildOptions, Level
from modelmake.rules.base.rule import Target
from modelmake.rules.export import export
from modelmake.rules.inputs.download import is_remote
from modelmake.rules.tflite import EDGE_DTYPES, MODES, tflite
from modelmake.stage_args.export import EMBEDDING_TASK, EXPORTERS
from modelmake.workspace.best_task import best_task
from modelmake.workspace.run_build import run_build
from modelmake.workspace.standalone import deliver, standalone_build

_SIZES = ("batch_size", "sequence_length", "num_choices", "width", "height", "num_channels")
_NOT_KEYWORDS = ("output", "model", "cache_dir", "verify", "verbose", *_SIZES)
"""The parameters of a command that are not passed to its rule as they are."""
_OLDER_TASKS = {
    "auto": None,
    "default": "feature-extraction",
    "masked-lm": "fill-mask",
    "sequence-classification": "text-classification",
    "zero-shot-classification": "text-classification",
    "causal-lm-with-past": "text-generation-with-past",
    "sentence-transformers": "sentence-similarity",
    # Optimum writes these without a cache. The decoder here takes an empty one, and gives the same logits.
    **{
        f"{spelling}{suffix}": "text2text-generation-with-past"
        for spelling in ("text2text-generation", "seq2seq-lm", "summarization", "translation")
        for suffix in ("", "-with-past")
    },
    **{
        f"{spelling}{suffix}": "automatic-speech-recognition-with-past"
        for spelling in ("automatic-speech-recognition", "speech2seq-lm")
        for suffix in ("", "-with-past")
    },
}
_GRAPHS = (".onnx", ".tflite")


def _flag(name: str, keyword: str | None = None, **settings: Any) -> Callable[[Any], Any]:
    """An option that can be spelled with underscores or with hyphens, since Optimum uses both."""
    spellings = dict.fromkeys((f"--{name}", f"--{name.replace('_', '-')}", f"--{name.replace('-', '_')}"))
    return click.option(*spellings, keyword or name.replace("-", "_"), **settings)


def _size(name: str) -> Callable[[Any], Any]:
    return _flag(name, type=click.IntRange(min=1), metavar="N")


@click.group("export", epilog="Example: compile export tflite --model owner/name --sequence_length 128 out")
def command() -> None:
    """Export a Hugging Face model in one command."""


def _subcommand(
    name: str, example: str, *flags: Callable[[Any], Any]
) -> Callable[[Callable[..., int]], click.Command]:
    options: tuple[Callable[[Any], Any], ...] = (
        click.argument("output", metavar="OUTPUT_DIR", type=click.Path(file_okay=False, path_type=Path)),
        click.option(
            "-m", "--model", required=True, metavar="ID", help="owner/name on the hub, or a folder."
        ),
        _flag("task", default="auto", show_default=True, help="The head, such as fill-mask."),
        _flag("atol", type=float, help="The absolute tolerance. [default: by each output's scale]"),
        _flag("cache_dir", type=click.Path(file_okay=False), help="Where the hub's client keeps downloads."),
        _flag("trust-remote-code", is_flag=True, help="Run the code that comes with the model."),
        *flags,
        verify_option,
        verbose_option,
        click.pass_obj,
    )

    def decorate(function: Callable[..., int]) -> click.Command:
        for option in reversed(options):
            function = option(function)
        return command.command(name, epilog=f"Example: compile export {name} {example}")(function)

    return decorate


@_subcommand(
    "tflite",
    "--model owner/name --sequence_length 128 out",
    *map(_size, _SIZES),
    _flag("layout", type=click.Choice(["nhwc"]), help="Take images channels-last."),
    _flag("quantize", type=click.Choice(MODES)),
    _flag("fallback_to_float", is_flag=True, help="Let operators that have no integer form run in float."),
    _flag("inputs_type", "inputs_dtype", type=click.Choice(EDGE_DTYPES)),
    _flag("outputs_type", "outputs_dtype", type=click.Choice(EDGE_DTYPES)),
    _flag("min_cosine", type=float, default=0.99, show_default=True, help="The bound for a quantized model."),
    _flag("min_channel_cosine", type=float, help="The bound for each channel of its outputs."),
    _flag("min_agreement", type=float, help="The bound for its choices. [default: 0.8]"),
    _flag("calibration_dataset", "calibration", metavar="DATA", help="A data set, a table or a folder."),
    _flag("calibration_dataset_config_name", metavar="NAME"),
    _flag("calibration_split", metavar="NAME"),
    _flag("num_calibration_samples", type=click.IntRange(min=1), metavar="N", help="[default: 200]"),
    *(
        _flag(f"{key}_key", metavar="COLUMN")
        for key in ("primary", "secondary", "question", "context", "image")
    ),
)
def to_tflite(folder: Path, model: str, task: str, **keywords: Any) -> int:
    """Write model.tflite, with its config and preprocessor files.

    A size that the model does not have is ignored. The batch size is 1 unless it is given.
    """
    shapes = {"batch_size": 1} | {name: size for name in _SIZES if (size := keywords.pop(name))}
    fixed: dict[str, Any] = {"shapes": shapes, "strict_shapes": False, "task": _OLDER_TASKS.get(task, task)}
    return _run(folder, partial(tflite, "model", _location(folder, model), **fixed), **keywords)


@_subcommand(
    "onnx",
    "--model owner/name out",
    *map(_size, _SIZES),
    _flag("opset", type=int, help="[default: 20]"),
    _flag("exporter", type=click.Choice(EXPORTERS), default="auto", show_default=True),
)
def to_onnx(folder: Path, model: str, task: str, **keywords: Any) -> int:
    """Write the ONNX graphs, with the config and preprocessor files.

    Its dimensions stay dynamic, and are checked at several sizes, so the size flags change nothing.
    """
    for name in _SIZES:
        del keywords[name]
    location = _location(folder, model)
    rule = partial(export, "model", model=location)

    def as_embedding() -> Callable[..., Target] | None:
        """Some sentence-transformers models can be exported only with their modules."""
        with suppress(ModelmakeError):
            if task == "auto" and best_task(folder, os.fspath(location)) == EMBEDDING_TASK:
                terminal.note(f"The encoder alone was not exported. Trying --task {EMBEDDING_TASK}.")
                return partial(rule, task=EMBEDDING_TASK)
        return None

    return _run(folder, partial(rule, task=_OLDER_TASKS.get(task, task)), otherwise=as_embedding, **keywords)


def _location(folder: Path, model: str) -> Path | str:
    if (folder / os.path.expanduser(model)).exists():
        return Path(model)
    if is_remote(model):
        return model
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+(@.+)?", model):
        return f"hf://{model}"
    raise UsageError(
        f'--model "{model}" is neither a folder nor a model on the hub.\n'
        'Name it with its owner, as in "google-bert/bert-base-uncased".'
    )


def _run(
    folder: Path,
    rule: Callable[..., Target],
    *,
    output: Path,
    cache_dir: str | None,
    verify: Level,
    verbose: bool,
    otherwise: Callable[[], Callable[..., Target] | None] = lambda: None,
    **keywords: Any,
) -> int:
    """Build `rule`, and deliver its files. If it fails, `otherwise` may give another to build instead."""
    if cache_dir:
        os.environ["HF_HUB_CACHE"] = str((folder / os.path.expanduser(cache_dir)).resolve())
    display = Lines(verbose)
    try:
        with standalone_build(folder, partial(rule, **keywords), BuildOptions(verify), display) as build:
            result = run_build(build)
            if not result.ok and (other := otherwise()):
                return _run(
                    folder,
                    other,
                    output=output,
                    cache_dir=cache_dir,
                    verify=verify,
                    verbose=verbose,
                    **keywords,
                )
            targets = {
                n: replace(t, error=t.error and _with_flags(t.error)) for n, t in result.targets.items()
            }
            display.conclude(replace(result, targets=targets))
            if not result.ok:
                return 1
            made = build.outputs.folder("model")
            # The model goes last, so that it is never there without its data.
            names = sorted(files_under(made), key=lambda name: name.endswith(_GRAPHS))
            _remove_leftovers(folder / output, names)
            for name in names:
                deliver(made / name, folder / output / name)
    except UsageError as error:
        raise UsageError(_with_flags(str(error))) from error
    terminal.say(f"wrote {', '.join(reversed(names))} in {output}")
    return 0


def _remove_leftovers(output: Path, names: Collection[str]) -> None:
    """Remove the files of an earlier export that this one does not write, unless they were edited.

    Otherwise another model's tokenizer.json would be loaded in place of this model's vocab.txt.
    """
    try:
        written = {
            name: file["hash"]
            for name, file in json.loads((output / "manifest.json").read_bytes())["files"].items()
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return
    others = [suffix for suffix in _GRAPHS if not any(name.endswith(suffix) for name in names)]
    for name in written.keys() - set(names):
        path = output / name
        # The other command's model may share the folder.
        is_left = path.resolve().is_relative_to(output.resolve()) and not any(s in name for s in others)
        if is_left and path.is_file() and hash_file(path) == written[name]:
            path.unlink()
            if "/" in name and not any(path.parent.iterdir()):
                path.parent.rmdir()


def _with_flags(message: str) -> str:
    """Add a closing line to a rule's error message, with the flag for each keyword that it mentions."""
    running = click.get_current_context().command
    flags = {option.name: option.opts[0] for option in running.params if option.name not in _NOT_KEYWORDS}
    if running is to_tflite:
        flags["shapes"] = f"the size flags ({', '.join(f'--{name}' for name in _SIZES)})"
    words = dict.fromkeys(re.findall(r"\w+", message))
    hints = [f"{word} with {flags[word]}" for word in words if word in flags]
    return f"{message}\nIn this command, set {', '.join(hints)}." if hints else message
