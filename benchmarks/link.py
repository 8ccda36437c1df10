"""What it costs to link a large exported model, beside `cp` of its weights.

python -m benchmarks.link [--gib 3] [--rounds 3]

Each time is that of a whole unverified build, up to the files being in place. Three rounds need seven
times the model's size on disk, and the first trace twice its size in memory.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path

from benchmarks.harness import Checkout, Ran, run
from benchmarks.tables import cost, table, times_as_long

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


def timed_copy(path: Path) -> Ran:
    ran = run(path.parent, "cp", path, copy := path.with_name("copy"))
    copy.unlink()
    return ran


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=3.0, help="the size of the weights")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    layers = max(1, round(options.gib * 2**30 / LAYER_BYTES))
    copies, linked, read = [], [], []
    with tempfile.TemporaryDirectory() as temporary:
        checkout = Checkout(Path(temporary, "project").resolve(), Path(temporary, "store").resolve())
        checkout.write("net.py", MODEL)
        checkout.write("rules/main.py", RULES.format(layers=layers, width=WIDTH, note="first"))
        write_weights(weights := checkout.folder / "net.safetensors", layers)
        checkout.cold("--verify", "off")
        for number in range(options.rounds):
            copies.append(timed_copy(weights))
            checkout.write("rules/main.py", RULES.format(layers=layers, width=WIDTH, note=number))
            linked.append(checkout.build("--verify", "off", expect={"link"}))
            write_weights(weights, layers)
            read.append(checkout.build("--verify", "off", expect={"checkpoint", "link"}))
    steps = {"`cp`": copies, "link and write": linked, "read a new checkpoint, link and write": read}
    rows = [[title, cost(runs), f"{times_as_long(runs, copies):.1f}×"] for title, runs in steps.items()]
    print(table([f"{options.gib:g} GiB of weights", "takes", "against `cp`"], rows))


if __name__ == "__main__":
    main()
