"""What the engine itself costs: hashing, watching, tracking reads, and starting an action."""

import os
import shutil

from benchmarks.bench import Bench
from benchmarks.harness import BenchError, Checkout, run
from benchmarks.watching import watching

TRIVIAL_ACTIONS = 100
WATCHED_REBUILDS, WARM_AFTER = 100, 10
BLOCK = 64 << 20

STEPS = """
from pathlib import Path

def number(out, n): (out / "n").write_text(str(n))
def size(out, data): (out / "n").write_text(str(data.stat().st_size))
def sly(out): (out / "n").write_text(Path("data").read_text())
"""

# Python imports this in each process that it starts, so the workers run their stages unwatched.
UNTRACKED = """
import contextlib
from modelmake.core.worker import run_stage
run_stage.tracking = lambda tracker: contextlib.nullcontext()
"""


def cheap_project(bench: Bench, name: str, rules: str) -> Checkout:
    checkout = bench.empty_checkout(name)
    checkout.write("steps.py", STEPS)
    checkout.write("rules/main.py", f"from modelmake import custom\n{rules}\n")
    checkout.write("data", "")
    return checkout


def hashing(bench: Bench) -> None:
    """A touched input is hashed again, and nothing runs. What that adds to a no-op is the hashing."""
    checkout = cheap_project(bench, "hashing", 'custom("t", "steps.py:size", inputs={"data": "data"})')
    data, block = checkout.folder / "data", os.urandom(BLOCK)
    with data.open("wb") as file:
        file.writelines([block] * (1 if bench.tiny else (3 << 30) // BLOCK))
    checkout.cold(kind="custom")
    for _ in range(3 * bench.rounds):
        data.touch()
        bench.record("hashing/cat", run(checkout.folder, "sh", "-c", "exec cat data > /dev/null"))
        bench.record("hashing/touched", checkout.build(expect=set()))
        bench.record("hashing/no-op", checkout.build(expect=set()))
    shutil.rmtree(checkout.folder)


def watch_memory(bench: Bench) -> None:
    for number in range(bench.rounds):
        _watch_once(bench, f"watch-memory-{number}")


def _watch_once(bench: Bench, name: str) -> None:
    rules = 'custom("t", "steps.py:size", inputs={"data": custom("s", "steps.py:sly").file("n")})'
    checkout = cheap_project(bench, name, rules)
    new = bench.scratch / "new-data"
    with watching(checkout, "t") as watch:
        for number in range(1, WATCHED_REBUILDS + 1):
            new.write_text("x" * number)
            new.replace(checkout.folder / "data")
            watch.rebuild({"custom"})
            if (checkout.folder / "build/t/n").read_text() != str(number):
                raise BenchError(f"rebuild {number} was stale")
            if number in (WARM_AFTER, WATCHED_REBUILDS):
                bench.note(f"watch-memory/{number}", watch.memory())


def trivial_actions(bench: Bench) -> None:
    rules = f'for n in range({TRIVIAL_ACTIONS}): custom(f"t{{n}}", "steps.py:number", params={{"n": n}})'
    checkout = cheap_project(bench, "trivial", rules)
    for _ in range(bench.rounds):
        bench.note("trivial/action", checkout.cold("-j1", kind="custom").seconds / TRIVIAL_ACTIONS)


def tracking(bench: Bench) -> None:
    probe = cheap_project(bench, "probe", 'custom("t", "steps.py:sly")')
    hooks = probe.write("hooks/sitecustomize.py", UNTRACKED).parent
    path = os.pathsep.join(filter(None, [str(hooks), os.environ.get("PYTHONPATH")]))
    # With tracking really off, a change to an undeclared input goes unseen.
    probe.cold(kind="custom", PYTHONPATH=path)
    probe.write("data", "changed")
    probe.build(expect=set(), PYTHONPATH=path)

    checkout = bench.checkout("resnet", "tracking")
    sides = [("tracking/on", {}), ("tracking/off", {"PYTHONPATH": path})]
    for number in range(bench.rounds):
        for name, variables in sides[:: -1 if number % 2 else 1]:
            bench.record(name, checkout.cold("net", **variables))
