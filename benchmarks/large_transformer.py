"""The private memory that exporting a large transformers model takes, with `int4` and full verification.

python -m benchmarks.large_transformer [--gib 4] [--dtype bfloat16] [--rounds 3]

Private memory is what the system cannot drop and read again: the anonymous pages of the whole process tree,
with those that several share counted once. It needs Linux, and five times the model's size on disk.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
import torch
import transformers
from safetensors.torch import save_file

from benchmarks.harness import PROGRAMS, BenchError, Ran, environment
from benchmarks.tables import cost

WIDTH, INNER, WORDS = 2048, 5632, 32000
RULES = """
from modelmake import export, quantize

net = export("net", model="./checkpoint", ranges={"batch_size": (1, 2), "sequence_length": (1, 128)})
# Random weights have no quality to keep. The comparison with the source on rounded weights holds as ever.
quantize("int4", net, mode="int4", min_cosine=0)
"""


def write_checkpoint(folder: Path, gib: float, dtype: torch.dtype) -> int:
    """A Llama with the layers of TinyLlama, in a file for each tensor. Return its size in float32."""
    layer = 4 * (4 * WIDTH * WIDTH + 3 * WIDTH * INNER)
    config = transformers.LlamaConfig(  # type: ignore[call-arg]
        vocab_size=WORDS,
        hidden_size=WIDTH,
        intermediate_size=INNER,
        num_hidden_layers=max(1, round((gib * 2**30 - 8 * WORDS * WIDTH) / layer)),
        architectures=["LlamaForCausalLM"],
    )
    config.save_pretrained(folder)
    with torch.device("meta"):
        shapes = transformers.LlamaForCausalLM(config).state_dict()  # type: ignore[no-untyped-call]
    torch.manual_seed(0)
    for name, like in shapes.items():
        tensor = torch.rand(like.shape).sub_(0.5).mul_(0.06).add_(like.ndim == 1)
        save_file({name: tensor.to(dtype)}, folder / f"{name}.safetensors")
    index = {"metadata": {}, "weight_map": {name: f"{name}.safetensors" for name in shapes}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    return sum(like.nbytes for like in shapes.values())


def private_memory(root: psutil.Process) -> Iterator[int]:
    for process in (root, *root.children(recursive=True)):
        with suppress(OSError):
            found = re.search(r"Pss_Anon: +(\d+)", Path(f"/proc/{process.pid}/smaps_rollup").read_text())
            yield int(found[1]) << 10 if found else 0


def build(folder: Path, target: str) -> Ran:
    """A cold build, with the peak of its private memory."""
    for old in ("store", "build"):
        shutil.rmtree(folder / old, ignore_errors=True)
    start, peak, variables = time.perf_counter(), 0, environment(MODELMAKE_CACHE_DIR=str(folder / "store"))
    with (folder / "report.json").open("w") as report:
        process = psutil.Popen(
            [PROGRAMS / "compile", "build", "--json", target],
            cwd=folder,
            env=variables,
            stdout=report,
            stderr=subprocess.DEVNULL,
        )
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(private_memory(process)))
        time.sleep(0.1)
    results = json.loads((folder / "report.json").read_text())["targets"]
    if process.returncode:
        raise BenchError("\n".join(result["error"] or "" for result in results.values()))
    status = json.loads((folder / "build" / target / "manifest.json").read_text())["verification"]["status"]
    seconds = time.perf_counter() - start
    print(f"{target:6}{seconds:6.0f} s{peak / 1e6:7.0f} MB  {status}", file=sys.stderr)
    return Ran(seconds, peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=4.0, help="the size of the weights in float32")
    parser.add_argument(
        "--dtype", choices=["float32", "bfloat16"], default="float32", help="the checkpoint's"
    )
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        size = write_checkpoint(folder / "checkpoint", options.gib, getattr(torch, options.dtype))
        (folder / "rules").mkdir()
        (folder / "rules/main.py").write_text(RULES)
        runs = [build(folder, "int4") for _ in range(options.rounds)]
        print(f"{size / 2**30:.2f} GiB of weights: {cost(runs)}")


if __name__ == "__main__":
    main()
