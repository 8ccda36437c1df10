"""SmolLM2-135M in int4 for onnxruntime-genai, beside that runtime's own builder, which checks nothing."""

import itertools
import shutil
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.bench import Bench
from benchmarks.harness import REPOSITORY, Ran, run

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = (32, 512)
NEW_TOKENS = 64
PROSE = REPOSITORY / "models/prose.txt"
RULES = """
from modelmake import export, package, quantize

chat = export("chat", model="./checkpoint", task="text-generation-with-past", samples="prose.txt")
package("device", quantize("int4", chat, mode="int4", symmetric=True), format="onnxruntime-genai")
"""


def measure(bench: Bench) -> None:
    from huggingface_hub import snapshot_download

    ours, seeds = bench.empty_checkout("decoder"), itertools.count(1)
    ours.write("rules/main.py", RULES)
    shutil.copyfile(PROSE, ours.folder / "prose.txt")
    original = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"]))
    checkpoint = shutil.copytree(original, ours.folder / "checkpoint", ignore=shutil.ignore_patterns("onnx"))
    folders = {"modelmake": ours.folder / "build/device", "builder": ours.folder / "theirs"}
    for number in range(bench.rounds):
        shutil.copyfile(original / "model.safetensors", checkpoint / "model.safetensors")
        bench.record("decoder-first/modelmake", ours.cold("device", "--require-verified"))
        bench.record("decoder-first/builder", _builder(ours.folder))
        if number == 0:
            _compare(bench, folders)
        _retrain(checkpoint / "model.safetensors", next(seeds))
        bench.record("decoder-new/modelmake", ours.build("device", "--verify", "quick", expect={"derive"}))


def _builder(folder: Path) -> Ran:
    shutil.rmtree(folder / "theirs", ignore_errors=True)
    options = ["-i", "checkpoint", "-o", "theirs", "-p", "int4", "-e", "cpu", "-c", "theirs-cache"]
    return run(folder, "python", "-m", "onnxruntime_genai.models.builder", *options)


def _retrain(path: Path, seed: int) -> None:
    """Change every tensor, as more training would."""
    import torch
    from safetensors.torch import load, save_file

    torch.manual_seed(seed)
    tensors = {name: t * (1 + 0.01 * torch.randn_like(t)) for name, t in load(path.read_bytes()).items()}
    save_file(tensors, path, metadata={"format": "pt"})


def _compare(bench: Bench, folders: dict[str, Path]) -> None:
    import onnxruntime_genai

    models = {tool: onnxruntime_genai.Model(str(folder)) for tool, folder in folders.items()}
    tokens = np.array(onnxruntime_genai.Tokenizer(models["builder"]).encode(PROSE.read_text()))
    for tool, folder in folders.items():
        bench.note(f"decoder-size/{tool}", sum(file.stat().st_size for file in folder.glob("model.onnx*")))
        bench.note(f"decoder-perplexity/{tool}", _perplexity(models[tool], tokens))
    for number, length in itertools.product(range(2 * bench.rounds), PROMPTS):
        for tool in sorted(models, reverse=bool(number % 2)):
            bench.note(f"decoder-token-{length}/{tool}", _seconds_a_token(models[tool], tokens[:length]))


def _started(model: object, tokens: np.ndarray) -> Any:
    import onnxruntime_genai

    settings, length = onnxruntime_genai.GeneratorParams(model), len(tokens) + NEW_TOKENS + 1
    settings.set_search_options(do_sample=False, min_length=length, max_length=length)
    generator = onnxruntime_genai.Generator(model, settings)
    generator.append_tokens(tokens)
    return generator


def _perplexity(model: object, tokens: np.ndarray) -> float:
    from scipy.special import log_softmax

    logits = _started(model, tokens).get_output("logits")[0]
    return float(np.exp(-log_softmax(logits[:-1], -1)[np.arange(len(tokens) - 1), tokens[1:]].mean()))


def _seconds_a_token(model: object, prompt: np.ndarray) -> float:
    generator, times = _started(model, prompt), []
    for _ in range(NEW_TOKENS):
        start = time.perf_counter()
        generator.generate_next_token()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
