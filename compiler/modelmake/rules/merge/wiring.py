"""Reads the keywords of `merge` that connect parts, as far as that can be done without their graphs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from modelmake.core.base.errors import suggest
from modelmake.rules.base.keyword_checker import as_list
from modelmake.rules.base.rule import Rule
from modelmake.stage_args.merge import ChosenOutput, Link, PartValue


class Wiring:
    """Parses `io_maps`, `connect` and `outputs`. `keys` are the names by which they refer to the parts."""

    def __init__(self, rule: Rule, keys: Sequence[str]) -> None:
        self._rule = rule
        self._keys = keys

    def links(self, io_maps: object, connect: object) -> list[Link]:
        if io_maps is not None and connect is not None:
            raise self._rule.error("give io_maps or connect, not both.")
        if connect is not None:
            return self._connect(connect)
        if io_maps is not None:
            return self._io_maps(io_maps)
        return [((part, None), (part - 1, None)) for part in range(1, len(self._keys))]

    def order(self, links: Sequence[Link]) -> list[int]:
        """The positions of the parts, each after those that feed it, and otherwise as listed."""
        feeders: list[set[int]] = [set() for _ in self._keys]
        for (part, _), source in links:
            if not isinstance(source, str):
                feeders[part].add(source[0])
        order: dict[int, None] = {}
        while len(order) < len(feeders):
            waiting = [part for part in range(len(feeders)) if part not in order]
            ready = next((part for part in waiting if feeders[part] <= order.keys()), None)
            if ready is None:
                path = [waiting[0]]
                while path[-1] not in path[:-1]:
                    path.append(min(feeders[path[-1]] - order.keys()))
                cycle = " → ".join(self._keys[part] for part in reversed(path[path.index(path[-1]) :]))
                raise self._rule.error(f"connect makes a cycle: {cycle}.\nRemove one of these connections.")
            order[ready] = None
        return list(order)

    def outputs(self, outputs: object) -> list[ChosenOutput] | None:
        if outputs is None:
            return None
        entries: list[tuple[Any, Any]] = []
        if isinstance(outputs, Mapping):
            entries = [(new or "", old) for new, old in outputs.items()]
        elif isinstance(outputs, str | list | tuple):
            entries = [(None, old) for old in as_list(outputs)]
        if not entries or not all(_is_text(old) and (new is None or _is_text(new)) for new, old in entries):
            raise self._rule.error(
                f'outputs must be like ["net.output"] or {{"features": "net.output"}}, not {outputs!r}.'
            )
        if twice := [old for index, (new, old) in enumerate(entries) if (new, old) in entries[:index]]:
            raise self._rule.error(f'outputs lists "{twice[0]}" twice.')
        return [(new, (old not in self._keys and self._port(old)) or (None, old)) for new, old in entries]

    def _connect(self, connect: object) -> list[Link]:
        if not isinstance(connect, Mapping) or not all(map(_is_text, [*connect, *connect.values()])):
            raise self._rule.error(f'connect must be like {{"head.x": "trunk.features"}}, not {connect!r}.')
        links: list[Link] = []
        for taker, giver in connect.items():
            source = self._port(giver) or (self._known_port(giver) if "." in giver else giver)
            links.append((self._known_port(taker), source))
        return links

    def _io_maps(self, io_maps: object) -> list[Link]:
        joints = len(self._keys) - 1
        if not isinstance(io_maps, list | tuple) or len(io_maps) != joints:
            raise self._rule.error(
                f"io_maps must have one list of (output, input) pairs for each joint, {joints} here, "
                f"not {io_maps!r}."
            )
        links: list[Link] = []
        for part, entry in enumerate(io_maps):
            pairs = entry.items() if isinstance(entry, Mapping) else entry
            for pair in pairs if isinstance(pairs, Iterable) else [pairs]:
                if not isinstance(pair, list | tuple) or len(pair) != 2 or not all(map(_is_text, pair)):
                    raise self._rule.error(
                        f"io_maps[{part}] must be a list of (output, input) pairs, not {entry!r}."
                    )
                if any(taker == (part + 1, pair[1]) for taker, _ in links):
                    raise self._rule.error(f'io_maps[{part}] connects the input "{pair[1]}" twice.')
                links.append(((part + 1, pair[1]), (part, pair[0])))
        return links

    def _port(self, text: str) -> PartValue | None:
        """Read "part.name" or "part". Both may hold dots themselves, so the longest key wins."""
        matches = [key for key in self._keys if f"{text}.".startswith(f"{key}.")]
        if not matches:
            return None
        key = max(matches, key=len)
        if self._keys.count(key) > 1:
            raise self._rule.error(f'"{text}" is ambiguous: "{key}" is a part twice.\nGive parts as a dict.')
        return self._keys.index(key), text[len(key) + 1 :] or None

    def _known_port(self, text: str) -> PartValue:
        if port := self._port(text):
            return port
        part = text.partition(".")[0]
        raise self._rule.error(
            f'connect has "{text}", but no part is called "{part}".{suggest(part, self._keys)}\n'
            f"The parts are: {', '.join(self._keys)}."
        )


def _is_text(value: object) -> bool:
    return isinstance(value, str) and value != ""
