"""The ResNet-50 pipeline in every tool, through one day's edits.

A round takes all tools through each scenario in turn, and each scenario starts where the last one ended.
"""

import os
import shutil
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from benchmarks.bench import Bench
from benchmarks.harness import BenchError, Checkout, run
from benchmarks.judge import Judge
from benchmarks.results import Verdict
from benchmarks.sources import WEIGHTS, lay_out, retrain
from benchmarks.tools import TOOLS, programs_of
from benchmarks.watching import watching
from benchmarks.weights import RELINK

TARGETS = ("converted", "int8")
WORST_FIRST: tuple[Verdict, ...] = ("wrong", "stale", "right")
# A scenario that can be repeated is, until a tool has had this many turns or seconds in the round.
TURNS, SECONDS = 7, 5


class State(NamedTuple):
    """What the results depend on."""

    percent: bool = False
    retrained: bool = False


class Sources:
    def __init__(self, bench: Bench) -> None:
        self._checkpoint = bench.checkpoint("resnet")
        self._retrained = retrain(self._checkpoint, 1, bench.scratch / "retrained.safetensors")

    def lay_out(self, folder: Path, state: State) -> Path:
        lay_out("resnet", folder, self._checkpoint)
        self.change(folder, State(), state)
        return folder

    def change(self, folder: Path, old: State, new: State) -> None:
        """As git would: a file that differs is made anew, and no other is touched."""
        if new.percent != old.percent:
            edit_head(folder, "return scores,", "return 100 * scores,")
        if new.retrained != old.retrained:
            weights = self._retrained if new.retrained else self._checkpoint / "model.safetensors"
            shutil.copyfile(weights, copy := folder.parent / "new.safetensors")
            os.sync()
            copy.replace(folder / WEIGHTS)


def edit_head(folder: Path, old: str, new: str) -> None:
    head = folder / "models/head.py"
    if old not in (text := head.read_text()):
        raise BenchError(f"models/head.py no longer has {old!r}, which the benchmark edits")
    head.write_text(text.replace(old, new, 1))


@dataclass
class Desk:
    """One tool's checkout, beside its cache."""

    tool: str
    programs: Path
    sources: Sources
    folder: Path
    state: State

    def start_cold(self) -> None:
        shutil.rmtree(self.folder.parent, ignore_errors=True)
        (self.folder.parent / "cache").mkdir(parents=True)
        self.sources.lay_out(self.folder, self.state)

    def leave_alone(self) -> None:
        pass

    def add_comment(self) -> None:
        edit_head(self.folder, "class TopK", "# Five is what ImageNet's rules ask for.\nclass TopK")

    def give_percentages(self) -> None:
        self._move(self.state._replace(percent=True))

    def switch_weights(self) -> None:
        self._move(self.state._replace(retrained=not self.state.retrained))

    def clone(self) -> None:
        old, self.folder = self.folder, self.folder.with_name(self.folder.name + "+")
        self.sources.lay_out(self.folder, self.state)
        for name in ("models/head.py", *TOOLS[self.tool].committed):
            shutil.copyfile(old / name, self.folder / name)
        shutil.rmtree(old)

    @property
    def outputs(self) -> list[Path]:
        tool = TOOLS[self.tool]
        return [self.folder / name for name in (tool.converted, tool.int8) if name]

    def verdict(self, judge: Judge) -> Verdict:
        verdicts = {judge(path, self.state, int8=path == self.outputs[-1]) for path in self.outputs}
        return next(verdict for verdict in WORST_FIRST if verdict in verdicts)

    def _move(self, state: State) -> None:
        self.sources.change(self.folder, self.state, state)
        self.state = state


class Scenario(NamedTuple):
    title: str
    prepare: Callable[[Desk], None]
    repeats: bool = False


