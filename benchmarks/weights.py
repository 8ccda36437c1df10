"""New weights for MiniLM, up to the converted model: three ways to build, beside the script."""

import itertools
import os
from contextlib import ExitStack

from benchmarks.bench import Bench
from benchmarks.harness import run
from benchmarks.judge import require_same, session
from benchmarks.sources import WEIGHTS, retrain
from benchmarks.watching import watching

RELINK = frozenset({"link", "verify"})


def measure(bench: Bench) -> None:
    checkpoint, seeds = bench.checkpoint("minilm"), itertools.count(1)
    ours, watched = bench.checkout("minilm", "built"), bench.checkout("minilm", "watched")
    with ExitStack() as stack:
        watch = None
        # Its first build is the cold one, which leaves its workers as a day's work would.
        with bench.attempt("minilm/watch"):
            watch = stack.enter_context(watching(watched, "converted"))
        ours.compile("build", "converted")
        for _ in range(bench.rounds):
            if watch and "minilm/watch" not in bench.failures:
                new = retrain(checkpoint, next(seeds), bench.scratch / "new.safetensors")
                os.sync()
                new.replace(watched.folder / WEIGHTS)
                with bench.attempt("minilm/watch"):
                    bench.note("minilm/watch", watch.rebuild(RELINK))
            for level in ("quick", "full"):
                retrain(checkpoint, next(seeds), ours.folder / WEIGHTS)
                bench.record(f"minilm/{level}", ours.build("converted", "--verify", level, expect=RELINK))
            bench.record("minilm/script", run(ours.folder, "python", "script.py", "--no-quantize"))
            made = (ours.folder / "build/converted/model.onnx", ours.folder / "out/converted.onnx")
            require_same(*map(session, made))
