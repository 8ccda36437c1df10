"""What it costs to link a large exported model, beside `cp` of its weights.

python -m benchmarks.link [--gib 3]

Each time is that of a whole unverified build, up to the files being in place. The run needs five times the
model's size on disk, and twice its size in memory for the first trace.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.actions import action_costs, own_peak
from benchmarks.harness import run

WIDTH = 4096
LAYER_BYTES = 4 * WIDTH * WIDTH
MODEL = f"""
from torch import nn

def make(layers):
    return nn.Sequential(*(nn.Linear({WIDTH}, {WIDTH}, bias=False) for _ in range(layers)))
"""
RULES = """
from modelmake import export

export("net", model="net.py:make", config={{"layers": {layers}}}, weights="net.safetensors",
       inputs={{"x": "float32[batch,{width}]"}}, metadata={{"note": "{note}"}})
"""


def write_weights(path: Path, layers: int) -> None:
    """Streamed, so that this process stays small. No two layers are alike, in one file or in two."""
    header = {
        f"{n}.weight": {
            "dtype": "F32",
            "shape": [WIDTH, WIDTH],
            "data_offsets": [n * LAYER_BYTES, (n + 1) * LAYER_BYTES],
        }
        for n in range(layers)
    }
    encoded = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        for _ in range(layers):
            # Without the high bits of each byte, no float is NaN.
            row = bytes(byte & 0x3F for byte in os.urandom(4 * WIDTH))
            file.writelines([row] * WIDTH)


def timed_build(folder: Path) -> tuple[float, dict[str, int]]:
    """The seconds, and the peak memory of each action that ran."""
    os.sync()
    start = time.perf_counter()
    peaks = {cost.kind: cost.peak for cost in action_costs(folder, "net")}
    return time.perf_counter() - start, peaks


def timed_copy(path: Path) -> float:
    seconds = run(path.parent, "cp", path, copy := path.with_name("copy")).seconds
    copy.unlink()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=3.0, help="the size of the weights")
    layers = max(1, round(parser.parse_args().gib * 2**30 / LAYER_BYTES))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        os.environ["MODELMAKE_CACHE_DIR"] = str(folder / "store")
        weights, rules = folder / "net.safetensors", folder / "rules/main.py"
        rules.parent.mkdir()
        (folder / "net.py").write_text(MODEL)
        rules.write_text(RULES.format(layers=layers, width=WIDTH, note="first"))
        write_weights(weights, layers)
        timed_build(folder)

        def measure(title: str, expected: set[str]) -> None:
            copy = timed_copy(weights)
            seconds, peaks = timed_build(folder)
            if peaks.keys() != expected:
                sys.exit(f"expected {sorted(expected)} to run, but {sorted(peaks)} ran")
            peaks["the build itself"] = own_peak()
            memory = ", ".join(f"{kind} {peak / 1e6:.0f} MB" for kind, peak in peaks.items())
            print(f"{title}: {seconds:.2f} s, {seconds / copy:.1f} times cp ({copy:.2f} s); peaks: {memory}")

        print(f"{weights.stat().st_size / 2**30:.2f} GiB of weights")
        rules.write_text(RULES.format(layers=layers, width=WIDTH, note="second"))
        measure("link and write", {"link"})
        write_weights(weights, layers)
        measure("read a new checkpoint, link and write", {"checkpoint", "link"})


if __name__ == "__main__":
    main()
