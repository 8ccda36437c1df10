"""What replacing plugin instances costs, beside `polygraphy plugin replace`.

python -m benchmarks.plugins [--instances 1000] [--mib 1024] [--peer-instances 200] [--rounds 3]

The graph has ten nodes for each instance. Both tools get the same config and run as whole commands, ours
with an empty store. Polygraphy needs minutes for 1,000 instances.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node

from benchmarks.actions import action_costs
from benchmarks.harness import Ran, run
from benchmarks.large_model import WIDTH, save
from benchmarks.tables import cost, table

PATTERN = """
def get_plugin_metadata():
    return {"name": "gate", "op": "QuickGelu", "domain": "com.microsoft"}

def get_matching_subgraphs(graph):
    return [
        {
            "inputs": [node.i().inputs[0].name],
            "outputs": [node.o().outputs[0].name],
            "attributes": {"alpha": node.i().inputs[1].values.item()},
        }
        for node in graph.nodes
        if node.op == "Sigmoid"
    ]
"""
RULES = (
    'from modelmake import replace_plugins\nreplace_plugins("fused", "model.onnx", plugin_dir="plugins")\n'
)
COMMANDS = (("compile", "--verify off"), ("compile", "--verify full"), ("polygraphy", "-o peer.onnx"))


def write_project(folder: Path, instances: int, mib: int = 0) -> Path:
    """A chain of gates, and `mib` of weights after it in layers of 16 MiB."""
    nodes, weights = [], [onnx.numpy_helper.from_array(np.array(1.702, np.float32), "alpha")]
    x = "x"
    for n in range(instances):
        nodes += [
            make_node("Mul", [x, "alpha"], [f"scaled{n}"]),
            make_node("Sigmoid", [f"scaled{n}"], [f"gate{n}"]),
            make_node("Mul", [x, f"gate{n}"], [x := f"gated{n}"]),
        ]
        for step, operator in enumerate(("Neg", "Abs", "Sin", "Cos", "Tanh", "Neg", "Atan")):
            nodes.append(make_node(operator, [x], [x := f"step{n}_{step}"]))
    for n in range(mib // 16):
        values = np.random.default_rng(n).random((WIDTH, WIDTH), np.float32)
        weights.append(onnx.numpy_helper.from_array(values, f"w{n}"))
        nodes.append(make_node("MatMul", [x, f"w{n}"], [x := f"product{n}"]))
    for name, text in {"plugins/gate/pattern.py": PATTERN, "rules/main.py": RULES}.items():
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(text)
    save(folder / "model.onnx", nodes, weights)
    return folder


def stage(folder: Path) -> Ran:
    """The cost of matching and replacing."""
    with tempfile.TemporaryDirectory() as store:
        os.environ["MODELMAKE_CACHE_DIR"] = store
        costs = action_costs(folder, "fused")
    shutil.rmtree(folder / "build")
    return next(Ran(seconds, peak) for kind, seconds, peak in costs if kind == "plugins")


def command(folder: Path, program: str, verb: str, *options: str) -> Ran:
    argv = [program, "plugin", verb, "model.onnx", "--plugin-dir", "plugins", *options]
    with tempfile.TemporaryDirectory() as store:
        return run(folder, *argv, MODELMAKE_CACHE_DIR=store)


def wiring(path: Path) -> list[tuple[str, ...]]:
    return sorted((node.op_type, *node.input, *node.output) for node in onnx.load(path).graph.node)


def in_rounds(jobs: Mapping[str, Callable[[], Ran]], rounds: int) -> list[list[str]]:
    runs = [[job() for job in jobs.values()] for _ in range(rounds)]
    return [[title, cost(found)] for title, found in zip(jobs, zip(*runs, strict=True), strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instances", type=int, default=1000)
    parser.add_argument("--mib", type=int, default=1024, help="the weights of the largest model, below 2048")
    parser.add_argument("--peer-instances", type=int, default=200, help="those of the whole commands")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    instances = options.instances
    with tempfile.TemporaryDirectory() as temporary:
        root, stages = Path(temporary).resolve(), {}
        for count, mib in ((instances, 0), (2 * instances, 0), (4 * instances, 0), (instances, options.mib)):
            title = f"{10 * count:,} nodes" + (f", and {mib:,} MiB of weights" if mib else "")
            stages[title] = partial(stage, write_project(root / f"{count}-{mib}", count, mib))
        print(table(["the stage, matching included", "takes"], in_rounds(stages, options.rounds)), end="\n\n")

        folder = write_project(root / "commands", options.peer_instances)
        command(folder, "compile", "match")
        commands = {
            f"`{program} plugin replace {flags}`": partial(
                command, folder, program, "replace", *flags.split()
            )
            for program, flags in COMMANDS
        }
        rows = in_rounds(commands, options.rounds)
        if wiring(folder / "peer.onnx") != wiring(folder / "replaced.onnx"):
            sys.exit("the two tools made different graphs")
        print(table([f"{10 * options.peer_instances:,} nodes", "takes"], rows))


if __name__ == "__main__":
    main()
