"""Real clients generate from our packages what transformers does from the model."""

import json

import numpy as np
import pytest

from tests.projects import Project
from tests.stages.package.clients import genai, optimum, transformers_js

pytestmark = pytest.mark.slow

PROMPT = "Once upon a time"
NEW = 8
AUDIO = np.random.default_rng(0).standard_normal(12000).astype(np.float32) * np.linspace(
    0, 1, 12000, dtype="f"
)
RULES = """
    for name in ("llama", "t5", "whisper"):
        task = "text-generation-with-past" if name == "llama" else None
        samples = None if name == "whisper" else "prompt.npz"
        model = export(name, model=f"./{name}", task=task, verify=False, samples=samples)
        small = quantize(f"{name}-int4", model, mode="int4", verify=False)
        package(f"{name}-web", [model, small], format="transformers.js", external_data=name == "t5")
        package(f"{name}-genai", [model, small], format="onnxruntime-genai")
        package(f"{name}-triton", model, format="triton")
        package(f"{name}-optimum", [model, small], format="optimum", external_data=name == "llama")
    package("single", "llama-int4", format="onnxruntime-genai", external_data=True)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory, pool):
    folder = tmp_path_factory.mktemp("clients")
    project = Project(folder / "project", folder / "store", pool)
    project.rules(RULES)
    np.savez(project / "prompt.npz", input_ids=[[5, 6, 7]], attention_mask=[[1, 1, 1]])
    return project


@pytest.fixture(scope="module")
def models(project):
    from tests.stages.package import tiny

    return {name: getattr(tiny, f"save_{name}")(project / name) for name in ("llama", "t5", "whisper")}


def inputs_for(models, name, prompt=PROMPT):
    _, preprocessor = models[name]
    if name == "whisper":
        return dict(preprocessor(AUDIO, sampling_rate=16000, return_tensors="pt"))
    return dict(preprocessor(prompt, return_tensors="pt"))


def greedy(models, name, prompt=PROMPT):
    """The tokens that transformers gives. They must vary, or a broken cache could give them too."""
    tokens = models[name][0].generate(**inputs_for(models, name, prompt), max_new_tokens=NEW)[0].tolist()
    assert len(set(tokens[-NEW:])) > 2
    return tokens


def built(project, *targets):
    report = project.build(*targets)
    assert {report.targets[name]["verification"]["status"] for name in targets} == {"passed"}
    return [project.path(name, "") for name in targets]


def test_genai_and_transformers_js_run_a_decoder(project, models):
    web, folders, single = built(project, "llama-web", "llama-genai", "single")
    tokenizer, chat = models["llama"][1], [{"role": "user", "content": "Hi"}]
    # The padding token is inside this prompt, as it is in those of many chat models.
    rendered = tokenizer.apply_chat_template(chat, tokenize=False)
    expected, reply = greedy(models, "llama"), greedy(models, "llama", rendered)
    assert genai(folders / "fp32", PROMPT, NEW) == (expected, tokenizer.decode(expected))
    assert genai(folders / "fp32", rendered, NEW)[0] == reply
    tokens, text = genai(folders / "q4", PROMPT, NEW)
    assert len(tokens) == len(expected)
    assert genai(single, PROMPT, NEW)[0] == tokens

    request = {"task": "text-generation", "folder": web, "input": PROMPT, "options": {"max_new_tokens": NEW}}
    plain, int4, chatted = transformers_js(request, request | {"dtype": "q4"}, request | {"input": chat})
    assert plain[0]["generated_text"] == tokenizer.decode(expected)
    assert int4[0]["generated_text"] == text
    assert chatted[0]["generated_text"][-1]["content"] == tokenizer.decode(reply[-NEW:])

    from tests.stages.package.tiny import save_llama

    save_llama(project / "retrained", seed=1)
    project.write(
        "rules/retrained.py",
        """
        from modelmake import export, package
        other = export("retrained", model="./retrained", task="text-generation-with-past", verify=False)
        package("mixed", [other, "llama-int4"], format="transformers.js")
        """,
    )
    assert "they were made from different weights" in project.failure("mixed")


def test_transformers_js_runs_encoder_decoders(project, models):
    t5, whisper, triton, _ = built(project, "t5-web", "whisper-web", "t5-triton", "t5-optimum")
    options = {"max_new_tokens": NEW}
    text = {"task": "text2text-generation", "folder": t5, "input": PROMPT, "options": options}
    speech = {
        "task": "automatic-speech-recognition",
        "folder": whisper,
        "input": AUDIO.tolist(),
        "options": options,
    }
    written, written_int4, heard, heard_int4 = transformers_js(
        text, text | {"dtype": "q4"}, speech, speech | {"dtype": "q4"}
    )
    assert written[0]["generated_text"] == models["t5"][1].decode(greedy(models, "t5"))
    assert heard["text"] == models["whisper"][1].decode(greedy(models, "whisper"), skip_special_tokens=True)
    assert written_int4[0]["generated_text"]
    assert heard_int4["text"]

    assert sorted(path.parent.name for path in triton.glob("*/config.pbtxt")) == [
        "t5-triton_decoder_model_merged",
        "t5-triton_encoder_model",
    ]
    assert list(json.loads((t5 / "manifest.json").read_text())["parts"]) == [
        "encoder_model",
        "decoder_model_merged",
    ]
    assert '"t5" is an encoder-decoder' in project.failure("t5-genai")


@pytest.mark.models
def test_optimum_generates_what_transformers_does(project, models):
    classes = {"llama": "CausalLM", "t5": "Seq2SeqLM", "whisper": "SpeechSeq2Seq"}
    requests = [
        {
            "class": f"ORTModelFor{kind}",
            "folder": built(project, f"{name}-optimum")[0],
            "inputs": {key: values.tolist() for key, values in inputs_for(models, name).items()},
            "new_tokens": NEW,
        }
        for name, kind in classes.items()
    ]
    *plain, (int4,) = optimum(*requests, requests[0] | {"files": {"file_name": "model_q4.onnx"}})
    assert plain == [[greedy(models, name)] for name in classes]
    assert int4 == genai(*built(project, "single"), PROMPT, NEW)[0]
