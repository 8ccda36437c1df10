"""An action's key: the hash of its declared inputs. An explanation is the difference of the same inputs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from modelmake.core.base.hashing import hash_json, literal
from modelmake.core.graph import action as declared
from modelmake.core.graph.action import Action, Output
from modelmake.core.inputs.reads import Read
from modelmake.core.inputs.reads.environment import MachineRead, PinRead
from modelmake.core.inputs.reads.files import ConfigRead, FileRead

ENGINE_CONTRACT = 1
"""The version of how any stage is called and its reads are recorded. Raising it makes every record miss."""


class InputValue(NamedTuple):
    """One input as it counts in a key."""

    kind: str
    value: str
    name: str = ""
    """What to call it in an explanation. It is not part of the key."""


InputValues: TypeAlias = dict[str, InputValue]
"""An action's inputs, by where they stand among its arguments."""


def key_of(action: Action, inputs: InputValues) -> str:
    return hash_json([action.stage, [(where, kind, value) for where, (kind, value, _) in inputs.items()]])


class Resolver:
    """Works out an action's inputs. In this base class a read resolves to "", and an output to its name.

    That gives the part of a key that the rules alone decide, at no cost in files. If that part is unchanged,
    and so are the values of the reads and outputs, the key is unchanged. The no-op path relies on this.
    `InputResolver` gives the real values.
    """

    def read(self, kind: type[Read], name: str) -> str:
        """The value of a read."""
        return ""

    def output(self, output: Output, member: str | None = None) -> str | None:
        """The hash of an output, or of the files that are extracted from it. None if it is not known yet."""
        return f"{output.action.name}:{output.name}"

    def is_folder(self, path: str) -> bool:
        return False

    def files(self, pattern: str) -> Sequence[str]:
        return ()

    def inputs(self, action: Action) -> InputValues:
        """The action's inputs, less those that come from an output that is not known yet."""
        inputs = {where: InputValue(kind, value, name) for where, kind, value, name in self.rows(action)}
        return inputs | {"contract": InputValue("contract", f"{ENGINE_CONTRACT}.{action.args.contract or 0}")}

    def rows(self, action: Action) -> Iterator[tuple[str, str, str, str]]:
        """Each input as a plain tuple: where it stands, and the fields of its `InputValue`."""
        for where, leaf in action.leaves.items():
            match leaf:
                case _ if not isinstance(leaf, declared.Input):
                    yield where, "data", literal(leaf), ""
                case declared.File() if not self.is_folder(leaf.path):
                    yield where, "path", repr(leaf.path), ""
                    yield f"{where}/", "file", self.read(FileRead, leaf.path), leaf.path
                case declared.Code():
                    yield where, "data", repr(f"{action.project}/{leaf.reference}".removeprefix("./")), ""
                case declared.Extracted():
                    if value := self.output(leaf.output, leaf.member):
                        yield where, "extracted", f"{leaf.member}:{value}", leaf.member
                case Output():
                    if value := self.output(leaf):
                        yield where, "output", value, ""
                case declared.Consulted():
                    yield where, "consulted", "", f"{leaf.output.action.name}:{leaf.output.name}"
                case declared.File(pattern) | declared.Glob(pattern):
                    yield where, "path", repr(pattern), ""
                    for path in self.files(pattern):
                        yield f"{where}/{path}", "file", self.read(FileRead, path), path
                case declared.Program(path):
                    yield where, "file", self.read(FileRead, path), path
                case declared.Config(path):
                    yield where, "data", self.read(ConfigRead, path), path
                case declared.Pin(location):
                    yield where, "pin", self.read(PinRead, location), location
                case declared.Machine(feature):
                    yield where, "machine", self.read(MachineRead, feature), feature
                case _:
                    assert isinstance(leaf, declared.Label)
