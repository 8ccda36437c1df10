"""What a second quantization mode of MiniLM costs, and how calibration's memory grows with its data.

python -m benchmarks.tflite [--samples 200 2000] [--length 32]
"""

import argparse
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from modelmake.core.settings.options import BuildOptions, Level
from modelmake.workspace.run_build import run_build
from modelmake.workspace.workspace import Workspace

RULES = """
from modelmake import export, tflite

model = export("minilm", model="hf://sentence-transformers/all-MiniLM-L6-v2")
shapes = {{"batch_size": 1, "sequence_length": {length}}}
for mode in ("int8-dynamic", "fp16"):
    tflite(mode, model, shapes=shapes, quantize=mode)
for count in {counts}:
    tflite(f"calibrated-{{count}}", model, shapes=shapes, quantize="int8x16", fallback_to_float=True,
           calibration="texts.csv", num_calibration_samples=count)
"""
WORDS = "the a bank river price model cat rose fell reads builds quickly never green old city music of in"


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    peaks: dict[str, int]
    """The peak memory of each kind of action that ran."""


def cpu_seconds() -> float:
    """Of this process, and of the workers that have ended."""
    return sum(os.times()[:4])


def write_project(folder: Path, counts: list[int], length: int) -> None:
    draw = random.Random(0)
    texts = (" ".join(draw.choices(WORDS.split(), k=draw.randint(3, length))) for _ in range(max(counts)))
    (folder / "texts.csv").write_text("\n".join(["text", *texts]))
    (folder / "rules").mkdir()
    (folder / "rules/main.py").write_text(RULES.format(counts=counts, length=length))


def build(folder: Path, target: str, verify: Level) -> Cost:
    """On new workers."""
    start, used = time.perf_counter(), cpu_seconds()
    workspace = Workspace(folder)
    with workspace.build(workspace.targets.select([target]), BuildOptions(verify=verify)) as started:
        result = run_build(started)
        if not result.ok:
            sys.exit("\n".join(target.error for target in result.targets.values() if target.error))
        ran, resolved = started.rebuilder.results, started.rebuilder.view.resolved
        peaks = {action.kind: resolved[action].peak_memory for action in ran if ran[action].status == "ran"}
    return Cost(time.perf_counter() - start, cpu_seconds() - used, peaks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, nargs=2, default=[200, 2000])
    parser.add_argument("--length", type=int, default=32)
    arguments = parser.parse_args()
    from huggingface_hub import hf_hub_download

    # So that the first mode does not pay for the network.
    hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary) / "project"
        folder.mkdir()
        os.environ["MODELMAKE_CACHE_DIR"] = f"{temporary}/store"
        write_project(folder, arguments.samples, arguments.length)
        # The cheaper mode goes first, so that the order does not flatter the ratio.
        costs = [build(folder, mode, "full") for mode in ("fp16", "int8-dynamic")]
        for clock in ("seconds", "cpu_seconds"):
            first, second = (getattr(cost, clock) for cost in costs)
            print(f"{clock}: first mode {first:.1f}, second mode {second:.1f}: {second / first:.2f}×")
        few, many = (build(folder, f"calibrated-{count}", "off").peaks for count in arguments.samples)
        for kind in ("samples", "calibrate"):
            sizes = [f"{peaks[kind] >> 20} MiB" for peaks in (few, many)]
            counts = " → ".join(map(str, arguments.samples))
            print(f"{kind} on {counts} samples: {' → '.join(sizes)}: {many[kind] / few[kind]:.2f}×")


if __name__ == "__main__":
    main()
