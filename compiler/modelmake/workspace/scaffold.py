"""Writes the first files of a project, for `compile init`. Existing files are only added to."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from modelmake.core.base.errors import ModelmakeError, UsageError
from modelmake.core.base.paths import workspace_path
from modelmake.core.base.text import file_text
from modelmake.rules.inputs.download import file_name, is_repository
from modelmake.workspace.best_task import best_task
from modelmake.workspace.settings import find_settings, settings_table

_DODO = "from modelmake.dodo import DOIT_CONFIG, task_targets  # noqa: F401\n"
_EXAMPLE_MODEL = """\
import torch


class Example(torch.nn.Sequential):
    def __init__(self) -> None:
        super().__init__(torch.nn.Linear(4, 16), torch.nn.ReLU(), torch.nn.Linear(16, 2))
"""
_EXAMPLE_RULES = """\
from modelmake import export

export("example", model="models/example.py:Example", inputs={"input": "float32[batch,4]"})
"""
_RULES_WITH_TASK = """\
from modelmake import export

export(
    {name},
    model={model},
    task={task},
)
"""
_OWN_MODEL_RULES = """\
from modelmake import export

export(
    {name},
    model={model},
    # Fill this in, unless the model describes itself: {{"input": "float32[batch,3,224,224]"}}
    inputs=None,
    # weights="models/net.safetensors",
)
"""


def scaffold(folder: Path, model: str | None, warn: Callable[[str], None]) -> Iterator[tuple[str, str]]:
    """Write what is missing. Yields "wrote", "added to" or "kept", with each file's name."""
    if model is not None:
        files = _rules_for(folder, model, warn)
    elif any((folder / "rules").glob("*.py")):
        files = {}
    else:
        files = {"models/example.py": _EXAMPLE_MODEL, "rules/example.py": _EXAMPLE_RULES}
    has_table = settings_table(folder / "pyproject.toml") is not None
    for name, text in (files | {"dodo.py": _DODO}).items():
        yield ("kept" if (folder / name).exists() else _append(folder / name, [text])), name
    yield (
        ("kept" if has_table else _append(folder / "pyproject.toml", ["[tool.modelmake]\n"])),
        "pyproject.toml",
    )

    ignore = folder / ".gitignore"
    ignored = {line.strip().strip("/") for line in _text(ignore).splitlines()}
    wanted = [f"/{workspace_path(folder, find_settings(folder).build_folder)}/", "/.doit.db*"]
    lines = [f"{line}\n" for line in wanted if line.strip("/") not in ignored]
    yield (_append(ignore, lines) if lines else "kept"), ignore.name


def _rules_for(folder: Path, model: str, warn: Callable[[str], None]) -> dict[str, str]:
    """The name and the text of a rules file that builds this model."""
    is_remote = "://" in model
    place, _, attribute = (model, "", "") if is_remote or (folder / model).exists() else model.partition(":")
    if not is_remote and (not attribute or place.lower().endswith(".py")):
        if not (folder / place).exists():
            raise UsageError(
                f"{place} does not exist.\nGive hf://owner/name, an .onnx file, or models/net.py:Net."
            )
        model = ":".join(filter(None, [workspace_path(folder, folder / place), attribute]))
    if place.lower().endswith(".py") and not attribute:
        raise UsageError(f"{place} is a file, but the model is something in it.\nGive {place}:Name.")

    last = file_name(place.rstrip("/"))
    stem = re.sub(r"\.(onnx|pt2?|pth|keras|h5)$", "", attribute.lower() or last, flags=re.IGNORECASE)
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", stem).strip("-_.") or "model"
    quoted = {"name": json.dumps(name), "model": json.dumps(model, ensure_ascii=False)}
    file = f"rules/{re.sub('[.-]', '_', name.lower())}.py"
    is_pretrained = is_repository(model) if is_remote else (folder / model).is_dir()
    if last.lower().endswith(".onnx") or model.startswith(("hf://operators/", "hf://models/")):
        rules = "from modelmake import onnx_file\n\nonnx_file({name}, {model})\n"
    elif attribute or last.lower().endswith((".pt", ".pth")):
        rules = _OWN_MODEL_RULES
    elif is_pretrained and not (folder / file).exists() and (task := _task(folder, model, file, warn)):
        rules, quoted["task"] = _RULES_WITH_TASK, json.dumps(task)
    else:
        rules = "from modelmake import export\n\nexport({name}, model={model})\n"
    return {file: rules.format(**quoted)}


def _task(folder: Path, model: str, file: str, warn: Callable[[str], None]) -> str | None:
    try:
        return best_task(folder, model)
    except ModelmakeError as error:
        warn(
            f"{file} has no task=, since the model could not be read: {str(error).splitlines()[0]}\n"
            "The build will warn if it needs one."
        )
        return None


def _text(path: Path) -> str:
    try:
        return file_text(path.read_bytes()) if path.exists() else ""
    except ValueError as error:
        raise UsageError(f"{path.name}: {error}") from None


def _append(path: Path, lines: list[str]) -> str:
    """Add lines to a file, in the encoding and with the line ends that it has."""
    before = _text(path)
    gap = "" if not before else "\n" if before.endswith("\n") else "\n\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    with path.open("r+b") as file:
        old = file.read()
        encoding = json.detect_encoding(old)
        text = old.decode(encoding)
        added = (gap + "".join(lines)).replace("\n", "\r\n" if "\r\n" in text else "\n")
        # The whole text is encoded as one, so that it has one byte order mark and one byte order.
        file.seek(0)
        file.write((text + added).encode(encoding))
    return "added to" if old else "wrote"
