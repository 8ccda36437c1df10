"""New weights, up to the converted model: three ways to build, beside the script."""

import itertools
import os
from contextlib import ExitStack

from benchmarks.bench import Bench
from benchmarks.harness import run
from benchmarks.judge import require_same, session
from benchmarks.sources import WEIGHTS, retrain
from benchmarks.watching import watching

RELINK = frozenset({"link", "verify"})


def measure(bench: Bench, model: str) -> None:
    checkpoint, seeds = bench.checkpoint(model), itertools.count(1)
    ours, watched = bench.checkout(model, "built"), bench.checkout(model, "watched")
    with ExitStack() as stack:
        watch = None
        # Its first build is the cold one, which leaves its workers as a day's work would.
        with bench.attempt(f"{model}/watch"):
            watch = stack.enter_context(watching(watched, "converted"))
        ours.compile("build", "converted")
        for _ in range(bench.rounds):
            if watch and f"{model}/watch" not in bench.failures:
                new = retrain(checkpoint, next(seeds), bench.scratch / "new.safetensors")
                os.sync()
                with bench.attempt(f"{model}/watch"):
                    bench.note(f"{model}/watch", watch.rebuild(new, watched.folder / WEIGHTS, RELINK))
            for level in ("quick", "full"):
                retrain(checkpoint, next(seeds), ours.folder / WEIGHTS)
                bench.record(f"{model}/{level}", ours.build("converted", "--verify", level, expect=RELINK))
            bench.record(f"{model}/script", run(ours.folder, "python", "script.py", "--no-quantize"))
            made = (ours.folder / "build/converted/model.onnx", ours.folder / "out/converted.onnx")
            require_same(*map(session, made))
