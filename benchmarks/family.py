"""MiniLM's family of files: what a new checkpoint and the first build cost, and how fast each file runs."""

import itertools
import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench
from benchmarks.exports import LOADS_A_ROUND, in_turns
from benchmarks.harness import REPOSITORY, BenchError, kinds_run, run
from benchmarks.judge import agree, example, session
from benchmarks.sources import MODELS, WEIGHTS, retrain

TARGETS = ("net", "optimized", "int8", "int4", "lite")
WITHOUT_CONVERTERS = {"architecture", "checkpoint", "derive", "link", "refit", "verify"}
FIRST_RELEASE = "ca1669b"
# The first release has no int4.
COMMON_RULES = """
from modelmake import export, optimize, quantize, tflite

net = export("net", model="./checkpoint", outputs=["last_hidden_state"])
quantize("int8", optimize("optimized", net), mode="int8-dynamic")
tflite("lite", net, shapes={"batch_size": 2, "sequence_length": 16})
"""
NATIVE_RULES = """
from modelmake import engine, tflite

tflite("refitted-lite", "net", shapes={sizes})
engine("refitted-pte", "net", backend="executorch", ranges={{name: (n, n) for name, n in {sizes}.items()}})
"""
SIZES = {"resnet": {"batch": 2}, "minilm": {"batch_size": 2, "sequence_length": 16}}


def new_weights(bench: Bench) -> None:
    checkpoint, seeds = bench.checkpoint("minilm"), itertools.count(1)
    ours = bench.checkout("minilm", "family")
    ours.cold(*TARGETS)
    for _ in range(bench.rounds):
        for level in ("quick", "full"):
            retrain(checkpoint, next(seeds), ours.folder / WEIGHTS)
            ran = ours.build(*TARGETS, "--verify", level, expect={"derive"})
            if others := kinds_run(json.loads(ran.output)) - WITHOUT_CONVERTERS:
                raise BenchError(f"new weights ran {sorted(others)}")
            bench.record(f"family/{level}", ran)
        bench.record("family/script", run(ours.folder, "python", "family.py"))


def first_build(bench: Bench) -> None:
    checkout, release = bench.checkout("minilm", "first"), bench.scratch / "release"
    checkout.write("rules/main.py", COMMON_RULES)
    release.mkdir()
    run(REPOSITORY, "git", "archive", "--output", release / "code.tar", FIRST_RELEASE, "compiler")
    run(release, "sh", "-c", "tar -xf code.tar && python -m compileall -q compiler")
    sides = [("first-build/now", {}), ("first-build/release", {"PYTHONPATH": str(release / "compiler")})]
    for number in range(bench.rounds):
        for name, variables in sides[:: -1 if number % 2 else 1]:
            bench.record(name, checkout.cold(**variables))


def fused(bench: Bench) -> None:
    from onnxruntime.quantization import quantize_dynamic

    checkout = bench.checkout("minilm", "fused")
    checkout.compile("build", "fused", "fused-int8")
    stock = checkout.folder / "fused.onnx"
    # The stand-in has no file on the hub.
    if bench.tiny:
        stock.write_bytes((checkout.folder / "build/net/model.onnx").read_bytes())
    else:
        _fuse_the_hubs_file(stock)
    quantize_dynamic(stock, stock.with_stem("fused-int8"), extra_options={"DefaultTensorType": 1})
    for target in ("fused", "fused-int8"):
        paths = {
            "modelmake": checkout.folder / "build" / target / "model.onnx",
            "stock": stock.with_stem(target),
        }
        _race(bench, target, {tool: partial(_onnx_runner, path) for tool, path in paths.items()})


def refitted(bench: Bench) -> None:
    for model in MODELS:
        checkout = bench.checkout(model, "refitted")
        checkout.write("rules/native.py", NATIVE_RULES.format(sizes=SIZES[model]))
        checkout.compile("build", "refitted-lite", "refitted-pte", "--verify", "off")
        run(checkout.folder, "python", "-m", "steps.native")
        for target, suffix, runner in (("lite", "tflite", _tflite_runner), ("pte", "pte", _pte_runner)):
            paths = {
                "modelmake": checkout.folder / f"build/refitted-{target}/model.{suffix}",
                "stock": checkout.folder / f"stock.{suffix}",
            }
            loaders = {tool: partial(runner, path, _inputs(model)) for tool, path in paths.items()}
            if not agree(*(load()() for load in loaders.values())):
                raise BenchError(f"our {suffix} file and the stock one give different results")
            _race(bench, f"{model}-{suffix}", loaders)


Runner = Callable[[], list[np.ndarray]]


def _race(bench: Bench, name: str, loaders: Mapping[str, Callable[[], Runner]]) -> None:
    for number in range(LOADS_A_ROUND * bench.rounds):
        order = sorted(loaders, reverse=bool(number % 2))
        for tool, seconds in zip(order, in_turns([loaders[tool]() for tool in order]), strict=True):
            bench.note(f"latency-{name}/{tool}", seconds)


def _inputs(model: str) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    ids = rng.integers(1, 30000, (2, 16))
    return [rng.random((2, 3, 224, 224), np.float32)] if model == "resnet" else [ids, 0 * ids + 1, 0 * ids]


def _onnx_runner(path: Path) -> Runner:
    model = session(path, threads=1)
    return partial(model.run, None, example(model))


def _tflite_runner(path: Path, inputs: list[np.ndarray]) -> Runner:
    from ai_edge_litert.interpreter import Interpreter

    model = Interpreter(str(path), num_threads=1)
    model.allocate_tensors()
    for details, array in zip(model.get_input_details(), inputs, strict=True):
        model.set_tensor(details["index"], array)
    return lambda: model.invoke() or [model.get_tensor(model.get_output_details()[0]["index"])]


def _pte_runner(path: Path, inputs: list[np.ndarray]) -> Runner:
    import torch
    from executorch.runtime import Runtime

    program, tensors = Runtime.get().load_program(path), list(map(torch.from_numpy, inputs))
    method = program.load_method("forward")
    return lambda: program and [method.execute(tensors)[0].numpy()]


def _fuse_the_hubs_file(result: Path) -> None:
    from huggingface_hub import hf_hub_download
    from onnxruntime.transformers.optimizer import optimize_model

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    optimize_model(path, model_type="bert").save_model_to_file(str(result))
