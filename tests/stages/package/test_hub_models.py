"""Packages of pretrained models, in the real clients."""

import numpy as np
import pytest

from tests.stages.package.clients import genai, optimum, transformers_js

pytestmark = [pytest.mark.slow, pytest.mark.models]

PROMPT = "The capital of France is"
NEW = 12


def test_a_language_model_writes_the_same_text_in_every_client(project):
    import transformers

    name = "distilbert/distilgpt2"
    project.rules(f"""
        model = export("model", model="hf://{name}", task="text-generation-with-past", verify=False)
        small = quantize("small", model, mode="int4", verify=False)
        package("web", [model, small], format="transformers.js")
        package("device", [model, small], format="onnxruntime-genai")
        package("served", model, format="optimum")
    """)
    project.build("web", "device", "served")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer(PROMPT, return_tensors="pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    tokens = model.generate(**inputs, max_new_tokens=NEW)[0].tolist()
    text = tokenizer.decode(tokens)

    assert genai(project.path("device", "fp32"), PROMPT, NEW) == (tokens, text)
    request = {"task": "text-generation", "folder": project.path("web", ""), "input": PROMPT}
    request["options"] = {"max_new_tokens": NEW}
    (plain,), (int4,) = transformers_js(request, request | {"dtype": "q4"})
    assert plain["generated_text"] == text
    for written in (int4["generated_text"], genai(project.path("device", "q4"), PROMPT, NEW)[1]):
        assert written.startswith(PROMPT)
        assert len(written.split()) > len(PROMPT.split()) + 3
    request = {"class": "ORTModelForCausalLM", "folder": project.path("served", ""), "new_tokens": NEW}
    assert optimum(request | {"inputs": {key: ids.tolist() for key, ids in inputs.items()}}) == [[tokens]]


def test_an_embedding_model_gives_the_same_vectors_in_every_client(project):
    from sentence_transformers import SentenceTransformer

    name, texts = "sentence-transformers/all-MiniLM-L6-v2", [PROMPT, "A second, and rather longer, sentence."]
    project.rules(f"""
        model = export("model", model="hf://{name}", task="sentence-similarity", verify=False)
        package("web", model, format="transformers.js")
    """)
    project.build("web")
    folder, expected = project.path("web", ""), SentenceTransformer(name).encode(texts)
    options = {"pooling": "mean", "normalize": True}
    (in_node,) = transformers_js(
        {"task": "feature-extraction", "folder": folder, "input": texts, "options": options}
    )
    (in_python,) = optimum({"class": "SentenceTransformer", "folder": folder, "texts": texts})
    np.testing.assert_allclose(in_node, expected, atol=1e-5)
    np.testing.assert_allclose(in_python, expected, atol=1e-5)


def test_an_encoder_decoder_writes_the_same_text_in_every_client(project):
    import transformers

    name, prompt = "google/flan-t5-small", "Translate to German: The house is small."
    project.rules(f"""
        model = export("model", model="hf://{name}", verify=False)
        package("web", model, format="transformers.js")
        package("served", model, format="optimum")
    """)
    project.build("web", "served")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    inputs = tokenizer(prompt, return_tensors="pt")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    tokens = model.generate(**inputs, max_new_tokens=NEW)[0].tolist()

    request = {"task": "text2text-generation", "folder": project.path("web", ""), "input": prompt}
    ((written,),) = transformers_js(request | {"options": {"max_new_tokens": NEW}})
    assert written["generated_text"] == tokenizer.decode(tokens, skip_special_tokens=True)
    request = {"class": "ORTModelForSeq2SeqLM", "folder": project.path("served", ""), "new_tokens": NEW}
    assert optimum(request | {"inputs": {key: ids.tolist() for key, ids in inputs.items()}}) == [[tokens]]
