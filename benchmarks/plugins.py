"""What replacing plugin instances costs, beside `polygraphy plugin replace`.

python -m benchmarks.plugins [--instances 1000] [--mib 1024] [--no-peer]

The graph has ten nodes for each instance. Both tools get the same config and run as whole commands, ours
with an empty store. Polygraphy needs minutes at the default size.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node

from benchmarks.actions import action_costs
from benchmarks.harness import run
from benchmarks.large_model import WIDTH, save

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


def stage(folder: Path) -> tuple[float, int]:
    """The seconds and the peak memory of matching and replacing."""
    return next((seconds, peak) for kind, seconds, peak in action_costs(folder, "fused") if kind == "plugins")


def command(folder: Path, program: str, verb: str, *options: str) -> float:
    argv = [program, "plugin", verb, "model.onnx", "--plugin-dir", "plugins", *options]
    with tempfile.TemporaryDirectory() as store:
        return run(folder, *argv, MODELMAKE_CACHE_DIR=store).seconds


def wiring(path: Path) -> list[tuple[str, ...]]:
    return sorted((node.op_type, *node.input, *node.output) for node in onnx.load(path).graph.node)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instances", type=int, default=1000)
    parser.add_argument("--mib", type=int, default=1024, help="the weights of the largest model, below 2048")
    parser.add_argument("--no-peer", action="store_true", help="leave Polygraphy out")
    options = parser.parse_args()
    instances = options.instances
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary).resolve()
        os.environ["MODELMAKE_CACHE_DIR"] = str(root / "store")
        print("the stage, matching included:")
        for count, mib in ((instances, 0), (2 * instances, 0), (4 * instances, 0), (instances, options.mib)):
            seconds, peak = stage(write_project(root / f"{count}-{mib}", count, mib))
            print(f"  {10 * count:7,} nodes,{mib:5} MiB of weights{seconds:7.2f} s{peak / 1e6:6.0f} MB")

        folder = root / f"{instances}-0"
        command(folder, "compile", "match")
        print(f"replacing {instances:,} instances among {10 * instances:,} nodes:")
        ours = {level: command(folder, "compile", "replace", "--verify", level) for level in ("off", "full")}
        for level, seconds in ours.items():
            print(f"  compile plugin replace --verify {level:5}{seconds:7.2f} s")
        if not options.no_peer:
            peer = command(folder, "polygraphy", "replace", "-o", "peer.onnx")
            if wiring(folder / "peer.onnx") != wiring(folder / "replaced.onnx"):
                sys.exit("the two tools made different graphs")
            ratios = " and ".join(f"{peer / seconds:.0f}" for seconds in ours.values())
            print(f"  polygraphy plugin replace{peer:19.2f} s, {ratios} times ours")


if __name__ == "__main__":
    main()
