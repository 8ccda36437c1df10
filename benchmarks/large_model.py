"""What `merge` and `convert` cost on a large model, and how much of the store six targets over it take.

python -m benchmarks.large_model [--gib 3] [--rounds 3] [--no-peer]

The peer is onnx's own tools, which need the weights in memory, five times over. The run needs four times
the model's size on disk.
"""

import argparse
import multiprocessing
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnx.version_converter
from onnx.helper import make_node

from benchmarks.actions import action_costs, own_peak
from benchmarks.harness import Ran
from benchmarks.tables import cost, megabytes, table

WIDTH = 1024
TARGETS = ("net", "pipeline", "opset17", "opset13", "renamed", "twice")
RULES = """
from modelmake import convert, merge, onnx_file, prefix

net = onnx_file("net", "net.onnx")
pipeline = merge("pipeline", [net, "head.onnx"])
convert("opset17", pipeline, opset=17)
convert("opset13", pipeline, opset=13)
prefix("renamed", net, "net-")
merge("twice", [net, net])
"""


def save(path: Path, nodes: list[onnx.NodeProto], weights: list[onnx.TensorProto]) -> None:
    given, made = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", WIDTH])
        for name in (nodes[0].input[0], nodes[-1].output[0])
    )
    graph = onnx.helper.make_graph(nodes, path.stem, [given], [made], weights)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 20)], ir_version=9)
    path.write_bytes(model.SerializeToString())


def write_project(folder: Path, layers: int) -> None:
    """Each layer has 4 MiB of weights that no other has, and two operators that opset 13 lacks.

    At 3 GiB that gives as many nodes as a transformer of that size has, and far more to rewrite.
    """
    rng = np.random.default_rng(0)
    nodes, weights = [], []
    with (folder / "net.data").open("wb") as data:
        for n in range(layers):
            for name, shape in ((f"w{n}", (WIDTH, WIDTH)), (f"gain{n}", (WIDTH,))):
                tensor = onnx.TensorProto(name=name, dims=shape, data_type=onnx.TensorProto.FLOAT)
                tensor.data_location = tensor.EXTERNAL
                offset, length = data.tell(), data.write(rng.random(shape, np.float32).data)
                for key, value in (("location", "net.data"), ("offset", offset), ("length", length)):
                    tensor.external_data.add(key=key, value=str(value))
                weights.append(tensor)
            nodes += [
                make_node("MatMul", [f"x{n}", f"w{n}"], [f"product{n}"]),
                make_node("LayerNormalization", [f"product{n}", f"gain{n}"], [f"normal{n}"]),
                make_node("Gelu", [f"normal{n}"], [f"x{n + 1}"]),
            ]
    save(folder / "net.onnx", nodes, weights)
    save(folder / "head.onnx", [make_node("Softmax", ["logits"], ["scores"])], [])
    (folder / "rules").mkdir()
    (folder / "rules/main.py").write_text(RULES)


def stages(folder: Path, store: Path) -> Iterator[tuple[str, Ran]]:
    """The cost of each target's graph stage, from an empty store."""
    for earlier in (store, folder / "build"):
        shutil.rmtree(earlier, ignore_errors=True)
    for target in TARGETS:
        for kind, seconds, peak in action_costs(folder, target):
            if kind in ("merge", "convert"):
                yield f"`{kind}`, for {target}", Ran(seconds, peak)
        shutil.rmtree(folder / "build" / target)


def peer(folder: Path, kind: str) -> str:
    net = onnx.load(folder / "net.onnx")
    try:
        if kind == "merge":
            onnx.compose.merge_models(
                net, onnx.load(folder / "head.onnx"), [(net.graph.output[0].name, "logits")]
            )
        else:
            onnx.version_converter.convert_version(net, 21)
    except Exception as error:
        return f"fails with {type(error).__name__}, at {megabytes(own_peak())}"
    return f"works, in {megabytes(own_peak())}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=3.0, help="the size of the weights")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-peer", action="store_true", help="leave onnx's own tools out")
    options = parser.parse_args()
    layers = round(options.gib * 256)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        os.environ["MODELMAKE_CACHE_DIR"] = str(store := folder / "store")
        write_project(folder, layers)
        size = (folder / "net.data").stat().st_size
        runs: defaultdict[str, list[Ran]] = defaultdict(list)
        for _ in range(options.rounds):
            for title, ran in stages(folder, store):
                runs[title].append(ran)
        header = [f"{size / 2**30:.2f} GiB, {3 * layers:,} nodes", "takes"]
        print(table(header, [[title, cost(found)] for title, found in runs.items()]))
        stored = sum(path.stat().st_blocks * 512 for path in store.rglob("*"))
        print(f"the store holds {stored / size:.3f} times the weights, for {len(TARGETS)} targets")
        if not options.no_peer:
            for kind, tool in (("merge", "onnx.compose"), ("convert", "onnx.version_converter, to 21,")):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                    print(tool, fresh.submit(peer, folder, kind).result())


if __name__ == "__main__":
    main()
