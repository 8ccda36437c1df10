"""modelmake beside its peers: `python -m benchmarks [SECTION]...`. docs/benchmarks.md has the method."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import decoder, engine, exports, family, pipeline, tables, weights
from benchmarks.bench import Bench
from benchmarks.harness import REPOSITORY
from benchmarks.report import PUBLISHED
from benchmarks.results import Results
from benchmarks.tools import TOOLS

SECTIONS: dict[str, Callable[[Bench], None]] = {
    "hashing": engine.hashing,
    "trivial": engine.trivial_actions,
    "watch-memory": engine.watch_memory,
    "minilm": weights.measure,
    "family": family.new_weights,
    "latency": exports.latency,
    "fused": family.fused,
    "refitted": family.refitted,
    "first-build": family.first_build,
    "decoder": decoder.measure,
    "small": exports.small,
    "pipeline": pipeline.measure,
    "tracking": engine.tracking,
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; by default all")
    add("--tools", nargs="+", choices=TOOLS, default=list(TOOLS), help="those that build the pipeline")
    add("--rounds", type=int, default=3)
    add("--peers", type=Path, default=REPOSITORY / ".tools/peers", help="keep the peers' environments here")
    add("--results", type=Path, help="the JSON file to update; by default benchmarks/results.json")
    add("--tiny", action="store_true", help="try the benchmark on stand-in models, with results of its own")
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"there is no section {unknown[0]}. Choose from {', '.join(SECTIONS)}.")
    return options


def main() -> None:
    options = parse()
    kept = options.peers.resolve()
    kept.mkdir(parents=True, exist_ok=True)
    results = Results(options.results or (kept / "tiny-results.json" if options.tiny else PUBLISHED))
    with tempfile.TemporaryDirectory(prefix="modelmake-bench-") as temporary:
        scratch = Path(temporary).resolve()
        bench = Bench(scratch, kept, results, options.tools, options.rounds, options.tiny)
        for name in dict.fromkeys(options.sections or SECTIONS):
            start = time.monotonic()
            with bench.attempt(name):
                SECTIONS[name](bench)
            print(f"section {name} took {time.monotonic() - start:.0f} s\n", file=sys.stderr)
    print(*(table(results) for table in tables.TABLES.values()), sep="\n\n")
    if bench.failures:
        sys.exit(
            f"error: these failed, and any figures of theirs are partial or old: {', '.join(bench.failures)}"
        )


if __name__ == "__main__":
    main()
