"""A call of a rule, the target that it declares, and what that target offers to other rules."""

import os
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from inspect import CO_VARARGS, CO_VARKEYWORDS
from pathlib import Path
from types import CodeType
from typing import Any, Protocol, TypeAlias, TypedDict, TypeGuard

from modelmake.core.base.errors import UsageError, suggest
from modelmake.core.base.extras import needs_extra
from modelmake.core.base.frozen import frozen
from modelmake.core.base.paths import is_plain, workspace_path
from modelmake.core.graph.action import Action, Code, Glob, Memory, Output, StageArgs
from modelmake.core.inputs.module_paths import BASE, Locator
from modelmake.core.settings.options import Level
from modelmake.rules.base.keyword_checker import KeywordChecker, as_list, as_unordered_list
from modelmake.rules.base.models import CalledSource, Library, OnnxModel, TorchModel
from modelmake.rules.base.preload import known_packages
from modelmake.stage_args.wrappers import UnverifiedSourceArgs, WithLibrariesArgs

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,199}")
_MODEL_SUFFIXES = (".onnx", ".keras", ".h5")
_LIGHT = Memory()
_RUN_MODELS = ("verify", "calibrate", "measure", "transform")
"""The kinds of action that may open a model in ONNX Runtime."""


class RuleOptions(TypedDict, total=False):
    """The keywords of every rule."""

    depends: Sequence[str | os.PathLike[str]]
    """Paths or globs of files that are read in ways that modelmake cannot see."""
    timeout: float | None
    """Seconds after which a stage of this target is stopped, and fails."""
    tags: Collection[str] | None
    """Names by which `--tag` selects this target. They are in no key, so a change rebuilds nothing."""


@frozen
class Artifact:
    """The outputs of a target. Another rule depends only on the parts that it uses."""

    files: Output
    checks: Mapping[Level, Output] = field(default_factory=dict)
    onnx: OnnxModel | None = None
    torch: TorchModel | None = None
    """The PyTorch model of an `export`. Use `Rule.torch_model` to get it."""
    is_model: bool = False
    """Whether the first of `files` is a model."""
    plugins: "tuple[str | TargetFile, ...]" = ()
    """The plugins to load before the model: paths in the workspace, or files of other targets."""
    unverified: tuple[str, ...] = ()
    """The models that it comes from, and that nothing compared with what they were made from."""


@dataclass(frozen=True, eq=False)
class Target:
    """A declared target. Pass it to another rule as a source."""

    name: str
    rule: "Rule" = field(repr=False)
    plan: Callable[[], Artifact] = field(repr=False)
    """Declares the actions. It runs after all rules files, so a source may be declared further on."""

    def file(self, name: str | os.PathLike[str]) -> "TargetFile":
        """One of the files that this target makes, for use wherever a path to data is accepted."""
        return TargetFile(self, os.fspath(name))

    def part(self, name: str) -> "TargetPart":
        """One graph of this target's model, such as "encoder_model", for use as a source."""
        if not isinstance(name, str):
            raise self.rule.error(f'a part is named as in part("encoder_model"), not by {name!r}.')
        return TargetPart(self, name.removesuffix(".onnx"))


@frozen
class TargetPart:
    """One graph of a target's ONNX model."""

    target: Target
    name: str


@frozen
class TargetFile:
    """A file, or a folder, among a target's outputs."""

    target: Target
    name: str


Data: TypeAlias = str | os.PathLike[str] | TargetFile
"""A path, a URL, `hf://owner/name/file`, or `target.file(...)`."""
Source: TypeAlias = Target | TargetPart | Data
"""A target, a part of one, a target's name, or the location of a model."""


class Registry(Protocol):
    """The workspace's table of targets."""

    declared: dict[str, Target]

    def add(self, target: Target) -> None: ...

    def artifact(self, source: Target | str, user: "Rule", *, checked: bool = True) -> Artifact: ...


@frozen
class ProjectScope:
    """The project whose rules files are running."""

    root: Path
    project: str
    """The project's folder, relative to `root`."""
    registry: Registry
    locator: Locator
    origin: str | None = None
    """The origin to name in errors in place of a rules file, such as "command line"."""
    parsed_code: dict[str, Code] = field(default_factory=dict)
    """Each reference such as "tools/x.py:fn", parsed once. Thousands of targets may share one."""

    @cached_property
    def prefix(self) -> str:
        """The prefix that makes a name or a path of the project relative to the workspace."""
        return "" if self.project == "." else f"{self.project}/"


