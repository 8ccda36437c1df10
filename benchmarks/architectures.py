"""Which of transformers' text architectures export with a cache, and generate what transformers does.

python -m benchmarks.architectures [--match REGEX] [--folder FOLDER] [--verbose]
"""

import argparse
import json
import re
import subprocess
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from transformers.models.auto import modeling_auto

from benchmarks.harness import PROGRAMS, environment
from benchmarks.tiny_models import tiny_model
from modelmake import load
from modelmake.stages.torch.pretrained.cache_kinds import cache_problem

TASKS = {
    "text-generation-with-past": modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "text2text-generation-with-past": modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
}
COUNTED = ("right", "refused", "wrong")
OTHER_CACHE, NOT_EAGER = "another kind of cache", "not run in eager mode"
NEW_TOKENS = 16


class Outcome(NamedTuple):
    kind: str
    detail: str = ""


def prompts(model: Any) -> dict[str, torch.Tensor]:
    """Two rows, of which one is padded. With the new tokens, they pass the tiny models' windows."""
    ids = torch.randint(10, 100, (2, 6), generator=torch.Generator().manual_seed(0))
    mask = torch.ones_like(ids)
    mask[1, slice(4, None) if model.config.is_encoder_decoder else slice(2)] = 0
    return {"input_ids": ids * mask, "attention_mask": mask}


def save(model_type: str, task: str, folder: Path) -> Outcome | None:
    """Save a tiny model, and the tokens that it generates. An outcome means that it does not count."""
    try:
        kind = getattr(transformers, TASKS[task][model_type])
        if problem := cache_problem(transformers.CONFIG_MAPPING[model_type](), kind):
            return Outcome(OTHER_CACHE, problem)
        tiny_model(model_type, is_encoder_decoder=task.startswith("text2text")).save_pretrained(folder)
        model = kind.from_pretrained(folder, dtype=torch.float32)
        inputs = prompts(model)
        options = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "num_beams": 1}
        tokens = model.generate(**inputs, **options, use_cache=True)
        if not torch.equal(tokens, model.generate(**inputs, **options, use_cache=False)):
            return Outcome(NOT_EAGER, "transformers itself gives other tokens with its cache than without")
    except Exception as error:  # Each model fails in its own way.
        return Outcome(NOT_EAGER, f"{type(error).__name__}: {error}")
    np.savez(folder / "generated.npz", tokens=tokens, **inputs)
    return None


def judge(project: Path, name: str, target: dict[str, Any]) -> Outcome:
    """A model is right if it has passed its check and gives transformers' tokens."""
    if target["error"] or target["verification"]["status"] != "passed":
        return Outcome("refused", target["error"] or target["verification"]["reason"])
    arrays = dict(np.load(project / "models" / name / "generated.npz"))
    expected = arrays.pop("tokens")
    actual = load(project / "build" / name).generate(max_new_tokens=NEW_TOKENS, **arrays)
    return Outcome("right") if np.array_equal(actual, expected) else Outcome("wrong", f"{actual}\n{expected}")


def outcomes(project: Path, pattern: str) -> Iterator[tuple[str, Outcome]]:
    rules = ["from modelmake import export"]
    for task, types in TASKS.items():
        for model_type in types:
            name = model_type + ("-seq2seq" if task.startswith("text2text") else "")
            if not re.fullmatch(pattern, name):
                continue
            folder = project / "models" / name
            if not (folder / "generated.npz").exists() and (outcome := save(model_type, task, folder)):
                yield name, outcome
            else:
                rules.append(f'export("{name}", model="./models/{name}", task="{task}")')
    (project / "rules").mkdir(parents=True, exist_ok=True)
    (project / "rules/main.py").write_text("\n".join(rules))
    built = subprocess.run(
        [PROGRAMS / "compile", "build", "--keep-going", "--json"],
        cwd=project,
        env=environment(MODELMAKE_CACHE_DIR=str(project / "build/store")),
        stdout=subprocess.PIPE,
    )
    for name, target in json.loads(built.stdout)["targets"].items():
        yield name, judge(project, name, target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--match", default=".*", help="the model types; those with an encoder end in -seq2seq"
    )
    parser.add_argument("--folder", type=Path, help="keep the models and their builds here")
    parser.add_argument("--verbose", action="store_true", help="say why each is not right")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    names = defaultdict(list)
    with tempfile.TemporaryDirectory() as temporary:
        for name, outcome in outcomes((options.folder or Path(temporary)).resolve(), options.match):
            names[outcome.kind].append(name)
            if options.verbose and outcome.detail:
                print(f"{name}, {outcome.kind}: {outcome.detail[:700]}\n", flush=True)
    for kind in (*COUNTED, OTHER_CACHE, NOT_EAGER):
        print(f"{kind}: {len(names[kind])}\n  {' '.join(names[kind])}")
    counted = sum(len(names[kind]) for kind in COUNTED)
    print(f"{len(names['right']) / max(counted, 1):.1%} of {counted} are right")


if __name__ == "__main__":
    main()
