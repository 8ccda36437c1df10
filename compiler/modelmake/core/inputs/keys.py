"""An action's key: the hash of its declared inputs. An explanation is the difference of the same inputs."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from modelmake.core.base.hashing import hash_json, literal
from modelmake.core.graph import action as declared
from modelmake.core.graph.action import Action, Output
from modelmake.core.inputs.reads import Read
from modelmake.core.inputs.reads.environment import MachineRead, PinRead
from modelmake.core.inputs.reads.files import ConfigRead, FileRead, GlobRead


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
    """Works out an action's inputs. This base class leaves each read and output standing for itself.

    That gives the part of a key that the rules alone decide, at no cost in files. If that part is unchanged,
    and so are the values of the reads and outputs, the key is unchanged. The no-op path relies on this.
    `InputResolver` gives the real values.
    """

    def read(self, read: Read) -> str:
        return read

    def output(self, output: Output, member: str | None = None) -> str | None:
        """The hash of an output, or of the files that are extracted from it. None if it is not known yet."""
        return f"{output.action.name}:{output.name}"

    def is_folder(self, path: str) -> bool:
        return False

    def files(self, glob: GlobRead) -> Sequence[str]:
        return ()

    def inputs(self, action: Action) -> InputValues:
        """The action's inputs, less those that come from an output that is not known yet."""
        inputs = {}
        for where, leaf in action.leaves.items():
            match leaf:
                case _ if not isinstance(leaf, declared.Input):
                    inputs[where] = InputValue("data", literal(leaf))
                case declared.File() if not self.is_folder(leaf.path):
                    inputs[where] = InputValue("path", repr(leaf.path))
                    inputs[f"{where}/"] = self._file(leaf.path)
                case declared.Code():
                    reference = f"{action.project}/{leaf.reference}".removeprefix("./")
                    inputs[where] = InputValue("data", repr(reference))
                case declared.Extracted():
                    if value := self.output(leaf.output, leaf.member):
                        inputs[where] = InputValue("extracted", f"{leaf.member}:{value}", leaf.member)
                case Output():
                    if value := self.output(leaf):
                        inputs[where] = InputValue("output", value)
                case declared.Consulted():
                    inputs[where] = InputValue("consulted", "")
                case declared.File(pattern) | declared.Glob(pattern):
                    inputs[where] = InputValue("path", repr(pattern))
                    inputs |= {
                        f"{where}/{path}": self._file(path) for path in self.files(GlobRead.of(pattern))
                    }
                case declared.Program(path):
                    inputs[where] = self._file(path)
                case declared.Config(path):
                    inputs[where] = InputValue("data", self.read(ConfigRead.of(path)), path)
                case declared.Pin(location):
                    inputs[where] = InputValue("pin", self.read(PinRead.of(location)), location)
                case declared.Machine(feature):
                    inputs[where] = InputValue("machine", self.read(MachineRead.of(feature)), feature)
                case _:
                    assert isinstance(leaf, declared.Label)
        return inputs

    def _file(self, path: str) -> InputValue:
        return InputValue("file", self.read(FileRead.of(path)), path)
