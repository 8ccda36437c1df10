"""How a build is shown on a terminal: a live line for each running stage, and a closing table."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from modelmake.cli import terminal
from modelmake.cli.display import Display, checked, measured
from modelmake.core.base.text import printable
from modelmake.core.base.units import spell_size
from modelmake.core.graph.action import Action
from modelmake.core.graph.results import ActionResult, BuildResult, TargetResult

_COLOURS = {"built": "green", "restored": "cyan", "fresh": "dim", "failed": "bold red"}
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
# With more targets than this, the table leaves out the fresh ones.
_MOST_ROWS = 40
_NARROWEST_TABLE = 72
_COLUMN_GAP = 3
_UNWRAPPED = ("status", "time", "size")


@dataclass
class _Running:
    reason: str
    progress: str
    since: float = field(default_factory=time.monotonic)


def _text(text: str, style: str = "") -> Text:
    """Never markup: a name or a path prints as it was typed."""
    return Text(printable(text), style)


def _row(target: TargetResult) -> list[Text]:
    has_passed = not target.verification or target.verification["status"] == "passed"
    return [
        _text(target.name, "bold" if target.path else ""),
        _text(target.status, _COLOURS.get(target.status, "yellow")),
        _text(target.reason or ""),
        _text(f"{target.seconds:.1f} s" if target.seconds else ""),
        _text(spell_size(target.size) if target.size else ""),
        _text(checked(target), "" if has_passed else "yellow"),
        _text(measured(target.gates), "" if all(g["status"] == "passed" for g in target.gates) else "yellow"),
    ]


def _table(rows: Sequence[Sequence[Text]], room: int) -> Table | None:
    """None if it cannot fit in `room` with every word whole."""
    headings = ["target", "status", "why", "time", "size", "worst error", "metrics"]
    if not any(row[-1] for row in rows):
        headings, rows = headings[:-1], [row[:-1] for row in rows]
    columns = [
        [_text(heading), *cells] for heading, cells in zip(headings, zip(*rows, strict=True), strict=True)
    ]
    widths = [max(cell.cell_len for cell in column) for column in columns]
    narrowest = [
        width if heading in _UNWRAPPED else _longest_word(column)
        for heading, column, width in zip(headings, columns, widths, strict=True)
    ]
    room -= _COLUMN_GAP * (len(columns) - 1)
    if sum(narrowest) > room:
        return None
    while sum(widths) > room:
        widest = max((n for n, width in enumerate(widths) if width > narrowest[n]), key=widths.__getitem__)
        widths[widest] -= 1
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading, width in zip(headings, widths, strict=True):
        table.add_column(heading, justify="right" if heading in ("time", "size") else "left", width=width)
    for row in rows:
        table.add_row(*row)
    return table


def _longest_word(cells: Sequence[Text]) -> int:
    return max(cell_len(word) for cell in cells for word in cell.plain.split())


def _stacked(rows: Sequence[Sequence[Text]], room: int) -> Text:
    """For a narrow terminal or long names: each target's details go under its name."""
    lines = []
    for name, status, *details in rows:
        fits = name.cell_len + 2 + status.cell_len <= room
        lines.append(Text("  " if fits else "\n  ").join([name, status]))
        said = Text("; ").join(filter(None, details))
        end = 0
        for line in terminal.wrapped(said.plain, room - 2):
            start = said.plain.index(line, end)
            end = start + len(line)
            lines.append(Text("  ") + said[start:end])
    return Text("\n").join(lines)


class Live(Display):
    def __init__(self, verbose: bool) -> None:
        super().__init__(verbose)
        self._console = Console(highlight=False)
        self._running: dict[Action, _Running] = {}
        self._guard = threading.Lock()
        self._stop: Callable[[], None] | None = None

    def __exit__(self, *_: object) -> None:
        if self._stop:
            self._stop()

    def waiting(self, action: Action) -> None:
        if action not in self._running:
            self._show(action, _Running("", "being done elsewhere; waiting for it"))

    def loading(self, action: Action) -> None:
        self._show(action, _Running("", "loading libraries"))

    def started(self, action: Action, reason: str) -> None:
        self._show(action, _Running(reason, ""))

    def progress(self, action: Action, text: str) -> None:
        self._running[action].progress = text

    def notice(self, text: str) -> None:
        # Above the live lines, unless standard error goes somewhere else.
        if os.isatty(2):
            self._console.print(_text(terminal.labelled("warning", text), "yellow"))
        else:
            super().notice(text)

    def moved(self, down: int, up: int) -> None:
        super().moved(down, up)
        self._begin()

    def ended(self, action: Action, result: ActionResult | None) -> None:
        self._running.pop(action, None)

    def conclude(self, result: BuildResult) -> None:
        everything = len(result.targets) <= _MOST_ROWS
        if rows := [
            _row(target) for target in result.targets.values() if everything or target.status != "fresh"
        ]:
            room = self._console.width
            if table := _table(rows, room) if room >= _NARROWEST_TABLE else None:
                self._console.print(table)
            else:
                # A word that is longer than a line is left to the terminal, where it can be copied whole.
                self._console.print(_stacked(rows, room), soft_wrap=True)
        self._console.print(_text(self.tally(result), "dim"))
        super().conclude(result)

    def _show(self, action: Action, running: _Running) -> None:
        self._running[action] = running
        self._begin()

    def _begin(self) -> None:
        with self._guard:
            if self._stop is None:
                from rich.live import Live as Region

                region = Region(
                    console=self._console,
                    get_renderable=self._render,
                    transient=True,
                    refresh_per_second=10,
                    redirect_stderr=os.isatty(2),
                )
                region.start()
                self._stop = region.stop

    def _render(self) -> Table:
        now = time.monotonic()
        grid = Table.grid(padding=(0, 2))
        shown = list(self._running.items())
        # What the spinner, the names and the time leave.
        room = self._console.width - 17 - max((len(a.target) for a, _ in shown), default=0)
        room -= max((len(action.kind) for action, _ in shown), default=0)
        for action, running in shown:
            seconds = now - running.since
            detail = _text((running.progress or running.reason).partition("\n")[0], "dim")
            detail.truncate(max(room, 1), overflow="ellipsis")
            spinner = _text(_SPINNER[int(seconds * 10) % len(_SPINNER)], "cyan")
            grid.add_row(
                spinner, _text(action.target, "bold"), _text(action.kind), f"{seconds:.1f} s", detail
            )
        if self.traffic:
            grid.add_row("", _text("remote cache", "bold"), "", "", _text(self.traffic, "dim"))
        return grid
