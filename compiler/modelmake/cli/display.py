"""How a build is shown where there is no terminal: errors only, or plain lines."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from modelmake.cli import terminal
from modelmake.core.base.units import spell_size, spell_time
from modelmake.core.graph.action import Action
from modelmake.core.graph.events import Listener
from modelmake.core.graph.gate import Verdict
from modelmake.core.graph.results import ActionResult, BuildResult, TargetResult

_SECONDS_BETWEEN_TRAFFIC = 5
_SECONDS_BETWEEN_PROGRESS = 5
_FIGURES: Mapping[str, Callable[[float], str]] = {
    "metric": "{:.4g}".format,
    "size": spell_size,
    "latency": spell_time,
}


class Display(Listener):
    """Shows warnings and errors, on standard error."""

    def __init__(self, verbose: bool) -> None:
        self._verbose = verbose
        self._start = time.monotonic()
        self._down = self._up = 0
        self._counting = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def notice(self, text: str) -> None:
        terminal.error(text, "warning")

    def moved(self, down: int, up: int) -> None:
        with self._counting:
            self._down += down
            self._up += up

    @property
    def traffic(self) -> str:
        amounts = {"downloaded": self._down, "uploaded": self._up}
        return ", ".join(f"{spell_size(amount)} {way}" for way, amount in amounts.items() if amount)

    def conclude(self, result: BuildResult) -> None:
        for text in result.warnings:
            self.notice(text)
        for target in result.targets.values():
            if target.error:
                terminal.error(target.error)
                if self._verbose and target.traceback:
                    terminal.note(target.traceback)
        if result.error:
            terminal.error(result.error)

    def tally(self, result: BuildResult) -> str:
        statuses = counted(result.targets.values())
        traffic = f" ({self.traffic})" if self.traffic else ""
        return f"{statuses} in {time.monotonic() - self._start:.1f} s{traffic}"


class Lines(Display):
    """One line as each action starts and ends, and one for each target at the end."""

    def __init__(self, verbose: bool) -> None:
        super().__init__(verbose)
        self._waiting: set[Action] = set()
        self._told: float | None = None
        self._heard: dict[Action, float] = {}

    def moved(self, down: int, up: int) -> None:
        super().moved(down, up)
        self._told = self._told or time.monotonic()
        if time.monotonic() - self._told > _SECONDS_BETWEEN_TRAFFIC:
            self._told = time.monotonic()
            terminal.say(f"remote cache: {self.traffic} so far")

    def waiting(self, action: Action) -> None:
        if action not in self._waiting:
            self._waiting.add(action)
            terminal.say(f"{action.target}: {action.kind} is being done elsewhere; waiting for it")

    def started(self, action: Action, reason: str) -> None:
        terminal.say(f"{action.target}: {action.kind} ({reason})")

    def progress(self, action: Action, text: str) -> None:
        # A measurement may take hours, and some CI services stop a job that prints nothing.
        now = time.monotonic()
        if action.kind == "measure" and now - self._heard.setdefault(action, now) > _SECONDS_BETWEEN_PROGRESS:
            self._heard[action] = now
            terminal.say(f"{action.target}: {text}")

    def ended(self, action: Action, result: ActionResult | None) -> None:
        if result:
            ending = "done" if result.status == "ran" else "failed"
            terminal.say(f"{action.target}: {action.kind} {ending} in {result.seconds:.1f} s")

    def conclude(self, result: BuildResult) -> None:
        lines = []
        for target in result.targets.values():
            details = [target.reason, spell_size(target.size) if target.size else None, checked(target)]
            said = "; ".join(filter(None, [*details, measured(target.gates)]))
            lines.append(f"{target.name}: {target.status}" + (f" ({said})" if said else ""))
        terminal.say("\n".join([*lines, self.tally(result)]))
        super().conclude(result)


def counted(targets: Iterable[TargetResult]) -> str:
    """How many targets have each status, as in "2 built, 1 fresh"."""
    counts = Counter(target.status for target in targets)
    return ", ".join(f"{count} {status}" for status, count in counts.items()) or "no targets"


def checked(target: TargetResult) -> str:
    """The outcome of a target's verification, in a few words."""
    return verdict(target.verification)


def measured(gates: Sequence[Verdict]) -> str:
    """The figures of a target's gates, in a few words. Its size is shown anyway."""
    words = []
    for gate in gates:
        value, status = gate["value"], gate["status"]
        if status == "skipped":
            words.append("gates skipped")
        elif gate["kind"] != "size" or status != "passed":
            figure = [] if value is None else [_FIGURES[gate["kind"]](value)]
            figure += [f"({gate['speedup']:.2f}×)"] if "speedup" in gate else []
            words.append(" ".join([gate["name"], *figure, *([] if status == "passed" else [status])]))
    return ", ".join(dict.fromkeys(words))


def verdict(report: Mapping[str, Any] | None) -> str:
    if not report:
        return ""
    if report["status"] == "passed":
        return str(report.get("summary") or "passed")
    summary = None if report.get("summary") == report["status"] else report.get("summary")
    return f"{report['status']}: {summary or report.get('reason')}"
