"""Our exports beside the stock exporter's: how long many small ones take, and how fast they run."""

import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.harness import Checkout, run
from benchmarks.judge import example, require_same, session
from benchmarks.sources import MODELS

SMALL_EXPORTS = 12
# Where a session's memory lies moves its speed by a percent or two, so each is loaded several times.
LOADS_A_ROUND, PAIRS = 2, 25


def small(bench: Bench) -> None:
    checkout = bench.checkout("small", "built")
    names = " ".join(f"net{number}" for number in range(SMALL_EXPORTS))
    two_at_once = f"echo {names} | xargs -n 1 -P 2 python export_one.py"
    for _ in range(bench.rounds):
        bench.record("small/modelmake", checkout.cold())
        bench.record("small/scripts", run(checkout.folder, "sh", "-c", two_at_once))


def latency(bench: Bench) -> None:
    checkouts = [bench.checkout(model, "latency") for model in MODELS]
    with ThreadPoolExecutor() as pool:
        exported = list(pool.map(_export_both_ways, checkouts))
    for model, paths in zip(MODELS, exported, strict=True):
        for number in range(LOADS_A_ROUND * bench.rounds):
            order = sorted(paths, reverse=bool(number % 2))
            for tool, seconds in zip(order, race([paths[tool] for tool in order]), strict=True):
                bench.note(f"latency-{model}/{tool}", seconds)


def _export_both_ways(checkout: Checkout) -> dict[str, Path]:
    checkout.compile("build", "net", "--verify", "off")
    run(checkout.folder, "python", "-m", "steps.export", "net", "stock.onnx", "20")
    return {"modelmake": checkout.folder / "build/net/model.onnx", "stock": checkout.folder / "stock.onnx"}


def race(paths: list[Path]) -> list[float]:
    """Each model's median time, on one thread, since idle threads spin."""
    sessions = [session(path, threads=1) for path in paths]
    require_same(*sessions)
    return in_turns([partial(model.run, None, example(model)) for model in sessions])


def in_turns(runners: Sequence[Callable[[], object]]) -> list[float]:
    """Each function's median time. They take turns as ABBA."""
    timed = [(runner, list[float]()) for runner in runners]
    for number in range(PAIRS):
        for runner, times in timed[:: -1 if number % 2 else 1]:
            start = time.perf_counter()
            runner()
            times.append(time.perf_counter() - start)
    return [statistics.median(times) for _, times in timed]
