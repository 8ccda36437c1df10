"""One call of a rule: where it stands, its checked arguments, and the actions that it declares."""

import os
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from datetime import date, time
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Protocol, TypedDict, TypeVar

from modelmake.core.base.errors import UsageError, suggest
from modelmake.core.base.frozen import frozen
from modelmake.core.base.paths import is_plain, workspace_path
from modelmake.core.graph.action import Action, Code, Glob, Memory
from modelmake.core.inputs.config.load import check_limits
from modelmake.core.inputs.module_paths import BASE, Locator
from modelmake.rules.target import Artifact, Target, TorchModel

T = TypeVar("T")

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}")
_MODEL_SUFFIXES = (".onnx", ".keras", ".h5")
_LIGHT = Memory()


class RuleOptions(TypedDict, total=False):
    """The keywords of every rule."""

    depends: Sequence[str | os.PathLike[str]]
    """Paths or globs of files that are read in ways that modelmake cannot see."""
    timeout: float | None
    """Seconds after which a stage of this target is stopped, and fails."""


class Registry(Protocol):
    """What a rule needs of the workspace that it is declared in."""

    def add(self, target: Target) -> None: ...

    def artifact(self, source: Target | str, user: "Rule", *, checked: bool = True) -> Artifact: ...


@frozen
class ProjectScope:
    root: Path
    project: str
    """The project's folder, relative to `root`."""
    registry: Registry
    locator: Locator
    origin: str | None = None
    """Where errors say that the targets come from, if that is not a rules file."""

    @cached_property
    def prefix(self) -> str:
        """What turns a name or a path of the project into one of the workspace."""
        return "" if self.project == "." else f"{self.project}/"


current_scope: ContextVar[ProjectScope] = ContextVar("current_scope")


def is_location(text: str) -> bool:
    """Whether a string that is given as a source names a place, and not a target."""
    return not text.startswith("//") and ("/" in text or text.lower().endswith(_MODEL_SUFFIXES))


def as_list(value: object) -> list[Any]:
    """For a keyword that takes one value or a list of them."""
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


