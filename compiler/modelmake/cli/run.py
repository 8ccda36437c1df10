"""`compile run`."""

from contextlib import chdir
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from modelmake.api import load
from modelmake.cli import terminal
from modelmake.cli.completion import artifact_argument
from modelmake.core.base.errors import UsageError
from modelmake.core.base.urls import public_url
from modelmake.rules.inputs.download import is_remote
from modelmake.workspace.fetch import local_file

if TYPE_CHECKING:
    from modelmake.runtime import Model
    from modelmake.runtime.tensors import Array


@click.command("run", epilog="Example: compile run net --input input=image.npy --output result.npz")
@artifact_argument
@click.option(
    "-i",
    "--input",
    "inputs",
    multiple=True,
    metavar="NAME=FILE",
    help="An input, from a .npy file. Without NAME: the only input, or an .npz file of several.",
)
@click.option("--prompt", metavar="TEXT", help="Text for a language model, whose answer is printed.")
@click.option(
    "--max-new-tokens",
    type=click.IntRange(min=1),
    default=128,
    show_default=True,
    metavar="N",
    help="The most tokens to generate.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="Save the outputs: an .npz file, or a .npy file if there is one.",
)
@click.option(
    "--provider",
    "providers",
    multiple=True,
    metavar="NAME",
    help="An execution provider, in place of the CPU.",
)
@terminal.json_option
@click.pass_obj
def command(
    folder: Path,
    target: str,
    inputs: tuple[str, ...],
    prompt: str | None,
    max_new_tokens: int,
    output: Path | None,
    providers: tuple[str, ...],
    as_json: bool,
) -> None:
    """Run a target, or a model file, on arrays or a prompt."""
    import numpy as np

    from modelmake.runtime.arrays import flattened, save_arrays, storable
    from modelmake.runtime.tensors import describe

    if prompt is not None and inputs:
        raise UsageError("--prompt takes the place of --input. Give one of them.")
    text = None
    with chdir(folder):
        with terminal.stdout_reserved():
            model = load(target, providers=providers)
            if prompt is not None or len(model.parts) > 1:
                from modelmake.cli.prompt import answer

                text, tokens = answer(model, prompt, _feeds(model, inputs), max_new_tokens)
                results = {"tokens": tokens}
        if text is None:
            names = [spec.name for spec in model.outputs]
            results = flattened(dict(zip(names, model(**_feeds(model, inputs)), strict=True)))
        if output and output.suffix.lower() == ".npy":
            if len(results) != 1:
                raise UsageError(f"the model has {len(results)} outputs, so --output must be an .npz file.")
            with output.open("wb") as file:
                np.save(file, storable(*results.values()))
        elif output:
            save_arrays(output, results)
    if as_json:
        outputs = {name: _described(storable(array)) for name, array in results.items()}
        generated = {} if text is None else {"text": text}
        terminal.result({"outputs": outputs, **generated})
        return
    if text is not None:
        terminal.say(text)
        return
    for name, array in results.items():
        terminal.say(f"{name}: {describe(array)}\n{np.array2string(storable(array), threshold=60)}")


def _feeds(model: "Model", inputs: tuple[str, ...]) -> dict[str, "Array"]:
    from modelmake.runtime.arrays import load_arrays

    feeds: dict[str, Array] = {}
    for entry in inputs:
        is_named = "=" in entry and not (is_remote(entry) or Path(entry).is_file())
        name, _, location = entry.partition("=") if is_named else ("", "", entry)
        file = public_url(location)
        with local_file(location) as path:
            loaded = load_arrays(path, file)
        if not isinstance(loaded, dict):
            if not name and len(model.inputs) != 1:
                raise UsageError(
                    f"the model has {len(model.inputs)} inputs, so name each: --input NAME={file}"
                )
            loaded = {name or model.inputs[0].name: loaded}
        elif name:
            if name not in loaded:
                raise UsageError(f'{file} has no array "{name}", only: {", ".join(loaded)}.')
            loaded = {name: loaded[name]}
        if twice := sorted(feeds.keys() & loaded.keys()):
            raise UsageError(f'input "{twice[0]}" is given twice. Keep one.')
        feeds |= loaded
    return feeds


def _described(array: "Array") -> dict[str, Any]:
    import numpy as np

    # JSON has no NaN and no infinity.
    values = array.astype(object)
    if array.dtype.kind == "f":
        values[~np.isfinite(array)] = None
    dtype = "string" if array.dtype.kind == "U" else array.dtype.name
    return {"dtype": dtype, "shape": list(array.shape), "values": values.tolist()}
