"""Settles what feeds each part and what the composite exposes, in the parts' own names."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import onnx

from modelmake.core.base.errors import StageError, suggest
from modelmake.stage_args.merge import ChosenOutput, Link
from modelmake.stages.onnx.scopes import defined_names, stored_names


class Port(NamedTuple):
    """A value of one part: an output, an input or anything between."""

    part: int
    name: str


@dataclass(frozen=True)
class Wiring:
    order: list[int]
    """The parts, each after those that feed it."""
    feeds: list[dict[str, Port | str]]
    """For each part's inputs, the port or the composite's input that gives it."""
    inputs: list[str]
    outputs: dict[str, Port]

    def taken_from(self, part: int) -> list[str]:
        """The values of a part that other parts read, or that the composite gives."""
        sources = [*(source for feed in self.feeds for source in feed.values()), *self.outputs.values()]
        return list(dict.fromkeys(s.name for s in sources if isinstance(s, Port) and s.part == part))

    def origin(self, source: Port | str) -> Port | str:
        """Follow a port that is its part's input back to where the value is made."""
        while isinstance(source, Port) and source.name in self.feeds[source.part]:
            source = self.feeds[source.part][source.name]
        return source

    def encode(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def decode(cls, data: Mapping[str, Any]) -> "Wiring":
        feeds = [
            {name: s if isinstance(s, str) else Port(*s) for name, s in f.items()} for f in data["feeds"]
        ]
        return cls(data["order"], feeds, data["inputs"], {n: Port(*p) for n, p in data["outputs"].items()})


class Part:
    """The names that one part offers."""

    def __init__(self, label: str, prefix: str, graph: onnx.GraphProto) -> None:
        self.label = label
        self.prefix = prefix
        self.inputs = [value.name for value in graph.input]
        self.outputs = list(dict.fromkeys(value.name for value in graph.output))
        self.defaulted = set(stored_names(graph)).intersection(self.inputs)
        self.values = set(defined_names(graph))

    def input(self, name: str | None) -> str:
        required = [known for known in self.inputs if known not in self.defaulted]
        return name if name is not None and name in self.inputs else self._choose("input", name, required)

    def value(self, name: str | None) -> str:
        return (
            name if name is not None and name in self.values else self._choose("output", name, self.outputs)
        )

    def _choose(self, role: str, name: str | None, known: Sequence[str]) -> str:
        listed = f"Its {role}s are: {', '.join(known) or 'none'}."
        if name is not None:
            raise StageError(f'"{self.label}" has no {role} "{name}".{suggest(name, known)}\n{listed}')
        if role in known or len(known) == 1:
            return role if role in known else known[0]
        raise StageError(
            f'cannot tell which {role} of "{self.label}" to connect: none is named "{role}".\n'
            f"{listed}\nName the connection in io_maps or connect."
        )


def wire(
    parts: Sequence[Part],
    order: Sequence[int],
    links: Sequence[Link],
    chosen: Sequence[ChosenOutput] | None,
    prefix_io: bool,
) -> Wiring:
    """Settle the source of each part's inputs, and the composite's inputs and outputs."""
    sources: dict[Port, Port | str] = {}
    for (part, name), source in links:
        origin = source if isinstance(source, str) else Port(source[0], parts[source[0]].value(source[1]))
        port = Port(part, parts[part].input(name))
        if sources.setdefault(port, origin) != origin:
            raise StageError(f"{parts[part].label}.{port.name} is connected twice.\nGive it one source.")
    inputs = [Port(index, name) for index, part in enumerate(parts) for name in part.inputs]
    outputs: list[tuple[str | None, Port]]
    if chosen is None:
        every = [Port(index, name) for index, part in enumerate(parts) for name in part.outputs]
        connected = set(sources.values())
        outputs = [(None, port) for port in every if port not in connected]
    else:
        outputs = [(new, _find(parts, sources, *reference)) for new, reference in chosen]

    unnamed = [port for port in inputs if port not in sources] + [port for new, port in outputs if not new]
    given = {name for name in (*sources.values(), *(new for new, _ in outputs)) if isinstance(name, str)}
    names = _public_names(parts, unnamed, given, prefix_io)
    feeds: list[dict[str, Port | str]] = [{} for _ in parts]
    for port in inputs:
        feeds[port.part][port.name] = sources[port] if port in sources else names[port]
    exposed = dict.fromkeys(source for feed in feeds for source in feed.values() if isinstance(source, str))
    wiring = Wiring(list(order), feeds, list(exposed), {})
    for new, port in outputs:
        name = new or names[port]
        if name in wiring.outputs or (name in exposed and wiring.origin(port) != name):
            raise StageError(f'two of the inputs and outputs are named "{name}".\nRename one in outputs.')
        wiring.outputs[name] = port
    return wiring


def _find(
    parts: Sequence[Part], sources: Mapping[Port, Port | str], part: int | None, name: str | None
) -> Port:
    """The port that an entry of `outputs` means. Of equal bare names, one that feeds nothing comes first."""
    if part is not None:
        return Port(part, parts[part].value(name))
    assert name
    every = [Port(index, output) for index, each in enumerate(parts) for output in each.outputs]
    named = [port for port in every if name in (port.name, parts[port.part].prefix + port.name)]
    found = [port for port in named if port not in sources.values()] or named
    if len(found) == 1:
        return found[0]
    spelled = [f"{parts[port.part].label}.{port.name}" for port in found or every]
    if found:
        raise StageError(f'"{name}" in outputs is ambiguous.\nWrite one of: {", ".join(spelled)}.')
    hint = suggest(name, [*spelled, *(port.name for port in every)])
    raise StageError(f'no part has an output "{name}".{hint}\nThe outputs are: {", ".join(spelled)}.')


def _public_names(
    parts: Sequence[Part], ports: Sequence[Port], given: set[str], prefix_io: bool
) -> dict[Port, str]:
    """Plain names where they are unique. A composite part's plain name can equal a prefixed one."""
    prefixed = {port: parts[port.part].prefix + port.name for port in ports}
    names = dict(prefixed) if prefix_io else {port: port.name for port in ports}
    while True:
        counts = Counter([*names.values(), *given])
        clashing = [port for port, name in names.items() if counts[name] > 1]
        if not clashing:
            return names
        if all(names[port] == prefixed[port] for port in clashing):
            raise StageError(
                f'two of the inputs and outputs are named "{names[clashing[0]]}".\nChoose other prefixes.'
            )
        names.update({port: prefixed[port] for port in clashing})