class Rule:
    """Made first thing by each rule function, which passes itself, its `**options` and their type."""

    def __init__(
        self, function: Callable[..., Target], name: str, options: Mapping[str, Any], known: type[Any]
    ) -> None:
        self.kind = function.__name__
        self.name = name
        self.options = options
        scope = current_scope.get(None)
        if scope is None:
            raise UsageError(f"{self.kind}() declares a target, so call it from a file in rules/.")
        self.scope = scope
        self.where = scope.origin or _caller(scope.root)
        self.unmet: str | None = None
        self.actions: list[Action] = []
        self.warnings: list[str] = []
        self._check_name()
        self.name = scope.prefix + name
        self._timeout: float | None = None
        self._depends: tuple[Glob, ...] = ()
        if options:
            self._check_keywords(function, known)
            self._timeout = self.positive("timeout", options.get("timeout"))
            entries = as_list(options.get("depends"))
            self._depends = tuple(Glob(self.path("depends", entry)) for entry in entries)

    @property
    def title(self) -> str:
        return f'{self.kind} "{self.name}" ({self.where})'

    def error(self, message: str) -> UsageError:
        return UsageError(f"{self.title}: {message}")

    def warn(self, text: str) -> None:
        """Give the target a warning that follows from its declaration. A stage has `Job.warn`."""
        self.warnings.append(text)

    def declare(self, plan: Callable[[], Artifact]) -> Target:
        target = Target(self.name, self, plan)
        self.scope.registry.add(target)
        return target

    def action(
        self,
        kind: str,
        stage: str,
        args: Mapping[str, Any],
        *,
        preload: tuple[str, ...] = (),
        memory: Memory = _LIGHT,
        inspects: bool = False,
    ) -> Action:
        """Declare an action whose stage is `modelmake.stages.<stage>`, such as "onnx.link:run"."""
        count = 1 + [action.kind for action in self.actions].count(kind)
        action = Action(
            kind,
            f"modelmake.stages.{stage}",
            args,
            target=self.name,
            label=kind if count == 1 else f"{kind}-{count}",
            project=self.scope.project,
            depends=self._depends,
            preload=preload,
            memory=memory,
            timeout=self._timeout,
            inspects=inspects,
        )
        self.actions.append(action)
        return action

    def artifact(self, source: Target | str) -> Artifact:
        """What another target offers. Call it from `plan`; it makes that target a source of this one."""
        return self.scope.registry.artifact(source, self)

    def torch_model(self, source: object) -> TorchModel | None:
        """The PyTorch model behind `source`, if that is an `export` target. Call it from `plan`.

        Unlike `artifact`, it does not make this target wait for that one's ONNX model or its check.
        """
        if isinstance(source, Target) or (isinstance(source, str) and not is_location(source)):
            return self.scope.registry.artifact(source, self, checked=False).torch
        return None

    def path(self, keyword: str, value: object) -> str:
        """A path that is relative to the project, as the engine spells it."""
        if isinstance(value, str) and is_plain(value):
            return self.scope.prefix + value
        if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in os.fspath(value):
            raise self.error(f"{keyword} must be a path, not {value!r}.")
        root = self.scope.root
        return workspace_path(root, root / self.scope.project / os.path.expanduser(value))

    def code(self, keyword: str, reference: object) -> Code:
        """A reference to the user's code: "file.py:name" or "package.module:name"."""
        place, _, name = str(reference).rpartition(":")
        is_file = place.lower().endswith(".py")
        words = name.split(".") + ([] if is_file else place.split("."))
        if not isinstance(reference, str) or not all(word.isidentifier() for word in words):
            raise self.error(f'{keyword} must be "file.py:name" or "package.module:name", not {reference!r}.')
        if not is_file:
            return Code(reference, None)
        file = self.path(keyword, place)
        if not is_plain(place):
            place = self._from_project(file)
        return Code(f"{place}:{name}", file)

    def script(self, keyword: str, value: object) -> Code:
        """A whole file or folder of the user's code. What the stage imports there is recorded as it runs."""
        path = self.path(keyword, value)
        return Code(self._from_project(path), path)

    def expect(self, keyword: str, value: T, kind: type | tuple[type, ...], example: str) -> T:
        """Return `value` if it is None or of `kind`. `example` completes "`keyword` must be ..."."""
        if value is None or (isinstance(value, kind) and (kind is bool or not isinstance(value, bool))):
            return value
        raise self.error(f"{keyword} must be {example}, not {value!r}.")

    def flag(self, keyword: str, value: object, *, default: bool = False) -> bool:
        """None stands for the default, as it does for every other keyword."""
        return default if self.expect(keyword, value, bool, "True or False") is None else bool(value)

    def positive(self, keyword: str, value: float | None) -> float | None:
        if self.expect(keyword, value, (int, float), "a number") is not None and not (value or 0) > 0:
            raise self.error(f"{keyword} must be above zero, not {value!r}.")
        return value

    def choice(self, keyword: str, value: T, choices: Collection[str]) -> T:
        if not isinstance(value, str) or value not in choices:
            listed = ", ".join(f'"{choice}"' for choice in choices)
            raise self.error(
                f"{keyword} must be one of {listed}, not {value!r}.{suggest(str(value), choices)}"
            )
        return value

    def plain(self, keyword: str, value: Any) -> Any:
        """A private copy of `value`, which must be data that a key can be made of."""
        try:
            check_limits(value)
        except ValueError as error:
            raise self.error(f"{keyword}: {error}") from None
        return self._copy(keyword, value)

    def _copy(self, keyword: str, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str, bytes) or isinstance(value, date | time):
            return value
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Mapping):
            return {self._copy(keyword, k): self._copy(f"{keyword}[{k!r}]", v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            items = [self._copy(f"{keyword}[{index}]", item) for index, item in enumerate(value)]
            return items if isinstance(value, list) else tuple(items)
        raise self.error(
            f"{keyword} is a {type(value).__name__}, which cannot be part of a key.\n"
            "Use numbers, strings, lists and dicts, and make other objects from them in your own code."
        )

    def is_installed(self, module: str) -> bool:
        return self.scope.locator.find(module, [BASE]) is not None

    def require(self, extra: str, *modules: str) -> None:
        """Make a build of this target fail unless `modules`, which come with that extra, are installed."""
        if missing := [module for module in modules if not self.is_installed(module)]:
            self.unmet = (
                f'it needs {" and ".join(missing)}, from the extra "{extra}".\n'
                f'In a clone of modelmake, run: pip install ".[{extra}]"'
            )

    def _from_project(self, path: str) -> str:
        return path if os.path.isabs(path) else os.path.relpath(path, self.scope.project)

    def _check_name(self) -> None:
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise self.error(
                "a name is up to 200 letters, digits, _, - and ., and starts with a letter or a digit."
            )
        if is_location(self.name):
            raise self.error("that name reads as the location of a model. Leave out the extension.")

    def _check_keywords(self, function: Callable[..., Target], known: type[Any]) -> None:
        for keyword in self.options:
            if keyword not in known.__optional_keys__:
                code = function.__code__
                own = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
                valid = [*own, *sorted(known.__optional_keys__)]
                hint = suggest(keyword, valid) or f" It takes: {', '.join(valid)}."
                raise self.error(f'unknown keyword "{keyword}".{hint}')


def _caller(root: Path) -> str:
    """The file and line that called the rule."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("modelmake."):
        frame = frame.f_back
    return f"{_spelled(root, frame.f_code.co_filename)}:{frame.f_lineno}"


_spelled = lru_cache(maxsize=16)(workspace_path)
