"""Checkpoints, and the projects in `benchmarks/projects` laid out around them."""

import shutil
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from benchmarks.harness import REPOSITORY, run

PROJECTS = Path(__file__).parent / "projects"
MODELS = {"resnet": "microsoft/resnet-50", "minilm": "sentence-transformers/all-MiniLM-L6-v2"}
WEIGHTS = "checkpoint/model.safetensors"


@cache
def pretrained(model: str) -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(MODELS[model], allow_patterns=["config.json", "model.safetensors"]))


def stand_in(model: str, folder: Path) -> Path:
    if not (folder / model).exists():
        run(PROJECTS, "python", "stand_ins.py", folder)
    return folder / model


def lay_out(project: str, folder: Path, checkpoint: Path | None = None) -> Path:
    """Every tool's description of the project goes in the folder. Each tool passes over the others'."""
    shutil.rmtree(folder, ignore_errors=True)
    for part in ("stock", project):
        shutil.copytree(PROJECTS / part, folder, dirs_exist_ok=True)
    if project == "resnet":
        (folder / "models").mkdir()
        for name in ("models/pre.py", "models/head.py"):
            shutil.copy(REPOSITORY / name, folder / name)
    if checkpoint:
        (folder / "checkpoint").mkdir()
        for name in ("config.json", "model.safetensors"):
            shutil.copyfile(checkpoint / name, folder / "checkpoint" / name)
    return folder


def retrain(checkpoint: Path, seed: int, path: Path) -> Path:
    """Save weights in which every float tensor has changed, as after more training."""
    rng = np.random.default_rng(seed)
    tensors = {
        name: value * np.float32(1 + rng.normal() * 1e-3) if value.dtype == np.float32 else value
        for name, value in load_file(checkpoint / "model.safetensors").items()
    }
    # A classifier also gets a new favourite, so that even an int8 model shows which weights it has.
    if (bias := tensors.get("classifier.1.bias")) is not None:
        bias[seed % len(bias)] += 12
    save_file(tensors, path, metadata={"format": "pt"})
    return path
