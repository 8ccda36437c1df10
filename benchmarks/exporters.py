"""Which third-party vision models modelmake and torch's two exporters get right.

It needs the packages of benchmarks/peers/vision.txt. `python -m benchmarks.vision` installs them first.
"""

import argparse
import json
import multiprocessing
import os
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.onnx._internal.exporter._core  # Imported once, for all the forked processes.
from safetensors.torch import load_model, save_model
from torch.utils._pytree import tree_leaves

from benchmarks.harness import PROGRAMS, environment
from benchmarks.projects.vision import zoo

STOCK = ("dynamo", "torchscript")
TOOLS = (*STOCK, "modelmake")
# The first are the sizes of the example, with other values. The numbers are added to the example's.
OTHER_SIZES = ({}, {"b": 1, "h": 1, "w": -1, "n": 23}, {"b": -1, "h": 3, "w": 2, "n": -31})
PIXELS_PER_STEP = 13
TOLERANCE = 1e-3
PATIENCE = 600


class Outcome(NamedTuple):
    kind: str
    """One of "right", "wrong" and "refused"."""
    detail: str = ""


def dims(name: str) -> list[str]:
    return zoo.MODELS[name].input.removesuffix("]").partition("[")[2].split(",")


def image(name: str, steps: dict[str, int], seed: int) -> torch.Tensor:
    """Values from 0 to 1, at the example sizes moved by `steps`."""
    shape = []
    for dim in dims(name):
        factor, label, size = re.fullmatch(r"(?:(\d+)\*)?(?:(\w+)=)?(\d+)", dim).groups()
        step = steps.get(label, 0) * (PIXELS_PER_STEP if label in ("h", "w") and not factor else 1)
        shape.append(int(factor or 1) * (int(size) + step))
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def save(name: str, folder: Path) -> None:
    """Save random weights under which every layer counts, and the eager model's results on other inputs."""
    torch.manual_seed(0)
    model = zoo.make(name)
    with torch.no_grad():
        for weight in model.parameters():
            # Biases, the last norm of a block and some heads start at 0, which would hide a fault.
            if weight.ndim == 1 or not weight.any():
                weight += 0.1 * torch.randn_like(weight)
        norms = [part for part in model.modules() if isinstance(part, torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.train().momentum = 1.0
        # Without statistics that fit, the signal fades from layer to layer.
        model(torch.cat([image(name, {}, seed) * seed / 4 for seed in range(1, 9)]))
        model.eval()
        save_model(model, folder / "weights.safetensors")
        inputs = [image(name, steps, 10 + seed) for seed, steps in enumerate(OTHER_SIZES)]
        torch.save([(x, tree_leaves(model(x))) for x in inputs], folder / "cases.pt")


def judge(name: str, folder: Path, path: Path) -> Outcome:
    """A model is right if it gives the eager model's results on all the saved cases."""
    import onnxruntime

    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        for x, tensors in torch.load(folder / "cases.pt"):
            actual = session.run(None, {session.get_inputs()[0].name: x.numpy()})
            expected = [tensor.numpy() for tensor in tensors]
            if (shapes := [a.shape for a in actual]) != [e.shape for e in expected]:
                return Outcome("wrong", f"on {list(x.shape)}, the shapes are {shapes}")
            assert all(array.size for array in expected), "an empty output proves nothing"
            if (error := worst_error(actual, expected, zoo.MODELS[name].is_detector)) > TOLERANCE:
                return Outcome("wrong", f"on {list(x.shape)}, it is off by {error:.2g}")
    except AssertionError:
        raise
    except Exception as error:  # ONNX Runtime's errors have no common class.
        return Outcome("wrong", str(error)[:2000])
    return Outcome("right")


def worst_error(actual: list[np.ndarray], expected: list[np.ndarray], in_any_order: bool) -> float:
    """The largest error, as a share of its output's largest value."""
    scales = [np.abs(array).max() or 1 for array in expected]
    ours, theirs = (
        [array / scale for array, scale in zip(side, scales, strict=True)] for side in (actual, expected)
    )
    if in_any_order:
        ours, theirs = (
            np.hstack([array.reshape(len(array), -1) for array in side]) for side in (ours, theirs)
        )
        apart = np.abs(ours[:, None] - theirs[None]).max(-1)
        errors = [apart.min(0).max(), apart.min(1).max()]
    else:
        errors = [np.abs(a - e).max() for a, e in zip(ours, theirs, strict=True)]
    return float(np.nan_to_num(np.max(errors), nan=np.inf))


def stock(name: str, folder: Path, tool: str) -> Outcome:
    """Export with `torch.onnx.export`, with its defaults but for the opset and the dynamic axes."""
    model, path = zoo.make(name), folder / f"{tool}.onnx"
    load_model(model, folder / "weights.safetensors")
    axes = [axis for axis, dim in enumerate(dims(name)) if "=" in dim]
    if tool == "dynamo":
        options = {"dynamo": True, "dynamic_shapes": (dict.fromkeys(axes, torch.export.Dim.DYNAMIC),)}
    else:
        options = {"dynamo": False, "dynamic_axes": {"x": axes}}
    try:
        torch.onnx.export(model, (image(name, {}, 0),), path, input_names=["x"], opset_version=20, **options)
    except Exception as error:  # Each model fails in its own way.
        while error.__cause__:
            error = error.__cause__
        return Outcome("refused", f"{type(error).__name__}: {error}"[:2000])
    outcome = judge(name, folder, path)
    for file in folder.glob(f"{tool}.onnx*"):
        file.unlink()
    return outcome


def forked(log: Path, function: Callable[..., Any], *args: Any) -> Any:
    """Call a function in a process of its own, since an exporter leaves state behind, and may crash."""

    def call() -> None:
        with log.open("w") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        torch.set_num_threads(1)
        results.put(function(*args))

    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    process = context.Process(target=call)
    process.start()
    process.join(PATIENCE)
    process.kill()
    if process.exitcode == 1:
        raise SystemExit(f"error: {function.__name__} failed:\n{log.read_text()[-2000:]}")
    if results.empty():
        return Outcome("refused", "it crashed, or did not finish")
    return results.get()


def ours(project: Path, names: list[str]) -> Iterator[tuple[str, Outcome]]:
    """Build with only the model, its weights and its inputs. The detail names the exporter."""
    rules = ["from modelmake import export"]
    for name in names:
        weights = f"models/{name}/weights.safetensors"
        has_weights = (project / weights).stat().st_size > 16
        rules.append(
            f'export("{name}", model="zoo.py:make", config={{"name": "{name}"}}, '
            f'weights={weights if has_weights else None!r}, inputs={{"x": "{zoo.MODELS[name].input}"}}, '
            f"ranges={zoo.MODELS[name].ranges})"
        )
    (project / "rules").mkdir(exist_ok=True)
    (project / "rules/main.py").write_text("\n".join(rules))
    shutil.copyfile(zoo.__file__, project / "zoo.py")
    built = subprocess.run(
        [PROGRAMS / "compile", "build", "--keep-going", "--json"],
        cwd=project,
        env=environment(MODELMAKE_CACHE_DIR=str(project / "build/store")),
        stdout=subprocess.PIPE,
    )
    for name, target in json.loads(built.stdout)["targets"].items():
        if target["error"]:
            yield name, Outcome("refused", target["error"])
            continue
        folder, made = project / "models" / name, project / "build" / name
        outcome = forked(folder / "judge.log", judge, name, folder, made / "model.onnx")
        check = target["verification"]
        exporter = json.loads((made / "manifest.json").read_text())["exporter"]
        notes = [f"by {exporter}", check["status"], check.get("reason"), outcome.detail]
        yield name, Outcome(outcome.kind, "; ".join(filter(None, notes)))


def measure(project: Path, names: list[str], tools: list[str]) -> dict[str, dict[str, Outcome]]:
    """The outcome of each tool that has one. A stock exporter's is kept, and modelmake has its own cache."""

    def keep(name: str, tool: str, outcome: Outcome) -> None:
        (project / "models" / name / f"{tool}.json").write_text(json.dumps(outcome))
        print(f"{name}, {tool}: {outcome.kind}", flush=True)

    for name in names:
        (folder := project / "models" / name).mkdir(parents=True, exist_ok=True)
        if not (folder / "cases.pt").exists():
            forked(folder / "save.log", save, name, folder)
        for tool in STOCK:
            if tool in tools and not (folder / f"{tool}.json").exists():
                keep(name, tool, forked(folder / f"{tool}.log", stock, name, folder, tool))
    if "modelmake" in tools:
        for name, outcome in ours(project, names):
            keep(name, "modelmake", outcome)
    kept = {name: (project / "models" / name).glob("*.json") for name in names}
    return {
        name: {p.stem: Outcome(*json.loads(p.read_text())) for p in paths} for name, paths in kept.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default=".*", help="the models' names, such as 'timm-.*'")
    parser.add_argument("--tools", nargs="*", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--folder", type=Path, help="keep the models and the outcomes here, to resume later")
    parser.add_argument("--verbose", action="store_true", help="give each outcome's details")
    options = parser.parse_args()
    names = [name for name in zoo.MODELS if re.fullmatch(options.match, name)]
    with tempfile.TemporaryDirectory() as temporary:
        outcomes = measure((options.folder or Path(temporary)).resolve(), names, options.tools)
    print(f"\n{'':28}", *(f"{tool:12}" for tool in TOOLS))
    for name, row in outcomes.items():
        print(f"{name:28}", *(f"{row[tool].kind if tool in row else '':12}" for tool in TOOLS))
        for tool, outcome in sorted(row.items()):
            if options.verbose and outcome.detail:
                print(f"    {tool}: {' '.join(outcome.detail.split())[:700]}")
    for tool in TOOLS:
        print(f"{tool}:", dict(Counter(row[tool].kind for row in outcomes.values() if tool in row)))
    missed = [
        name
        for name, row in outcomes.items()
        if (own := row.get("modelmake"))
        and own.kind != "right"
        and (own.kind == "wrong" or any(outcome.kind == "right" for outcome in row.values()))
    ]
    if missed:
        raise SystemExit(f"error: modelmake is wrong, or refuses what a stock exporter gets right: {missed}")


if __name__ == "__main__":
    main()
