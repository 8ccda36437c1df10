"""What a second quantization mode of MiniLM costs, and how calibration's memory grows with its data.

python -m benchmarks.tflite [--samples 200 2000] [--length 32] [--rounds 3]
"""

import argparse
import os
import random
import tempfile
from collections import defaultdict
from pathlib import Path

from benchmarks.actions import action_costs
from benchmarks.harness import Checkout
from benchmarks.sources import pretrained
from benchmarks.tables import cost, megabytes, times_as_long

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


def write_project(checkout: Checkout, counts: list[int], length: int) -> None:
    draw = random.Random(0)
    texts = (" ".join(draw.choices(WORDS.split(), k=draw.randint(3, length))) for _ in range(max(counts)))
    checkout.write("texts.csv", "\n".join(["text", *texts]))
    checkout.write("rules/main.py", RULES.format(counts=counts, length=length))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, nargs=2, default=[200, 2000])
    parser.add_argument("--length", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    pretrained("minilm")  # So that the first mode does not pay for the download.
    with tempfile.TemporaryDirectory() as temporary:
        checkout = Checkout(Path(temporary, "project").resolve(), Path(temporary, "store").resolve())
        write_project(checkout, arguments.samples, arguments.length)
        os.environ["MODELMAKE_CACHE_DIR"] = str(checkout.store)
        first, second = [], []
        peaks: defaultdict[str, list[int]] = defaultdict(list)
        for _ in range(arguments.rounds):
            # The cheaper mode goes first, so that the order does not flatter the ratio.
            first.append(checkout.cold("fp16", kind="verify"))
            second.append(checkout.build("int8-dynamic", expect={"verify"}))
            for count in arguments.samples:
                for kind, _, peak in action_costs(checkout.folder, f"calibrated-{count}"):
                    if kind in ("samples", "calibrate"):
                        peaks[f"{kind} on {count:,} samples"].append(peak)
        print(f"first mode {cost(first)}; second mode {cost(second)}: {times_as_long(second, first):.2f}×")
        for title, found in peaks.items():
            print(f"{title}: at most {megabytes(max(found))} in {len(found)} runs")


if __name__ == "__main__":
    main()
