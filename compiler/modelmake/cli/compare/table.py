"""A comparison as a table, with a column for each model."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from modelmake.core.base.text import printable
from modelmake.core.base.units import spell_size, spell_time
from modelmake.runtime.tensors import TensorSpec

_MOST_LISTED = 8
_PIPE_WIDTH = 10_000

Entry: TypeAlias = Mapping[str, Any]
Rows: TypeAlias = Iterator[list[str]]


def show(models: Sequence[Entry]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in ("", *(model["name"] for model in models)):
        table.add_column(Text(printable(heading)), overflow="fold")
    for rows in (_summary, _signature, _operators, _tensors, _outputs):
        if block := list(rows(models)):
            table.add_section()
            for row in block:
                table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(highlight=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _row(title: str, models: Sequence[Entry], cell: Callable[[Entry], str]) -> list[str]:
    return [title, *map(cell, models)]


def _summary(models: Sequence[Entry]) -> Rows:
    first = models[0]
    yield _row("format", models, lambda model: model["format"])
    yield _row(
        "size",
        models,
        lambda m: (
            spell_size(m["size"]) + ("" if m is first else f" ({m['size'] / max(first['size'], 1):.0%})")
        ),
    )
    for name in dict.fromkeys(name for model in models for name in model["metrics"]):
        yield [name, *(_metric(model["metrics"].get(name), first["metrics"].get(name)) for model in models)]
    if any(model["latency"] for model in models):
        yield _row("latency", models, lambda m: _with_spread(m["latency"], "value", "spread", spell_time))
        yield _row(
            "speedup",
            models,
            lambda m: _with_spread(m["latency"], "speedup", "speedup_spread", "{:.2f}×".format),
        )


def _metric(value: float | None, first: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.4g}" if first is None or first == value else f"{value:.4g} ({value - first:+.3g})"


def _with_spread(latency: Entry | None, value: str, spread: str, spell: Callable[[float], str]) -> str:
    if latency is None:
        return "-"
    low, high = latency[spread]
    return spell(latency[value]) + (
        f" ({spell(low).rstrip(' ms×')} to {spell(high).rstrip(' ms×')})" if low != high else ""
    )


def _signature(models: Sequence[Entry]) -> Rows:
    for side in ("inputs", "outputs"):
        specs = [{spec["name"]: str(TensorSpec.described(spec)) for spec in m[side] or ()} for m in models]
        rows = [[f"{side[:-1]} {name}", *(each.get(name, "-") for each in specs)] for name in _names(specs)]
        yield from _shortened(rows, side)


def _operators(models: Sequence[Entry]) -> Rows:
    counts = [model["operators"] for model in models]
    yield ["operators", *("not known" if each is None else f"{sum(each.values()):,}" for each in counts)]
    # Each format has its own names for them.
    counts = [m["operators"] if m["format"] == models[0]["format"] else None for m in models]
    known = [each for each in counts if each is not None]
    ranges = {name: max(n := [each.get(name, 0) for each in known]) - min(n) for name in _names(known)}
    rows = [
        [f"  {name}", *("" if each is None else str(each.get(name, "-")) for each in counts)]
        for name in sorted(filter(ranges.get, ranges), key=lambda name: -ranges[name])
    ]
    yield from _shortened(rows, "kinds whose counts differ", most=2 * _MOST_LISTED)


def _tensors(models: Sequence[Entry]) -> Rows:
    tensors = [model["tensors"] for model in models[1:]]
    yield ["tensors that differ", "", *("not known" if each is None else str(len(each)) for each in tensors)]
    # Across formats no names match, and a list of them all would say nothing.
    shared = [{name: t for name, t in (each or {}).items() if t["first"] and t["own"]} for each in tensors]
    largest = {
        name: max(each.get(name, {}).get("max_change") or 0 for each in shared) for name in _names(shared)
    }
    rows = []
    for name in sorted(largest, key=lambda name: -largest[name]):
        before = next(each[name]["first"] for each in shared if name in each)
        rows.append(
            [f"  {name}", before, *(_change((each or {}).get(name), each is None) for each in tensors)]
        )
    yield from _shortened(rows, "tensors")
    for title, side, absent in (
        ("  only in the first", "first", "own"),
        ("  not in the first", "own", "first"),
    ):
        counts = [sum(bool(t[side]) and not t[absent] for t in (each or {}).values()) for each in tensors]
        if any(counts):
            yield [title, "", *(str(count or "") for count in counts)]


def _change(tensor: Entry | None, is_unknown: bool) -> str:
    if tensor is None:
        return "" if is_unknown else "same"
    words = [] if tensor["own"] == tensor["first"] else [tensor["own"] or "-"]
    words += [] if tensor["max_change"] is None else [f"by up to {tensor['max_change']:.3g}"]
    return ", ".join(words) or "changed"


def _outputs(models: Sequence[Entry]) -> Rows:
    found = [model["agreement"] or {"data": None, "outputs": {}} for model in models[1:]]
    words = {"samples": "on samples", "seeded": "on seeded inputs", None: "not compared"}
    yield ["agreement of outputs", "", *(words[each["data"]] for each in found)]
    figures = (
        ("max error", "max_error", "{:.3g}"),
        ("cosine", "cosine", "{:.6f}"),
        ("equal choices", "equal_choices", "{:.1%}"),
    )
    rows = []
    for name in _names([each["outputs"] for each in found]):
        for title, key, form in figures:
            values = [each["outputs"].get(name, {}).get(key, "") for each in found]
            if key == "max_error" or any(value not in (None, "") for value in values):
                absent = "not finite" if key == "max_error" else ""
                cells = (absent if v is None else "" if v == "" else form.format(v) for v in values)
                rows.append([f"  {name}: {title}", "", *cells])
    yield from _shortened(rows, "figures", most=3 * _MOST_LISTED)


def _names(tables: Sequence[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(name for table in tables for name in table))


def _shortened(rows: list[list[str]], what: str, most: int = _MOST_LISTED) -> Rows:
    is_long = len(rows) > most + 1
    yield from rows[:most] if is_long else rows
    if is_long:
        yield [f"  and {len(rows) - most} more {what}"]
