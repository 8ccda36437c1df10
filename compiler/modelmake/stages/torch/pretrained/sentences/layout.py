"""The files of a sentence-transformers model: modules.json, and a folder for each module that it lists."""

import json
import posixpath
import re
from typing import NamedTuple

from modelmake.core.base.errors import StageError

MODULES = "modules.json"
SETTINGS = "config_sentence_transformers.json"
ENCODER_SETTINGS = re.compile(r"sentence_[\w-]+_config\.json")
HEAD = "sentence_modules"
"""The encoder's attribute that holds the modules after it, and so the prefix of their weights."""
EMBEDDING, TOKENS = "sentence_embedding", "token_embeddings"
"""The names under which the modules pass on their results."""

_LIBRARY = "sentence_transformers."


class Module(NamedTuple):
    kind: str
    """The name of one of the library's classes, or the whole reference to any other."""
    folder: str
    """Its folder with a final slash, or "" for the model's own."""


def listed_modules(content: bytes, label: str) -> list[Module]:
    """The entries of a modules.json, in order. There is at least one."""
    try:
        modules = [_module(entry["type"], entry["path"]) for entry in json.loads(content)]
        if not modules:
            raise ValueError("it is empty")
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise StageError(
            f"{label}/{MODULES} is not a list of modules, each with a type and a path: {error}.\n"
            "Save the model again."
        ) from error
    return modules


def _module(reference: str, path: str) -> Module:
    folder = posixpath.normpath(path.replace("\\", "/"))
    if folder.partition("/")[0] in ("", ".."):
        raise ValueError(f'"{path}" is outside the folder')
    # The library has moved its classes between packages, and kept their names.
    kind = reference.rpartition(".")[2] if reference.startswith(_LIBRARY) else reference
    return Module(kind, "" if folder == "." else f"{folder}/")