SCENARIOS = {
    "cold": Scenario("cold", Desk.start_cold),
    "no-op": Scenario("no-op", Desk.leave_alone, repeats=True),
    "comment": Scenario("a comment edit", Desk.add_comment),
    "head": Scenario("a head edit", Desk.give_percentages),
    "weights": Scenario("new weights", Desk.switch_weights),
    "back": Scenario("a branch and back", Desk.switch_weights, repeats=True),
    "clone": Scenario("a fresh clone", Desk.clone, repeats=True),
}


def same_as_cold(tool: str, scenario: str) -> bool:
    """Such a build starts with nothing that the tool could use, so it is not timed again."""
    return scenario != "cold" and (tool == "script" or (scenario == "clone" and not TOOLS[tool].remembers))


def take_turn(bench: Bench, judge: Judge, desk: Desk, scenario: str) -> float:
    SCENARIOS[scenario].prepare(desk)
    ran = TOOLS[desk.tool].build(desk.programs, desk.folder)
    bench.record(f"{scenario}/{desk.tool}", ran, desk.verdict(judge))
    if desk.tool == "modelmake" and scenario in ("back", "clone"):
        copies = bench.scratch / "copies"
        copies.mkdir()
        bench.record(
            f"{scenario}/cp", run(desk.folder, "cp", "-R", *(path.parent for path in desk.outputs), copies)
        )
        shutil.rmtree(copies)
    return ran.seconds


def play(bench: Bench, judge: Judge, desks: list[Desk], scenario: str) -> None:
    spent: Counter[str] = Counter()
    for _ in range(TURNS if SCENARIOS[scenario].repeats else 1):
        for desk in desks:
            if spent[desk.tool] < SECONDS and f"pipeline/{desk.tool}" not in bench.failures:
                with bench.attempt(f"pipeline/{desk.tool}"):
                    spent[desk.tool] += take_turn(bench, judge, desk, scenario)


def check_quickly(bench: Bench, judge: Judge, desk: Desk) -> None:
    desk.state = State(percent=True)
    desk.start_cold()
    checkout, arguments = Checkout(desk.folder, desk.folder.parent / "cache"), (*TARGETS, "--verify", "quick")
    checkout.compile("build", *arguments)
    desk.switch_weights()
    bench.record("weights/quick", checkout.build(*arguments, expect=RELINK), desk.verdict(judge))


def watch_edits(bench: Bench, judge: Judge, desk: Desk, *, has_own_file: bool) -> None:
    desk.state = State()
    desk.start_cold()
    if has_own_file:
        rules, own = desk.folder / "rules/main.py", f'"own_file.py:resnet", weights="{WEIGHTS}"'
        rules.write_text(rules.read_text().replace('"./checkpoint"', own))
    name = "watch-own-file" if has_own_file else "watch"
    with watching(Checkout(desk.folder, desk.folder.parent / "cache"), *TARGETS) as watch:
        for scenario, expect in (("head", frozenset({"trace"})), ("weights", RELINK)):
            os.sync()
            SCENARIOS[scenario].prepare(desk)
            bench.note(f"{scenario}/{name}", watch.rebuild(expect), desk.verdict(judge))


def measure(bench: Bench) -> None:
    home, sources, programs = bench.scratch / "pipeline", Sources(bench), {}
    for tool in bench.tools:
        with bench.attempt(f"pipeline/{tool}"):
            programs[tool] = programs_of(tool, bench.kept)
    states = [State(), State(percent=True), State(percent=True, retrained=True)]
    judge = Judge({state: sources.lay_out(home / f"torch/{n}", state) for n, state in enumerate(states)})
    for number in range(bench.rounds):
        desks = [Desk(tool, programs[tool], sources, home / tool / "clone", State()) for tool in programs]
        if number % 2:
            desks.reverse()
        for scenario in SCENARIOS:
            play(bench, judge, [desk for desk in desks if not same_as_cold(desk.tool, scenario)], scenario)
        for desk in (desk for desk in desks if desk.tool == "modelmake"):
            with bench.attempt("pipeline/quick and watch"):
                check_quickly(bench, judge, desk)
                watch_edits(bench, judge, desk, has_own_file=False)
                watch_edits(bench, judge, desk, has_own_file=True)
    shutil.rmtree(home)