current_scope: ContextVar[ProjectScope] = ContextVar("current_scope")


def is_location(text: str) -> bool:
    """Whether a string that is given as a source is a path or a URL, and not a target's name."""
    return not text.startswith("//") and ("/" in text or text.lower().endswith(_MODEL_SUFFIXES))


def is_target(source: object) -> TypeGuard[Target | str]:
    """Whether a source is a target or a target's name."""
    return isinstance(source, Target) or (isinstance(source, str) and not is_location(source))


class Rule(KeywordChecker):
    """One call of a rule function. It checks the keywords, and collects the actions that are declared.

    Each rule function starts with `Rule(function, name, options, OptionsType)`.
    """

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
        """Why the target cannot be built on this machine, such as a package that is not installed."""
        self.actions: list[Action] = []
        self.warnings: list[str] = []
        self.samples: Output | None = None
        """The output of the action that reads the keyword `samples`, once that is declared."""
        self.libraries: dict[Library, None] = {}
        """The libraries that its models need. Each later action that may run one loads them."""
        self.unverified: dict[str, None] = {}
        """As `Artifact.unverified`. Each later check names them in its report."""
        self.checks_own_file = False
        """Whether its model is compared only with the file that it is a copy of."""
        self.source: Source | None = None
        self.reference: CalledSource | None = None
        """Its source as its first check calls it, once that is declared."""
        self._check_name()
        self.name = scope.prefix + name
        self._timeout: float | None = None
        self._depends: tuple[Glob, ...] = ()
        self.tags: tuple[str, ...] = ()
        if options:
            self._check_keywords(function, known)
            self._timeout = self.positive("timeout", options.get("timeout"))
            entries = as_list(options.get("depends"))
            self._depends = tuple(Glob(self.path("depends", entry)) for entry in entries)
            if (tags := options.get("tags")) is not None:
                self.tags = self._checked_tags(tags)

    @property
    def title(self) -> str:
        return f'{self.kind} "{self.name}" ({self.where})'

    @property
    def is_verified(self) -> bool:
        """The keyword `verify`."""
        return self.flag("verify", self.options.get("verify"), default=True)

    @property
    def source_rule(self) -> "Rule | None":
        """The rule of its `source`, if that is a target that has been loaded."""
        return self.named(self.source.target if isinstance(self.source, TargetPart) else self.source)

    def named(self, source: object) -> "Rule | None":
        """The rule of a target, or of a target's name in a project that has been loaded."""
        if isinstance(source, str) and not is_location(source):
            name = source[2:] if source.startswith("//") else self.scope.prefix + source
            source = self.scope.registry.declared.get(name)
        return source.rule if isinstance(source, Target) else None

    def error(self, message: str) -> UsageError:
        return UsageError(f"{self.title}: {message}")

    def warn(self, text: str) -> None:
        """Give the target a warning that follows from its declaration. A stage has `Job.warn`."""
        self.warnings.append(text)

    def declare(self, plan: Callable[[], Artifact], *, source: Source | None = None) -> Target:
        """Add the target to the workspace. `plan` declares its actions, and runs only if they are needed.

        `source` is the model that it stands in for, if that is a target or a file.
        """
        self.source = source

        def planned() -> Artifact:
            artifact = plan()
            has_unverified = self.unverified and artifact.is_model
            return replace(artifact, unverified=tuple(self.unverified)) if has_unverified else artifact

        target = Target(self.name, self, planned)
        self.scope.registry.add(target)
        return target

    def action(
        self,
        kind: str,
        args: StageArgs,
        *,
        preload: tuple[str, ...] = (),
        memory: Memory = _LIGHT,
        inspects: bool = False,
        is_timed: bool = False,
        gives_report: bool = True,
        twin: str = "",
    ) -> Action:
        """Declare an action that calls the stage that `args` names."""
        count = 1 + [action.kind for action in self.actions].count(kind)
        if kind == "verify" and gives_report and (self.unverified or self.checks_own_file):
            args = UnverifiedSourceArgs(
                inner=args, unverified=list(self.unverified), is_own_file=self.checks_own_file
            )
        if kind in _RUN_MODELS and self.libraries:
            args = WithLibrariesArgs(inner=args, libraries=[library.arg for library in self.libraries])
        action = Action(
            kind,
            args.stage,
            args,
            target=self.name,
            label=kind if count == 1 else f"{kind}-{count}",
            project=self.scope.project,
            depends=self._depends,
            preload=preload,
            known_packages=known_packages(preload),
            memory=memory,
            timeout=self._timeout,
            inspects=inspects,
            is_timed=is_timed,
            twin=twin,
        )
        self.actions.append(action)
        return action

    def artifact(self, source: Target | str) -> Artifact:
        """The outputs of another target, which becomes a source of this one. Call it from `plan`."""
        artifact = self.scope.registry.artifact(source, self)
        self.unverified |= dict.fromkeys(artifact.unverified)
        return artifact

    def torch_model(self, source: object) -> TorchModel | None:
        """The PyTorch model behind `source`, if that is an `export` target. Call it from `plan`.

        Unlike `artifact`, it does not make this target wait for that one's ONNX model or its check.
        """
        if is_target(source):
            artifact = self.scope.registry.artifact(source, self, checked=False)
            self.unverified |= dict.fromkeys(artifact.unverified)
            return artifact.torch
        return None

    def path(self, keyword: str, value: object) -> str:
        """Check a path that is relative to the project, and make it relative to the workspace."""
        if isinstance(value, str) and is_plain(value):
            return self.scope.prefix + value
        if not isinstance(value, str | os.PathLike) or not os.fspath(value) or "\0" in os.fspath(value):
            raise self.error(f"{keyword} must be a path, not {value!r}.")
        root = self.scope.root
        return workspace_path(root, root / self.scope.project / os.path.expanduser(value))

    def code(self, keyword: str, reference: object) -> Code:
        """A reference to the user's code: "file.py:name" or "package.module:name"."""
        if isinstance(reference, str) and reference in self.scope.parsed_code:
            return self.scope.parsed_code[reference]
        code = self.scope.parsed_code[str(reference)] = self._parse_code(keyword, reference)
        return code

    def script(self, keyword: str, value: object) -> Code:
        """A file or folder of the user's code. The stage's imports from it are recorded as it runs."""
        path = self.path(keyword, value)
        return Code(self._from_project(path), path)

    def is_installed(self, module: str) -> bool:
        return self.scope.locator.find(module, [BASE]) is not None

    def require(self, extra: str, *modules: str) -> None:
        """Make a build of this target fail unless `modules`, which come with that extra, are installed."""
        if missing := [module for module in modules if not self.is_installed(module)]:
            self.unmet = needs_extra("it", " and ".join(missing), extra)

    def _parse_code(self, keyword: str, reference: object) -> Code:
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

    def _from_project(self, path: str) -> str:
        return path if os.path.isabs(path) else os.path.relpath(path, self.scope.project)

    def _check_name(self) -> None:
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise self.error(
                "a name is up to 200 letters, digits, _, - and ., and starts with a letter or a digit."
            )
        if is_location(self.name):
            raise self.error("that name reads as the location of a model. Leave out the extension.")

    def _checked_tags(self, tags: object) -> tuple[str, ...]:
        names = as_unordered_list(tags)
        for tag in names:
            if not isinstance(tag, str) or not tag.strip():
                raise self.error(f'tags must be a list of names such as ["mobile"], but it has {tag!r}.')
        return tuple(sorted(set(names)))

    def _check_keywords(self, function: Callable[..., Target], known: type[Any]) -> None:
        for keyword in self.options:
            if keyword not in known.__optional_keys__:
                code = function.__code__
                own = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount]
                valid = [*own, *sorted(known.__optional_keys__)]
                hint = suggest(keyword, valid) or f" It takes: {', '.join(valid)}."
                raise self.error(f'unknown keyword "{keyword}".{hint}')


def _caller(root: Path) -> str:
    """The file and line that called the rule, or the user's own rule around it: a function with arguments."""
    frame = sys._getframe(2)  # The rule function: it called `Rule`, which called this.
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("modelmake."):
        frame = frame.f_back
    line = frame
    while frame.f_back and _takes_arguments(frame.f_code):
        # A comprehension has a frame of its own, whose line is the more exact one.
        is_call = frame.f_code.co_varnames[0] != ".0"
        frame = frame.f_back
        if is_call:
            line = frame
    return f"{_spelled(root, line.f_code.co_filename)}:{line.f_lineno}"


def _takes_arguments(code: CodeType) -> bool:
    return bool(code.co_argcount or code.co_kwonlyargcount or code.co_flags & (CO_VARARGS | CO_VARKEYWORDS))


_spelled = lru_cache(maxsize=16)(workspace_path)
