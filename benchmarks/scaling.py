"""How time and memory grow with ten times the tensors, layers or files.

python -m benchmarks.scaling [CASE ...] [--rounds 3] [--scale 1] [--actions]

Each figure is that of a whole `compile build`, verified. A rule's sources are built before it is timed.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np
from safetensors.numpy import save_file

from benchmarks.harness import BenchError, Checkout, Ran
from benchmarks.plugins import PATTERN
from benchmarks.tables import megabytes, seconds, table

FACTOR = 10
WIDTH = 32
MODELS = f"""
import torch
from torch import nn

class Layer(nn.Linear):
    def forward(self, x):
        return x + super().forward(x * torch.sigmoid(x * 1.702))

class Deep(nn.Sequential):
    def __init__(self, layers):
        super().__init__(*(Layer({WIDTH}, {WIDTH}) for _ in range(layers)))

class Choosy(Deep):
    def load_state_dict(self, state, strict=True):
        return super().load_state_dict({{name: state[name] for name in self.state_dict()}})
"""
STEPS = """
def write(out, count):
    for n in range(count):
        (folder := out / str(n // 1000)).mkdir(exist_ok=True)
        (folder / f"{n}.txt").write_text(str(n))

def describe(model):
    model.doc_string = "transformed"
    return model
"""
# Each target has the name of its case.
RULES = {
    "export": "net",
    "merge": 'merge("merge", [net, exported("head", "Deep", 1)])',
    "convert": 'convert("convert", net, opset=13)',
    "replace_plugins": 'replace_plugins("replace_plugins", net, plugin_dir="plugins")',
    "optimize": 'optimize("optimize", net)',
    **{m: f'quantize("{m}", net, mode="{m}")' for m in ("fp16", "int8-dynamic", "int8-weights", "int4")},
    "int8": 'quantize("int8", net, mode="int8", calibration="samples.npz")',
    "transform": 'transform("transform", net, "steps.py:describe")',
    "engine": 'engine("engine", net)',
    "tflite": 'tflite("tflite", net, shapes={"batch": 1})',
    "package": 'package("package", net, format="triton")',
}
PRELUDE = f"""
from modelmake import *

def exported(name, model, layers, **keywords):
    keywords |= {{"inputs": {{"input": "float32[batch,{WIDTH}]"}}, "weights": f"{{name}}.safetensors"}}
    return export(name, model=f"models.py:{{model}}", config={{"layers": layers}}, **keywords)
"""

Builds = Iterator[tuple[str, Ran]]


def write_project(checkout: Checkout, *rules: str) -> None:
    checkout.write("models.py", MODELS)
    checkout.write("steps.py", STEPS)
    checkout.write("plugins/gate/pattern.py", PATTERN)
    checkout.write("rules/main.py", "\n".join([PRELUDE, *rules, ""]))


def save_weights(path: Path, layers: int, seed: int = 0) -> None:
    """The weights are small, so that the activations stay in range through thousands of layers."""
    rng, shapes = np.random.default_rng(seed), {"weight": (WIDTH, WIDTH), "bias": (WIDTH,)}
    tensors = {
        f"{n}.{name}": rng.standard_normal(shape, np.float32) / 1000
        for n in range(layers)
        for name, shape in shapes.items()
    }
    save_file(tensors, path)


def tensors(checkout: Checkout, count: int, _: Sequence[str]) -> Builds:
    """The model uses two tensors. If it drops the rest itself, each of those is a read of the trace."""
    rules = ('exported("strict", "Choosy", 1)', 'exported("lenient", "Deep", 1, strict=False)')
    write_project(checkout, *rules)
    for target, how in (("lenient", "`strict=False`"), ("strict", "dropped by the model")):
        save_weights(weights := checkout.folder / f"{target}.safetensors", count // 2)
        yield f"{how}, cold", checkout.cold(target)
        save_weights(weights, count // 2, seed=1)
        yield f"{how}, new weights", checkout.compile("build", "--json", target)


def write_layers(checkout: Checkout, count: int) -> None:
    write_project(checkout, f'net = exported("export", "Deep", {count})', *RULES.values())
    save_weights(checkout.folder / "export.safetensors", count)
    save_weights(checkout.folder / "head.safetensors", 1)
    samples = np.random.default_rng(0).standard_normal((32, WIDTH), np.float32)
    np.savez(checkout.folder / "samples.npz", input=samples)


def layers(checkout: Checkout, count: int, cases: Sequence[str]) -> Builds:
    write_layers(checkout, count)
    exported = checkout.cold("export")
    if "merge" in cases:
        checkout.build("head", expect={"trace"})
    for case in cases:
        yield f"`{case}`", exported if case == "export" else checkout.build(case, expect={"verify"})


def files(checkout: Checkout, count: int, _: Sequence[str]) -> Builds:
    write_project(checkout, f'custom("files", "steps.py:write", params={{"count": {count}}})')
    yield "cold", checkout.cold(kind="custom")
    yield "no-op", checkout.build(expect=set())
    shutil.rmtree(checkout.folder / "build")
    yield "restore", checkout.build(expect=set())


class Family(NamedTuple):
    build: Callable[[Checkout, int, Sequence[str]], Builds]
    size: int
    cases: Sequence[str]


FAMILIES = {
    "tensors": Family(tensors, 2_000, ["tensors"]),
    "layers": Family(layers, 300, list(RULES)),
    "files": Family(files, 10_000, ["files"]),
}


def with_actions(ran: Ran) -> Iterator[tuple[str, Ran]]:
    """The time of each kind of action in a build, which leaves out starting up."""
    spent: defaultdict[str, float] = defaultdict(float)
    for target in json.loads(ran.output)["targets"].values():
        for action in target["actions"]:
            if action["status"] == "ran":
                spent[action["kind"]] += action["seconds"]
    return ((kind, Ran(total, 0)) for kind, total in spent.items())


def row(title: str, runs: Mapping[int, Sequence[Ran]]) -> list[str]:
    """The median time and the highest peak at each size, and their ratios."""
    small, large = (median(ran.seconds for ran in runs[size]) for size in sorted(runs))
    low, high = (max(ran.peak for ran in runs[size]) for size in sorted(runs))
    times = [seconds(small), seconds(large), f"{large / small:.1f}" if small else ""]
    memory = [megabytes(low), megabytes(high), f"{high / low:.1f}"] if low else [""] * 3
    return [title, *times, *memory]


def measure(name: str, cases: Sequence[str], options: argparse.Namespace) -> str:
    family = FAMILIES[name]
    small = max(2, round(family.size * options.scale))
    sizes = (small, FACTOR * small)
    runs: defaultdict[str, defaultdict[int, list[Ran]]] = defaultdict(lambda: defaultdict(list))
    for size in sizes * options.rounds:
        with tempfile.TemporaryDirectory(prefix="modelmake-scaling-") as temporary:
            root = Path(temporary).resolve()
            for title, ran in family.build(Checkout(root / "project", root / "store"), size, cases):
                print(f"{size:,} {name}, {title}: {seconds(ran.seconds)}", file=sys.stderr)
                runs[title][size].append(ran)
                for kind, action in with_actions(ran) if options.actions else ():
                    runs[f"{title}: {kind}"][size].append(action)
    header = [name, *(f"{size:,}" for size in sizes), "ratio"]
    header += [*(f"memory at {size:,}" for size in sizes), "ratio"]
    return table(header, [row(title, found) for title, found in runs.items()])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    known = list(dict.fromkeys([*FAMILIES, *RULES]))
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(known)}; by default all")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1.0, help="a factor for every size")
    parser.add_argument("--actions", action="store_true", help="add a row for each kind of action")
    options = parser.parse_args()
    if unknown := [case for case in options.cases if case not in known]:
        parser.error(f"no such case: {', '.join(unknown)}")
    asked = options.cases or list(FAMILIES)
    for name, family in FAMILIES.items():
        if cases := [case for case in family.cases if name in asked or case in asked]:
            try:
                print(measure(name, cases, options), end="\n\n", flush=True)
            except BenchError as error:
                sys.exit(str(error))


if __name__ == "__main__":
    main()
