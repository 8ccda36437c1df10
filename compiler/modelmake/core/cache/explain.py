"""Explains a cache miss: puts the difference between two runs of an action into words."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import zip_longest
from typing import Any

from modelmake.core.base.errors import DamageError
from modelmake.core.base.hashing import MISSING
from modelmake.core.graph.action import Action, Output, output_of
from modelmake.core.inputs.keys import InputValue, InputValues
from modelmake.core.inputs.reads import parse_read
from modelmake.core.inputs.reads.code import ModelmakeRead, PackageRead
from modelmake.core.inputs.reads.members import MemberRead
from modelmake.core.inputs.syntax import parse_python
from modelmake.core.store.blobs import Store
from modelmake.core.store.records import ReadSet

_ABSENT = object()
_LONGEST = 60


def summarize(causes: Sequence[str], most: int = 3) -> str | None:
    """The first few causes, on one line."""
    more = f"; and {len(causes) - most} more" if len(causes) > most else ""
    return "; ".join(causes[:most]) + more or None


class Comparison:
    """Compares two runs of one action. `causes_of` gives the reasons why an upstream action ran."""

    def __init__(
        self, action: Action, store: Store, causes_of: Callable[[Action], Sequence[str]] = lambda _: ()
    ) -> None:
        self._leaves = action.leaves
        self._store = store
        self._causes_of = causes_of

    def inputs(self, old: InputValues, new: InputValues) -> Iterator[str]:
        for where in new | old:
            before, after = old.get(where), new.get(where)
            if before and after and before[:2] == after[:2]:
                continue
            output = output_of(self._leaves.get(where))
            if output and before and after:
                yield from self._output(output, before.value, after.value)
            elif not output or after:
                yield from _input(where, before, after)

    def read_set(self, old: ReadSet, new: ReadSet, notes: Mapping[str, str]) -> Iterator[str]:
        changed = [parse_read(read) for read in old if old[read] != new[read]]
        # The user's own files say most, so they come before versions.
        for read in sorted(changed, key=lambda read: isinstance(read, PackageRead | ModelmakeRead)):
            causes = [read.describe_change(old[read], new[read])]
            if isinstance(read, MemberRead) and (output := output_of(self._leaves.get(read.parts[0]))):
                causes = self._output(output, old[read], new[read])
            yield from (f"{cause} ({notes[read]})" if notes.get(read) else cause for cause in causes)

    def _output(self, output: Output, old: str, new: str) -> list[str]:
        if output.unit:
            with suppress(DamageError):
                changed, total = _changed_members(self._store, old, new)
                if changed:
                    return [f"{output.label}: {changed} of {total} {output.unit} changed"]
        return list(self._causes_of(output.action)) or [f"{output.label or output.action.target} changed"]


@lru_cache(maxsize=32)
def _changed_members(store: Store, old: str, new: str) -> tuple[int, int]:
    """How many members of two bundles differ, and of how many. Each consumer of an output asks the same."""
    before, after = store.bundle(old), store.bundle(new)
    names = {*after.files, *before.files}
    return sum(before.member(name) != after.member(name) for name in names), len(names)


def _input(where: str, old: InputValue | None, new: InputValue | None) -> Iterator[str]:
    either = new or old
    assert either
    if either.kind in ("file", "pin") or (either.kind == "machine" and old and new):
        # Such an input is the value of the read of the same kind and name.
        values = (side.value if side else MISSING for side in (old, new))
        yield parse_read(f"{either.kind}:{either.name}").describe_change(*values)
    elif either.kind == "contract":
        yield "this release of modelmake runs it in another way"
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
            below = f"{where}.{key}" if where else str(key)
            yield from _data(below, old.get(key, _ABSENT), new.get(key, _ABSENT))
    elif isinstance(old, list | tuple) and type(old) is type(new) and not _are_short(old, new):
        yield from _items(where, old, new)
    else:
        yield f"{where} {' → '.join(_excerpts(_text(old), _text(new)))}"


def _items(where: str, old: Sequence[Any], new: Sequence[Any]) -> Iterator[str]:
    """The items in which two long lists differ."""
    from difflib import SequenceMatcher

    before, after = list(map(repr, old)), list(map(repr, new))
    if sorted(before) == sorted(after):
        yield f"the order of {where or 'its items'} changed"
        return
    for change, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        if change != "equal":
            for was, now in zip_longest(range(start, end), range(new_start, new_end)):
                pair = (_ABSENT if was is None else old[was], _ABSENT if now is None else new[now])
                yield from _data(f"{where}[{was if now is None else now}]", *pair)


def _text(value: object) -> str:
    return "(not set)" if value is _ABSENT else repr(value)


def _are_short(*values: object) -> bool:
    return all(len(repr(value)) <= _LONGEST for value in values)


def _excerpts(old: str, new: str) -> list[str]:
    """Two texts, cut to the same part, which has their first difference."""
    same = next((n for n, (one, other) in enumerate(zip_longest(old, new)) if one != other), 0)
    is_late = same > _LONGEST // 2 and max(len(old), len(new)) > _LONGEST
    start = same - _LONGEST // 3 if is_late else 0
    texts = (f"…{text[start:]}" if start else text for text in (old, new))
    return [text if len(text) <= _LONGEST else f"{text[: _LONGEST - 1]}…" for text in texts]
