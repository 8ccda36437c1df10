"""Whether gates can be trusted: `python -m benchmarks.gates`. docs/benchmarks.md has the method."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from modelmake.core.cache.last_results import LastResults
from modelmake.core.store.index import Index
from modelmake.workspace.workspace import Workspace

ROUNDS = 3
SIDE, CLASSES = 64, 10
LIMITS = (0.8, 1.25, 1.0)
# Works for a random while, and rests for another.
NOISE = """
import random, time
while True:
    end = time.monotonic() + random.expovariate(10)
    while time.monotonic() < end:
        bytes(1 << 22)
    time.sleep(random.expovariate(20))
"""


def network(layers: int, width: int) -> onnx.ModelProto:
    """A convolutional classifier of 8-bit images, with seeded weights."""
    rng = np.random.default_rng(0)
    nodes, weights = [helper.make_node("Cast", ["image"], ["x0"], to=TensorProto.FLOAT)], []
    for n, (before, after) in enumerate(
        zip([3, *[width] * layers], [*[width] * layers, CLASSES], strict=True)
    ):
        values = rng.standard_normal((after, before, 3, 3), np.float32) / np.float32(np.sqrt(4.5 * before))
        weights.append(numpy_helper.from_array(values, f"w{n}"))
        nodes.append(helper.make_node("Conv", [f"x{n}", f"w{n}"], [f"c{n}"], pads=[1] * 4))
        nodes.append(helper.make_node("Relu", [f"c{n}"], [f"x{n + 1}"]))
    nodes.append(helper.make_node("ReduceMean", [f"c{layers}"], ["logits"], axes=[2, 3], keepdims=0))
    inputs = [helper.make_tensor_value_info("image", TensorProto.UINT8, ["batch", 3, SIDE, SIDE])]
    outputs = [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", CLASSES])]
    graph = helper.make_graph(nodes, "network", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def build(folder: Path, gates: str, *flags: str) -> dict[str, Any]:
    (folder / "rules").mkdir(exist_ok=True)
    rule = f'onnx_file("net", "net.onnx", verify=False, gates=[{gates}])'
    (folder / "rules/net.py").write_text(f"from modelmake import *\n{rule}\n")
    variables = {name: value for name, value in os.environ.items() if not name.startswith("MODELMAKE_")}
    done = subprocess.run(
        [sys.executable, "-m", "modelmake", "build", "--json", *flags],
        cwd=folder,
        env=variables | {"MODELMAKE_CACHE_DIR": str(folder / "store")},
        capture_output=True,
    )
    target: dict[str, Any] | None = json.loads(done.stdout)["targets"].get("net")
    if not (target and target["gates"]):
        sys.exit(f"error: the build failed:\n{done.stderr.decode()}")
    return target


@contextmanager
def noise(processes: int) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range(processes):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", NOISE])).kill)
        yield


def against_itself(folder: Path, runs: int) -> Iterator[str]:
    yield "| a model against itself | 0.8 passes | 1.25 fails | 1.0 is inconclusive | speedups |"
    yield "|---|--:|--:|--:|--:|"
    for layers, width in ((1, 8), (8, 64)):
        onnx.save(network(layers, width), folder / "net.onnx")
        for processes in (0, 2 * (os.cpu_count() or 1)):
            counts, speedups, times = Counter[tuple[float, str]](), [], []
            with noise(processes):
                for _ in range(runs):
                    # The gates share one figure, which --force measures anew.
                    gates = ", ".join(f"Latency(min_speedup={limit})" for limit in LIMITS)
                    verdicts = build(folder, gates, "--force")["gates"]
                    counts.update(zip(LIMITS, (verdict["status"] for verdict in verdicts), strict=True))
                    speedups.append(verdicts[0]["speedup"])
                    times.append(verdicts[0]["value"])
            wanted = zip(LIMITS, ("passed", "failed", "inconclusive"), strict=True)
            cells = " | ".join(f"{counts[each]} of {runs}" for each in wanted)
            where = f"beside {processes} busy processes" if processes else "alone"
            yield f"| {min(times):.2g} ms, {where} | {cells} | {min(speedups):.2f} to {max(speedups):.2f} |"


def write_data(folder: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    images, labels = rng.integers(0, 256, (rows, 3, SIDE, SIDE), np.uint8), np.arange(rows) % CLASSES
    np.savez(folder / f"{rows}.npz", image=images, label=labels)
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (path := folder / f"{rows}/{label}/{number}.bmp").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.transpose(1, 2, 0)).save(path)
    lines = (f"{rows}/{label}/{number}.bmp,{label}\n" for number, label in enumerate(labels))
    (folder / f"{rows}.csv").write_text("file,label\n" + "".join(lines))


def peak_memory(folder: Path) -> int:
    """The most that the worker of the last `measure` held, as the build noted it."""
    workspace = Workspace(folder)
    with closing(Index(workspace.context.state_folder)) as index:
        last = LastResults(index, remember=False).last(workspace.node("net").figures[0].action)
    assert last
    return last.peak_memory


def memory(folder: Path, rows: int) -> Iterator[str]:
    yield f"| peak memory of `measure` | {rows:,} images | {10 * rows:,} images | ratio |"
    yield "|---|--:|--:|--:|"
    onnx.save(network(1, 8), folder / "net.onnx")
    for count in (rows, 10 * rows):
        write_data(folder, count)
    for title, suffix in (
        ("one `.npz` file", ".npz"),
        ("a folder of classes", ""),
        ("a table of paths", ".csv"),
    ):
        peaks = [0, 0]
        for _, (place, count) in product(range(ROUNDS), enumerate((rows, 10 * rows))):
            build(folder, f'Metric("accuracy", "./{count}{suffix}")', "--force")
            peaks[place] = max(peaks[place], peak_memory(folder))
        yield f"| {title} | {peaks[0] / 1e6:.0f} MB | {peaks[1] / 1e6:.0f} MB | {peaks[1] / peaks[0]:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gates", description=__doc__)
    parser.add_argument("--runs", type=int, default=20, help="for each latency; 0 leaves them out")
    parser.add_argument("--images", type=int, default=2000, help="in the smaller data set; 0 leaves it out")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="modelmake-gates-") as temporary:
        for table, count in ((against_itself, options.runs), (memory, options.images)):
            if count:
                print(*table(Path(temporary).resolve(), count), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
