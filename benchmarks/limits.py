"""What real models lose, sound and damaged: `python -m benchmarks.limits`. See docs/quality.md."""

import argparse
import json
import random
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from pydoc_data.topics import topics
from zlib import crc32

import numpy as np
import onnx
from PIL import Image
from sklearn.datasets import load_sample_images

from benchmarks import damage
from benchmarks.harness import REPOSITORY
from benchmarks.mutants import build, has_passed
from benchmarks.sources import PROJECTS

DIGITS = {
    "model": "models/digits.py:Digits",
    "config": "models/digits.yaml",
    "weights": "models/digits.safetensors",
    "inputs": {"input": "float32[batch,1,8,8]"},
    "outputs": ["logits"],
}
RESNET = {"model": "hf://microsoft/resnet-50", "inputs": {"pixel_values": "float32[batch,3,224,224]"}}
# For each: its export, its data, and the axis and the number of its first output's channels.
MODELS = {
    "digits": (DIGITS, "models/digits_data.py:held_out_images", 1, 10),
    "MiniLM": ({"model": "hf://sentence-transformers/all-MiniLM-L6-v2"}, "texts.jsonl", 2, 384),
    "ResNet-50": (RESNET, "images", 1, 1000),
}
MODES = ("fp16", "int8-dynamic", "int8")
DAMAGED_MODES = ("fp16", "int8-dynamic")
DAMAGES = (damage.swap_output_channels, damage.scale_output_channel, damage.permute_weight)


def lay_out(folder: Path, models: list[str]) -> None:
    """The data are 48 sentences of Python's manual, and 24 crops of scikit-learn's two photographs."""
    shutil.copytree(PROJECTS / "mutants", folder, dirs_exist_ok=True)
    shutil.copytree(REPOSITORY / "models", folder / "models", dirs_exist_ok=True)
    for name in ("images", "mutants"):
        (folder / name).mkdir(exist_ok=True)
    sentences = {
        " ".join(text.split()) for topic in topics.values() for text in re.split(r"(?<=\.)\s", topic)
    }
    prose = sorted(text for text in sentences if re.fullmatch(r"[A-Za-z ,.-]{41,159}", text))
    lines = (json.dumps({"text": text}) + "\n" for text in random.Random(0).sample(prose, 48))
    (folder / "texts.jsonl").write_text("".join(lines))
    rng, photographs = np.random.default_rng(0), load_sample_images().images
    for number in range(24):
        photograph, side = photographs[number % 2], rng.integers(160, 420)
        top, left = (rng.integers(0, size - side) for size in photograph.shape[:2])
        Image.fromarray(photograph[top : top + side, left : left + side]).save(
            folder / f"images/{number}.png"
        )
    keywords = {
        name: {"export": MODELS[name][0], "quantize": {"calibration": MODELS[name][1], "verify": False}}
        for name in models
    }
    (folder / "models.json").write_text(json.dumps(keywords))


def mutate(folder: Path, name: str) -> Iterator[str]:
    """Write the model in each mode, sound and damaged, and yield the names of those targets."""
    *_, axis, width = MODELS[name]
    for mode in MODES:
        for spoil in (None, *(DAMAGES if mode in DAMAGED_MODES else ())):
            target = f"{name}.{mode}.{spoil.__name__ if spoil else 'sound'}"
            model = onnx.load(folder / f"build/{name}.{mode}/model.onnx")
            if spoil:
                rng = np.random.default_rng(crc32(target.encode()))
                spoil(damage.Site(model.graph, rng, np.zeros([1] * axis + [width]), axis))
            onnx.save(model, folder / f"mutants/{target}.onnx")
            yield target


def row(target: str, targets: dict[str, dict]) -> str:
    figures = targets[f"{target}.figures"]["verification"] or {}
    agreement = min(figures.get("top1_agreement", {}).values(), default="")
    cells = [f"{figures[key]:.4f}" if key in figures else "" for key in ("cosine", "channel_cosine")]
    missed = dict.fromkeys(re.findall(r"and (min_\w+) is", targets[target]["error"] or ""))
    verdict = "passed" if has_passed(targets[target]) else ", ".join(f"`{k}`" for k in missed) or "constant"
    model, mode, how = target.split(".")
    return f"| {model} | `{mode}` | {how.replace('_', ' ')} | {' | '.join(cells)} | {agreement} | {verdict} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.limits", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    models = parser.parse_args().models
    with tempfile.TemporaryDirectory(prefix="modelmake-limits-") as temporary:
        folder = Path(temporary).resolve()
        lay_out(folder, models)
        build(folder)
        names = [target for name in models for target in mutate(folder, name)]
        targets = build(folder, *names, *(f"{name}.figures" for name in names))
    print("| model | mode | state | cosine | lowest of a channel | top-1 | the default limits |")
    print("|---|---|---|--:|--:|--:|---|", *(row(name, targets) for name in names), sep="\n")


if __name__ == "__main__":
    main()
