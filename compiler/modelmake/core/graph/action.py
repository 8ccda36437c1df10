"""Actions, and the inputs that can stand among their arguments.

An action calls `stage(job, args)` in a worker. `args` is a `StageArgs`, whose fields hold plain data in
dicts, lists and tuples, with inputs at any depth. Each kind of input says how it counts in the key, and what
the stage receives for it. Paths are relative to the workspace, or absolute for what lies outside it.
"""

from collections.abc import Container, Iterable, Mapping
from dataclasses import field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, ClassVar, Generic, NoReturn, Self, TypeVar, cast, dataclass_transform

from modelmake.core.base.frozen import frozen
from modelmake.core.base.toposort import toposort
from modelmake.core.store.bundle import Bundle

T = TypeVar("T", covariant=True)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class StageArgs:
    """The base of the typed, immutable objects that a rule passes to a stage. They may hold one another.

    A subclass declares its fields as a dataclass does. Unlike one, it costs nothing to import.
    """

    stage: ClassVar[str]
    """The function that takes them, as "module:function". Only the outermost object needs one."""
    contract: ClassVar[int | None] = None
    """A version that stands for the stage's code in the key, so that its results outlive a release.

    Raise it when the same arguments and reads may give other outputs than before. A stage without one is
    keyed on the files of modelmake that it ran.
    """

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    @property
    def reads_only_the_store(self) -> bool:
        """Whether the stage runs no code but ours, on bundles.

        That spares it the kernel's tracking, and a process of its own.
        """
        return False

    @property
    def is_check(self) -> bool:
        """Whether it gives only a report. No manifest lists its reads, so more may be noted than it made."""
        return False

    @property
    def loads_stored_models(self) -> bool:
        """Whether it loads stored models before the user's code. It gets an untracked thread for that."""
        return False

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return type(self)(**vars(self) | changes)


class Input(Generic[T]):
    """An argument whose value is known only when the build runs. The stage receives a `T` in its place."""

    @property
    def arg(self) -> T:
        """This input, typed as what the stage receives, so that mypy can check it against a `StageArgs`."""
        return cast(T, self)


@frozen
class File(Input[Path]):
    """A file, keyed on its content, or a folder, keyed on its files. Arrives as a `Path`."""

    path: str


@frozen
class Program(Input[Path]):
    """An executable, keyed on its content but not on where it is installed. Arrives as a `Path`."""

    path: str


@frozen
class Glob(Input[list[Path]]):
    """The files that match, keyed on their paths and content. Arrives as a sorted `list[Path]`."""

    pattern: str


@frozen
class Config(Input[dict[str, Any]]):
    """A YAML, JSON or TOML file, keyed on its parsed value. Arrives as a `dict` sorted by key."""

    path: str


@frozen
class Code(Input[str]):
    """A reference to the user's code, such as "models/net.py:Net". Arrives as that `str`.

    Only the reference is in the key. The modules behind it are recorded as the stage imports them.
    """

    reference: str
    file: str | None


@frozen
class Pin(Input[str | None]):
    """The lock file's pin for a download. Arrives as a `str`, or as None if there is none yet.

    The stage gives an output "pin" whose data is `{"pin": ...}`, and that goes into the lock file.
    """

    location: str


@frozen
class Machine(Input[str]):
    """A feature of this machine, such as "gpu", as `machine.describe` gives it. Arrives as that `str`."""

    feature: str


@frozen
class Label(Input[str]):
    """Text that cannot alter the outputs, such as a name for errors. It is in no key. Arrives as a `str`.

    A warning must not quote it: the record that holds the warning also serves actions with another label.
    """

    text: str


@frozen
class Output(Input[Bundle]):
    """Another action's output, keyed on its hash. Arrives as a `Bundle`.

    With a `unit`, a change is explained by counting files: "<label>: 2 of 320 <unit> changed".
    """

    action: "Action"
    name: str
    label: str | None = None
    unit: str | None = None

    def __reduce__(self) -> tuple[type["Output"], tuple[object, ...]]:
        """Pickle it without its action's arguments, which would bring along everything upstream."""
        return Output, (replace(self.action, args=StageArgs()), self.name, self.label, self.unit)


@frozen
class Consulted(Input[Bundle]):
    """An output that is keyed only on the parts that the stage passes to `Job.consult`."""

    output: Output


@frozen
class Extracted(Input[Path]):
    """A private copy of one file or folder of an output, keyed on that alone. Arrives as a `Path`.

    With no `member`, it is a folder of all the output's files.
    """

    output: Output
    member: str = ""


