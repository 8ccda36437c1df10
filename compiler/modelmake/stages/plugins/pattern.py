"""The plugin folder, and the `pattern.py` of each plugin in it."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from types import ModuleType
from typing import Any

import onnx_graphsurgeon as gs

from modelmake.core.base.errors import DamageError, StageError, suggest
from modelmake.stages import user_code
from modelmake.stages.plugins.config import Metadata

PATTERN_FILE = "pattern.py"


class Pattern:
    """A plugin's `pattern.py`. It is imported at its first use, so an unused plugin's need not import."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._script = user_code.Script(path)
        self._registered: tuple[dict[str, Any], dict[int, Any]] = {}, defaultdict(dict)

    def has(self, function: str) -> bool:
        return hasattr(self._module, function)

    def call(self, function: str, /, *args: Any, **keywords: Any) -> Any:
        if not self.has(function):
            raise self.error(f"it has no function {function}().{suggest(function, dir(self._module))}")
        with self._running(f"{function}()") as module:
            result = getattr(module, function)(*args, **keywords)
            return list(result) if isinstance(result, Iterator) else result

    @cached_property
    def _module(self) -> ModuleType:
        with self._running("importing it") as module:
            return module

    @cached_property
    def metadata(self) -> Metadata:
        given = self.call("get_plugin_metadata")
        if isinstance(given, Mapping):
            given = {"name": os.path.basename(os.path.dirname(self.path)), **given}
        try:
            return Metadata.parse(given)
        except ValueError as error:
            raise self.error(f"get_plugin_metadata(): {error}") from None

    def error(self, message: str) -> StageError:
        return StageError(f"{self.path}: {message}")

    @contextmanager
    def _running(self, what: str) -> Iterator[ModuleType]:
        # Two patterns may register methods of one name with `gs.Graph.register`.
        gs.Graph.GLOBAL_FUNC_MAP, gs.Graph.OPSET_FUNC_MAP = self._registered
        try:
            with self._script.running() as module:
                yield module
        except DamageError:
            raise
        except (Exception, SystemExit) as error:
            missing = isinstance(error, ModuleNotFoundError) and error.name == "polygraphy"
            remedy = "\nRun: pip install polygraphy" if missing else ""
            raise self.error(f"{what} raised {type(error).__name__}: {error}{remedy}") from error


def find_patterns(folder: str) -> dict[str, Pattern]:
    """The patterns in a plugin folder, sorted by the names of their own folders."""
    if not os.path.isdir(folder):
        raise StageError(f"{folder} is not a folder.\nGive the one that holds <name>/{PATTERN_FILE}.")
    names = user_code.folders_with(folder, PATTERN_FILE)
    return {name: Pattern(os.path.normpath(os.path.join(folder, name, PATTERN_FILE))) for name in names}


def no_patterns(folder: str) -> str:
    if os.path.exists(os.path.join(folder, PATTERN_FILE)):
        return f"{folder} is one plugin's own folder.\nGive the folder above it."
    return f"{folder} holds no plugin.\nEach one is a folder there, with a {PATTERN_FILE}."


def check_selection(include: Sequence[str] | None, exclude: Sequence[str], known: Sequence[str]) -> None:
    for keyword, names in (("include", include or ()), ("exclude", exclude)):
        for name in names:
            if name not in known:
                hint = suggest(name, known) or f" The plugins are: {', '.join(known) or 'none'}."
                raise StageError(f'{keyword} names "{name}", which is not a plugin.{hint}')
