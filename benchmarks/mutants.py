"""How many damaged models a check lets pass: `python -m benchmarks.mutants`. See docs/quality.md."""

import argparse
import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from zlib import crc32

import numpy as np
import onnx
import onnxruntime
import torch

from benchmarks.damage import DAMAGES, Site
from benchmarks.harness import PROGRAMS, BenchError, environment
from benchmarks.projects.mutants.tasks import TASKS, split, train
from benchmarks.sources import PROJECTS

PRECISIONS = ("float", "fp16", "int8-dynamic", "int8")
CHANGED = 0.05
"""Mutants that change at least this share of the decisions get a row of their own in the table."""
CHECKS = ("modelmake", "allclose", "cosine")


@dataclass
class Artifact:
    name: str
    precision: str
    changed: float
    """The share of the undamaged artifact's decisions that it changes."""
    passes: dict[str, bool]


def lay_out(folder: Path, tasks: Sequence[str]) -> None:
    shutil.copytree(PROJECTS / "mutants", folder, dirs_exist_ok=True)
    for name in ("calibration", "mutants", *(f"samples/{task}" for task in tasks)):
        (folder / name).mkdir(parents=True, exist_ok=True)
    models = {}
    for task in tasks:
        (training, _), samples, _ = split(task)
        torch.save(train(task).state_dict(), folder / f"{task}.pt")
        np.savez(folder / f"calibration/{task}.npz", x=training[:200])
        for number, batch in enumerate(np.split(samples, 8)):
            np.savez(folder / f"samples/{task}/{number}.npz", x=batch)
        spec = f"{samples.dtype}[batch,{','.join(map(str, samples.shape[1:]))}]"
        exported = {"model": "tasks.py:make", "config": {"task": task}, "weights": f"{task}.pt"}
        exported |= {"inputs": {"x": spec}, "outputs": TASKS[task].outputs, "samples": f"samples/{task}"}
        models[task] = {"export": exported, "quantize": {"calibration": f"calibration/{task}.npz"}}
    (folder / "models.json").write_text(json.dumps(models))


def build(folder: Path, *targets: str) -> dict[str, dict]:
    """Each target's entry in the report of the real command."""
    done = subprocess.run(
        [PROGRAMS / "compile", "build", "--keep-going", "--json", *targets],
        cwd=folder,
        env=environment(MODELMAKE_CACHE_DIR=str(folder / "build/store")),
        capture_output=True,
        check=False,
    )
    report = json.loads(done.stdout)
    if report["error"]:
        raise BenchError(report["error"])
    return report["targets"]


def has_passed(target: dict) -> bool:
    if target["status"] == "failed" and "rejected artifact" not in target["error"]:
        raise BenchError(f"a target failed before its check:\n{target['error']}")
    return target["status"] != "failed" and target["verification"]["status"] == "passed"


def run(model: onnx.ModelProto, inputs: np.ndarray) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {"x": inputs})


def plain_checks(actual: list[np.ndarray], expected: list[np.ndarray], precision: str) -> dict[str, bool]:
    """What scripts do, on one input, with the tolerances that are usual for each precision."""
    pairs = [(a.ravel(), e.ravel()) for a, e in zip(actual, expected, strict=True) if e.dtype.kind == "f"]
    tolerance = {"float": 1e-4, "fp16": 1e-2}.get(precision, 1e-1)
    return {
        "allclose": all(np.allclose(a, e, rtol=tolerance, atol=tolerance) for a, e in pairs),
        "cosine": all(a @ e >= 0.99 * np.linalg.norm(a) * np.linalg.norm(e) > 0 for a, e in pairs),
    }


def mutate(folder: Path, task: str, precision: str, seeds: range) -> Iterator[Artifact]:
    """The undamaged artifact, and then its mutants. Those that change any decision are written out."""
    _, samples, held_out = split(task)
    source, sound = (onnx.load(folder / f"build/{task}.{kind}/model.onnx") for kind in ("float", precision))
    one, truth, outputs = run(source, samples[:1]), run(source, held_out), run(sound, held_out)
    decided = TASKS[task].decide(outputs, truth)
    yield Artifact(f"{task}.{precision}", precision, 0, plain_checks(run(sound, samples[:1]), one, precision))
    for damage, seed in product(DAMAGES, seeds):
        name = f"{task}.{precision}.{damage.__name__}-{seed}"
        model = onnx.ModelProto.FromString(sound.SerializeToString())
        rng = np.random.default_rng(crc32(name.encode()))
        try:
            damage(Site(model.graph, rng, outputs[0], TASKS[task].channel_axis))
        except IndexError:
            continue
        differing = TASKS[task].decide(run(model, held_out), truth) != decided
        if changed := float(differing.reshape(len(differing), -1).any(1).mean()):
            onnx.save(model, folder / f"mutants/{name}.onnx")
            yield Artifact(name, precision, changed, plain_checks(run(model, samples[:1]), one, precision))


def measure(folder: Path, tasks: Sequence[str], seeds: range) -> list[Artifact]:
    lay_out(folder, tasks)
    if failed := [target["error"] for target in build(folder).values() if target["error"]]:
        raise BenchError("an undamaged artifact was refused:\n" + "\n".join(failed))
    artifacts = [a for task, kind in product(tasks, PRECISIONS) for a in mutate(folder, task, kind, seeds)]
    targets = build(folder, *(artifact.name for artifact in artifacts))
    for artifact in artifacts:
        artifact.passes["modelmake"] = has_passed(targets[artifact.name])
    return artifacts


def table(artifacts: Sequence[Artifact]) -> str:
    mutants = [a for a in artifacts if a.changed]
    groups = {
        "mutants that change any decision": mutants,
        **{f"of those, {kind}": [a for a in mutants if a.precision == kind] for kind in PRECISIONS},
        f"those that change {CHANGED:.0%} of the decisions or more": [
            a for a in mutants if a.changed >= CHANGED
        ],
        "those that change fewer": [a for a in mutants if a.changed < CHANGED],
        "undamaged artifacts": [a for a in artifacts if not a.changed],
    }
    lines = [f"| not passed | of | {' | '.join(CHECKS)} |", "|---|--:|--:|--:|--:|"]
    for title, group in groups.items():
        shares = (sum(not a.passes[check] for a in group) / max(len(group), 1) for check in CHECKS)
        lines.append(f"| {title} | {len(group)} | {' | '.join(f'{share:.1%}' for share in shares)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mutants", description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs=2, type=int, default=(0, 2), metavar=("FIRST", "END"))
    parser.add_argument("--keep", type=Path, help="an empty folder to build in, which is then left as it is")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="modelmake-mutants-") as temporary:
        artifacts = measure((options.keep or Path(temporary)).resolve(), options.tasks, range(*options.seeds))
    print(table(artifacts))
    for artifact in artifacts:
        if artifact.changed >= CHANGED and artifact.passes["modelmake"]:
            print(f"passed: {artifact.name}, which changes {artifact.changed:.0%}")


if __name__ == "__main__":
    main()