@frozen
class Memory:
    """A first guess at an action's peak memory, until a run has measured it."""

    base: int = 64 << 20
    per_input_byte: float = 0.0


@frozen
class Action:
    """A pure function from `args` to named bundles. Only `stage`, `args` and `depends` are in its key."""

    kind: str
    stage: str
    args: StageArgs
    target: str
    """The target that declares it."""
    label: str
    """Its name among that target's actions."""
    project: str = "."
    """The folder that it runs in."""
    depends: tuple[Glob, ...] = ()
    """Files that it reads in ways that cannot be seen."""
    preload: tuple[str, ...] = ()
    """Modules that a fork server imports, in this order, once for all the actions that name them."""
    known_packages: Mapping[str, str | None] = field(default_factory=dict, compare=False)
    """Packages that are safe to import ahead of the user's code, each with a module to preload, or None."""
    memory: Memory = field(default=Memory())
    timeout: float | None = None
    inspects: bool = False
    """Whether it only unpacks a file, so that `explain` may run it to see what changed inside."""
    is_timed: bool = False
    """Whether its result is a time. It then runs alone on this machine, and never goes to a remote."""
    twin: str = ""
    """The name of an action with the same inputs, whose last result explains this one's first run."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __getitem__(self, name: str) -> Output:
        return Output(self, name)

    def __repr__(self) -> str:
        return f"<Action {self.name}>"

    @property
    def name(self) -> str:
        """What identifies it in a checkout, from one build to the next."""
        return f"{self.target}:{self.label}"

    @property
    def leaves(self) -> Mapping[str, Any]:
        """Its inputs, and the plain data between them, by where they stand: "weights.0.tensors".

        Only those of recent actions are kept. Keeping all would cost a large no-op a tenth more memory.
        """
        return _leaves(self)

    @cached_property
    def upstream(self) -> tuple["Action", ...]:
        """The actions whose outputs it takes."""
        outputs = (output_of(leaf) for leaf in self.leaves.values())
        return tuple(dict.fromkeys(output.action for output in outputs if output))


def optional_arg(value: Input[T] | None) -> T | None:
    """`value.arg`, for an input that may be absent."""
    return None if value is None else value.arg


def actions_for(outputs: Iterable[Output], done: Container[Action] = ()) -> list[Action]:
    """The actions that make `outputs`, and all upstream of them up to those that are `done`, in order."""
    return toposort((output.action for output in outputs), lambda action: action.upstream, done)


def output_of(leaf: object) -> Output | None:
    """The upstream output that an argument stands for, if any."""
    if isinstance(leaf, Consulted | Extracted):
        return leaf.output
    return leaf if isinstance(leaf, Output) else None


def substitute(value: Any, values: Mapping[str, Any], where: str = "") -> Any:
    """Rebuild arguments with each input replaced by its entry in `values`, keyed as `Action.leaves`."""
    if isinstance(value, Input):
        return values[where]
    if not _has_parts(value):
        return value
    rebuilt = {key: substitute(item, values, _below(where, key)) for key, item in _items(value)}
    if isinstance(value, StageArgs):
        return type(value)(**rebuilt)
    return rebuilt if isinstance(value, Mapping) else list(rebuilt.values())


@lru_cache(maxsize=128)
def _leaves(action: Action) -> Mapping[str, Any]:
    leaves: dict[str, Any] = {}
    _add_leaves(leaves, "", action.args)
    for glob in action.depends:
        leaves[f"depends:{glob.pattern}"] = glob
    return leaves


def _add_leaves(leaves: dict[str, Any], where: str, value: Any) -> None:
    for key, item in _items(value):
        place = _below(where, key)
        if isinstance(item, Input) or not _has_parts(item):
            leaves[place] = item
            continue
        if isinstance(item, StageArgs):
            # Two classes may have the same fields, and a stage may treat them differently.
            leaves[place] = type(item).__name__
        _add_leaves(leaves, place, item)


def _below(where: str, key: object) -> str:
    if not where:
        return str(key)
    return f"{where}[{key!r}]" if "." in str(key) else f"{where}.{key}"


def _has_parts(value: Any) -> bool:
    """Whether a value is keyed part by part. Plain data is keyed whole."""
    if isinstance(value, dict):
        return any(map(_has_parts, value.values()))
    if isinstance(value, (list, tuple)):
        return any(map(_has_parts, value))
    return isinstance(value, (Input, StageArgs))


def _items(value: Any) -> Iterable[tuple[Any, Any]]:
    """The parts of a value that has some, each with its name, key or position."""
    if isinstance(value, StageArgs):
        return vars(value).items()
    return value.items() if isinstance(value, dict) else enumerate(value)
