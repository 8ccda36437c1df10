"""Puts the difference between two runs of an action into words."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from modelmake.core.base.errors import DamageError
from modelmake.core.graph.action import Action, Output, output_of
from modelmake.core.inputs.keys import InputValue, InputValues
from modelmake.core.inputs.reads import MISSING, parse_python, parts_of
from modelmake.core.store.blobs import Store
from modelmake.core.store.records import ReadSet

_ABSENT = object()


def summarize(causes: Sequence[str], most: int = 3) -> str | None:
    more = f"; and {len(causes) - most} more" if len(causes) > most else ""
    return "; ".join(causes[:most]) + more or None


class Comparison:
    """`causes_of` tells why an upstream action's output is not what it was."""

    def __init__(self, action: Action, store: Store, causes_of: Callable[[Action], Sequence[str]]) -> None:
        self._action = action
        self._store = store
        self._causes_of = causes_of

    def inputs(self, old: InputValues, new: InputValues) -> Iterator[str]:
        for where in new | old:
            before, after = old.get(where), new.get(where)
            if before and after and before[:2] == after[:2]:
                continue
            output = output_of(self._action.leaves.get(where))
            if output and before and after:
                yield from self._output(output, before.value, after.value)
            elif not output or after:
                yield from _input(where, before, after)

    def read_set(self, old: ReadSet, new: ReadSet, notes: Mapping[str, str]) -> Iterator[str]:
        # The user's own files say most, so they come before versions.
        for read in sorted(old, key=lambda read: read.startswith(("package:", "modelmake:", "python:"))):
            if old[read] == new[read]:
                continue
            causes = [_read(read, old[read], new[read])]
            if read.startswith("member:") and (
                output := output_of(self._action.leaves.get(parts_of(read)[0]))
            ):
                causes = self._output(output, old[read], new[read])
            yield from (f"{cause} ({notes[read]})" if notes.get(read) else cause for cause in causes)

    def _output(self, output: Output, old: str, new: str) -> list[str]:
        if output.unit:
            with suppress(DamageError):
                before, after = self._store.bundle(old), self._store.bundle(new)
                names = dict.fromkeys([*after.files, *before.files])
                changed = [name for name in names if before.member(name) != after.member(name)]
                if changed:
                    return [f"{output.label}: {len(changed)} of {len(names)} {output.unit} changed"]
        return list(self._causes_of(output.action)) or [f"{output.label or output.action.target} changed"]


def _input(where: str, old: InputValue | None, new: InputValue | None) -> Iterator[str]:
    entry = new or old
    assert entry
    if entry.kind == "file":
        yield _file(entry.name, old.value if old else MISSING, new.value if new else MISSING)
    elif entry.kind == "machine" and old and new:
        yield f"this machine's {entry.name}: {old.value or 'none'} → {new.value or 'none'}"
    elif entry.kind == "pin":
        yield f"{entry.name}: pin {(old and old.value[:19]) or 'none'} → {(new and new.value[:19]) or 'none'}"
    elif old and new and {old.kind, new.kind} <= {"data", "path"}:
        from ast import literal_eval

        try:
            before, after = (literal_eval(parse_python(side.value, "eval")) for side in (old, new))
            changes = list(_data("" if new.name else where, before, after))
        except (ValueError, SyntaxError):
            changes = []
        prefix = f"{new.name}: " if new.name else ""
        yield from [prefix + change for change in changes] or [f"{new.name or where} changed"]
    else:
        yield f"{where} {'changed' if old and new else 'was added' if new else 'was removed'}"


def _data(where: str, old: Any, new: Any) -> Iterator[str]:
    if repr(old) == repr(new):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        if old == new and list(old) != list(new):
            yield f"the order of {where or 'its keys'} changed"
        for key in new | old:
            yield from _data(
                f"{where}.{key}" if where else str(key), old.get(key, _ABSENT), new.get(key, _ABSENT)
            )
    else:
        yield f"{where} {_short(old)} → {_short(new)}"


def _short(value: object) -> str:
    text = "(not set)" if value is _ABSENT else repr(value)
    return text if len(text) <= 60 else text[:59] + "…"


def _file(name: str, old: str, new: str) -> str:
    return f"{name} {'was added' if old == MISSING else 'was removed' if new == MISSING else 'changed'}"


def _read(read: str, old: str, new: str) -> str:
    kind, _, name = read.partition(":")
    match kind:
        case "package" | "python":
            return f"{name or 'Python'} {old} → {new}"
        case "modelmake":
            return "modelmake itself changed"
        case "loose":
            return f"the installed module {name} changed"
        case "import":
            return f"import {parts_of(read)[0]}: {old} → {new}"
        case "env":
            return f"the environment variable {name} changed"
        case "environment":
            return "the environment changed, and the code scans it"
        case "listing":
            return f"the list of files in {name} changed"
        case "size" if MISSING not in (old, new):
            return f"the size of {name} changed"
        case "link":
            return f"the link {name} changed"
        case "twin":
            return f"{parts_of(read)[1]} changed"
    return _file(name, old, new)
