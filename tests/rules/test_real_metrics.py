"""The built-in metrics on pretrained models, each against an independent computation."""

import subprocess

import jiwer
import numpy as np
import pytest
import soundfile
import soxr
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_images
from sklearn.metrics import accuracy_score, top_k_accuracy_score

from tests.projects import REPOSITORY
from tests.rules.test_generation import perplexity

pytestmark = [pytest.mark.slow, pytest.mark.models]


def test_accuracy_and_top5_of_resnet(project):
    name, rng = "microsoft/resnet-50", np.random.default_rng(0)
    model = transformers.AutoModelForImageClassification.from_pretrained(name).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    corners = zip(rng.integers(0, 190, 12), rng.integers(0, 400, 12), strict=True)
    crops = [load_sample_images().images[n % 2][y : y + 230, x : x + 230] for n, (y, x) in enumerate(corners)]
    with torch.no_grad():
        logits = model(**processor(crops, return_tensors="pt")).logits.numpy()
    # The model's own first, third and ninth choices, by their names and by their numbers.
    labels = [int(np.argsort(-row)[(0, 2, 8, 0)[n % 4]]) for n, row in enumerate(logits)]
    rows = ["file,label"]
    for n, (crop, label) in enumerate(zip(crops, labels, strict=True)):
        Image.fromarray(crop).save(project / f"{n}.png")
        rows.append(f'{n}.png,"{model.config.id2label[label] if n % 2 else label}"')
    project.write("crops.csv", "\n".join(rows))
    project.rules(f"""
        gates = [Metric("accuracy", "crops.csv"), Metric("top5", "crops.csv")]
        export("net", model="hf://{name}", gates=gates)
    """)
    assert project.compile_json().targets["net"]["metrics"] == {
        "accuracy": accuracy_score(labels, logits.argmax(1)),
        "top5": top_k_accuracy_score(labels, logits, k=5, labels=np.arange(1000)),
    }


def test_perplexity_of_distilgpt2(project):
    name, prose = "distilbert/distilgpt2", (REPOSITORY / "models/prose.txt").read_text()
    # The last text is longer than one step of the decoder.
    lines = [*filter(None, prose.splitlines()), " ".join(prose.split()[:400])]
    project.write("prose.txt", "\n".join(lines))
    project.rules(f"""
        gate = Metric("perplexity", "prose.txt", max_drop="1%")
        export("net", model="hf://{name}", task="text-generation-with-past", gates=[gate])
    """)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    texts = [tokenizer(line.strip(), return_tensors="pt").input_ids for line in lines]
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    expected = perplexity(model, [{"input_ids": ids, "labels": ids} for ids in texts])
    (gate,) = project.compile_json().targets["net"]["gates"]
    assert [gate["value"], gate["baseline"]["value"]] == pytest.approx([expected] * 2, rel=1e-4)


def test_word_error_rate_of_whisper(project):
    name, waves, rows = "openai/whisper-tiny", [], ["audio;label"]
    texts = ["the weather is nice today", "Please open the door, and close the window.", "Quoth the raven."]
    for number, text in enumerate(texts):
        subprocess.run(["espeak-ng", "-s", "130", "-w", project / f"{number}.wav", text], check=True)
        wave, rate = soundfile.read(project / f"{number}.wav", dtype="float32")
        waves.append(soxr.resample(wave, rate, 16000))
        rows.append(f"{number}.wav;{text}")
    project.write("speech.csv", "\n".join(rows))
    project.rules(f"""
        gates = [Metric("wer", "speech.csv"), Metric("wer", "speech.csv", normalize=True)]
        export("net", model="hf://{name}", gates=gates)
    """)
    processor = transformers.AutoProcessor.from_pretrained(name)
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    features = processor(waves, sampling_rate=16000, return_tensors="pt").input_features
    heard = [processor.decode(model.generate(each[None])[0], skip_special_tokens=True) for each in features]
    plain = jiwer.Compose([jiwer.ToLowerCase(), jiwer.RemovePunctuation()])
    metrics = project.compile_json().targets["net"]["metrics"]
    assert metrics == {"wer": jiwer.wer(texts, heard), "wer-2": jiwer.wer(plain(texts), plain(heard))}
    assert metrics["wer-2"] < metrics["wer"]
