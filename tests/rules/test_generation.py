"""Decoders with a cache and encoder-decoders, through every rule. transformers gives the expected tokens."""

import json
import shutil
import subprocess

import jiwer
import numpy as np
import onnx
import pytest
import torch
import transformers
from safetensors.torch import load_file

from benchmarks.architectures import prompts
from benchmarks.tiny_models import VOCABULARY, tiny_model
from modelmake import load
from modelmake.core.store.blobs import Store
from modelmake.runtime import InputError
from modelmake.stage_args.export import PretrainedSource
from modelmake.stages.torch.pretrained.classes import is_called_by_rule
from modelmake.stages.torch.pretrained.decoder_step import as_exported
from tests.rules.test_adapters import train

pytestmark = pytest.mark.slow

TEXTS = "a model that generates is checked on text\nand so is its quantized form, step by step\n"
WITHOUT_CONVERTERS = {"architecture", "checkpoint", "derive", "link", "measure", "verify"}


def save(folder, model):
    letters = ["<pad>", "<s>", "</s>", "Ġ", *map(chr, range(33, 127))]
    letters += [f"<{number}>" for number in range(VOCABULARY - len(letters))]
    vocabulary = {letter: number for number, letter in enumerate(letters)}
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<pad>"}
    transformers.GPT2Tokenizer(vocab=vocabulary, merges=[], **special).save_pretrained(folder)
    model.save_pretrained(folder)
    return model


def assert_generates_as(model, artifact, **settings):
    inputs = prompts(model)
    expected = model.generate(**inputs, max_new_tokens=16, **settings)
    assert artifact.generate(max_new_tokens=16, **inputs).tolist() == expected.tolist()
    return expected


def kinds(report):
    return {action.partition(":")[2] for action in report.ran()}


def perplexity(model, batches):
    """From transformers' own loss, which is a mean over the tokens that it predicts."""
    shifted = not model.config.is_encoder_decoder
    counts = [batch["labels"].numel() - shifted for batch in batches]
    with torch.no_grad():
        return np.exp(np.average([model(**batch).loss.item() for batch in batches], weights=counts))


def decoder_model():
    """Its layers have a window of 12 and none by turns, and its head is its embedding."""
    layers = ["sliding_attention", "full_attention"] * 2
    return tiny_model("ministral", layer_types=layers, tie_word_embeddings=True)


def test_a_decoder_through_every_rule(project):
    model = save(project / "model", decoder_model())
    project.write("texts.txt", TEXTS)
    project.rules("""
        chat = export("chat", model="./model", task="text-generation-with-past", samples="texts.txt")
        convert("old", chat, opset=17)
        gates = [Metric("perplexity", "texts.txt", max_drop="900%"), Latency(shapes={"sequence_length": 1})]
        small = quantize("int4", chat, mode="int4", max_kl=2, gates=gates)
        quantize("int8", chat, mode="int8", calibration="texts.txt")
        engine("compiled", chat, backend="openvino")
        convert("fused-old", optimize("fused", chat, runtime="onnxruntime"), opset=17)
    """)
    report = project.build()
    assert {target["verification"]["status"] for target in report.targets.values()} == {"passed"}
    assert not any(report.warnings.values())
    manifest = project.manifest("chat")
    caches = [f"{layer}.{kind}" for layer in range(4) for kind in ("key", "value")]
    assert [entry["name"] for entry in manifest["inputs"]] == [
        *("input_ids", "attention_mask", "position_ids"),
        *(f"past_key_values.{cache}" for cache in caches),
    ]
    assert [entry["name"] for entry in manifest["outputs"]] == ["logits", *(f"present.{c}" for c in caches)]
    assert manifest["inputs"][3]["shape"] == ["batch_size", 2, "past_sequence_length", 8]
    assert (manifest["opsets"], list(manifest["parts"])) == ({"ai.onnx": 23}, ["model"])
    assert [manifest["operators"][name] for name in ("RMSNormalization", "RotaryEmbedding")] == [9, 8]
    attention = [node for node in onnx.load(project.path("chat")).graph.node if node.op_type == "Attention"]
    assert [name for node in attention for name in node.input[1:3]] == [f"present.{c}" for c in caches]
    for target in ("fused", "int4"):
        attention = [n for n in onnx.load(project.path(target)).graph.node if n.op_type == "Attention"]
        assert [name for node in attention for name in node.output[1:]] == [f"present.{c}" for c in caches]
        assert "Transpose" not in project.manifest(target)["operators"]
    assert "2 layers repeat another" in project.compile("log", "chat").stdout
    for target in ("chat", "old", "compiled", "fused", "fused-old"):
        assert_generates_as(model, load(target, project.root))
    figures = project.manifest("int4")["verification"]
    assert figures["max_error_rounded_source"] < 1e-3 < figures["kl"] < figures["max_kl"] == 2

    tokenizer = transformers.AutoTokenizer.from_pretrained(project / "model")
    texts = [tokenizer(line, return_tensors="pt").input_ids for line in TEXTS.splitlines()]
    expected = perplexity(model, [{"input_ids": ids, "labels": ids} for ids in texts])
    gate = report.targets["int4"]["gates"][0]
    assert gate["baseline"]["value"] == pytest.approx(expected, rel=1e-4) != gate["value"]
    compared = json.loads(project.compile("compare", "chat", "old", "int4", "--json").stdout)["models"]
    assert compared[1]["max_error"] < 1e-3 < compared[2]["max_error"]

    tokens = model.generate(**tokenizer("a model", return_tensors="pt"), max_new_tokens=5)[0, -5:]
    printed = project.compile("run", "chat", "--prompt", "a model", "--max-new-tokens", 5).stdout
    assert printed == tokenizer.decode(tokens, skip_special_tokens=True) + "\n"
    assert_settings_are_applied(model, shutil.copytree(project / "build/chat", project / "copy"))

    with torch.no_grad():
        model.model.layers[3].mlp.up_proj.weight.neg_()
    model.save_pretrained(project / "model")
    assert kinds(project.build("chat", "int4")) <= WITHOUT_CONVERTERS
    assert_generates_as(model, load("chat", project.root))

    adapted = train(model, project / "lora", target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
    project.edit("rules/main.py", "samples=", 'adapter="lora", samples=')
    assert not project.build("chat").ran("trace")
    assert_generates_as(adapted, load("chat", project.root))


def assert_settings_are_applied(model, folder):
    plain, artifact = assert_generates_as(model, load(folder)), load(folder)
    first, second, third = plain[0, 6:9].tolist()
    for settings in (
        {"eos_token_id": [second, 2]},
        {"eos_token_id": second, "min_new_tokens": 4, "forced_eos_token_id": 5},
        {"repetition_penalty": 3.0},
        {"no_repeat_ngram_size": 1},
        {"suppress_tokens": [second], "begin_suppress_tokens": [first]},
        {"bad_words_ids": [[second, third]]},
    ):
        (folder / "generation_config.json").write_text(
            json.dumps({"pad_token_id": 0, "eos_token_id": 2} | settings)
        )
        assert assert_generates_as(model, artifact, **settings).tolist() != plain.tolist(), settings
    with pytest.raises(InputError, match=r'no input "inputs_ids"\. Did you mean "input_ids"'):
        artifact.generate(inputs_ids=[[1]])


def test_an_encoder_decoder_is_two_parts_through_every_rule(project):
    model = tiny_model("bart", is_encoder_decoder=True, encoder_layers=2, decoder_layers=2)
    model.generation_config.max_length = 12
    save(project / "model", model)
    project.write("texts.txt", TEXTS)
    tokenizer, lines = transformers.AutoTokenizer.from_pretrained(project / "model"), TEXTS.splitlines()
    asked = [dict(tokenizer(line, return_tensors="pt")) for line in lines]
    said = [tokenizer.decode(model.generate(**a)[0], skip_special_tokens=True) for a in asked]
    labels = [said[0].strip(), f"{said[1].strip()} and three more"]
    rows = (json.dumps({"text": line, "answer": label}) for line, label in zip(lines, labels, strict=True))
    project.write("answers.jsonl", "\n".join(rows))
    project.rules("""
        gates = [Metric(name, "answers.jsonl", label_key="answer") for name in ("wer", "perplexity")]
        whole = export("whole", model="./model", samples="texts.txt")
        quantize("int4", whole, mode="int4")
        quantize("int8", whole, mode="int8", calibration="texts.txt")
        engine("compiled", whole, gates=[*gates, Latency(min_speedup=0.01)])
        convert("encoder", whole.part("encoder_model"), opset=17)
        convert("decoder", whole.file("decoder_model_merged.onnx"))
        prefix("named", whole, "p-")
        convert("typo", whole.part("encoder"))
    """)
    report = project.attempt(keep_going=True)
    assert "has several graphs (encoder_model, decoder_model_merged)" in report.targets.pop("named")["error"]
    assert 'no part "encoder". Did you mean "encoder_model"' in report.targets.pop("typo")["error"]
    assert not report.error
    assert {target["verification"]["status"] for target in report.targets.values()} == {"passed"}
    assert report.targets["whole"]["path"].endswith("build/whole/encoder_model.onnx")
    targets = (tokenizer(text_target=label, return_tensors="pt").input_ids for label in labels)
    expected = perplexity(model, [each | {"labels": ids} for each, ids in zip(asked, targets, strict=True)])
    metrics = report.targets["compiled"]["metrics"]
    assert metrics == {"wer": jiwer.wer(labels, said), "perplexity": pytest.approx(expected, rel=1e-4)}
    assert 0 < metrics["wer"] < 1

    encoder, decoder = project.manifest("whole")["parts"].values()
    assert [entry["name"] for entry in (*encoder["inputs"], *encoder["outputs"])] == [
        *("input_ids", "attention_mask", "last_hidden_state")
    ]
    caches = [
        f"{n}.{side}.{kind}" for n in "01" for side in ("decoder", "encoder") for kind in ("key", "value")
    ]
    assert decoder["file"] == "decoder_model_merged.onnx"
    assert [entry["name"] for entry in decoder["inputs"]] == [
        *("input_ids", "encoder_hidden_states", "encoder_attention_mask"),
        *(f"past_key_values.{cache}" for cache in caches),
    ]
    assert [entry["name"] for entry in decoder["outputs"]] == ["logits", *(f"present.{c}" for c in caches)]
    for target in ("whole", "compiled"):
        artifact = load(target, project.root)
        assert list(artifact.parts) == ["encoder_model", "decoder_model_merged"]
        assert_generates_as(model, artifact)
    inputs = prompts(model)
    (encoded,) = load("encoder", project.root)(**inputs)
    np.testing.assert_allclose(encoded[0], model.get_encoder()(**inputs)[0][0].detach(), atol=1e-4)

    def tables(part):
        graph = onnx.load(project.path("int4", f"{part}.onnx")).graph
        return {
            (tensor.name, tensor.raw_data) for tensor in graph.initializer if VOCABULARY in tensor.dims[:1]
        }

    assert tables("encoder_model") and tables("encoder_model") <= tables("decoder_model_merged")

    with torch.no_grad():
        model.model.decoder.layers[1].fc1.weight.neg_()
    model.save_pretrained(project / "model")
    assert kinds(project.build("whole")) <= WITHOUT_CONVERTERS
    assert_generates_as(model, load("whole", project.root))


@pytest.mark.parametrize(("model_type", "runs_alone"), [("bart", True), ("t5", False)])
def test_samples_make_one_graph_only_of_a_model_that_runs_on_them(model_type, runs_alone):
    model = tiny_model(model_type, is_encoder_decoder=True)
    source = PretrainedSource(architecture=None, checkpoint=None, has_array_samples=True)
    assert is_called_by_rule(source, type(model), model.config) == runs_alone
    assert not is_called_by_rule(source.replace(has_array_samples=False), type(model), model.config)


def test_every_expert_gives_what_the_chosen_ones_do():
    for model_type in ("mixtral", "gpt_oss"):
        model, ids = tiny_model(model_type), torch.arange(20).view(2, 10)
        expected = model(ids).logits
        with as_exported(model):
            torch.testing.assert_close(model(ids).logits, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_new_weights_for_experts_that_are_saved_apart_take_no_trace(project, dtype):
    model = tiny_model("mixtral", intermediate_size=1024).to(dtype)
    save(project / "model", model)
    assert any(".experts.1." in name for name in load_file(project / "model/model.safetensors"))
    project.rules('export("chat", model="./model", task="text-generation-with-past")')
    project.build()
    experts = model.model.layers[1].mlp.experts
    with torch.no_grad():
        experts.gate_up_proj.copy_(experts.gate_up_proj.flip(1))
        experts.down_proj[1].neg_()
    model.save_pretrained(project / "model")
    assert kinds(project.build()) <= WITHOUT_CONVERTERS
    linked = {
        t.name: onnx.numpy_helper.to_array(t) for t in onnx.load(project.path("chat")).graph.initializer
    }
    for name, weight in experts.float().named_parameters("model.layers.1.mlp.experts"):
        np.testing.assert_array_equal(linked[name], weight.detach().numpy(), strict=True)
    assert_generates_as(model.float(), load("chat", project.root))


def test_a_quick_build_checks_new_16_bit_weights_and_never_stores_them_in_32(project):
    model = save(project / "model", tiny_model("llama", intermediate_size=2048).bfloat16())
    project.rules(
        'quantize("small", export("chat", model="./model", task="text-generation-with-past"), mode="int4")'
    )
    project.build(verify="off")
    weight = model.model.layers[0].mlp.up_proj.weight.detach().neg_().float().numpy().tobytes()
    model.save_pretrained(project / "model")
    report = project.build("small", verify="quick")
    assert report.targets["chat"]["verification"]["status"] == "passed"
    assert report.reason("chat", "link").startswith("model: 1 of")
    assert all(path.read_bytes() != weight for path in Store(project.store).entries("blobs"))
    assert kinds(project.build("chat", verify="quick")) == {"link"}
    assert weight in project.path("chat").read_bytes()
    assert project.output("chat") == project.clean_build("chat", verify="quick").output("chat")


@pytest.mark.models
@pytest.mark.parametrize(
    ("name", "prompt"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", "The capital of France is"),
        ("distilbert/distilgpt2", "The capital of France is"),
        ("google-t5/t5-small", "translate English to German: The house is small."),
        ("google/flan-t5-small", "Answer the question: what color is the sky?"),
    ],
)
def test_text_models_from_the_hub(project, name, prompt):
    is_causal = "t5" not in name
    task = "text-generation-with-past" if is_causal else "text2text-generation-with-past"
    project.rules(f'export("model", model="hf://{name}", task="{task}")')
    project.compile("build", "--require-verified")
    kind = transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForSeq2SeqLM
    tokenizer = transformers.AutoTokenizer.from_pretrained(
        name, padding_side="left" if is_causal else "right"
    )
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    inputs = tokenizer([prompt, "Once upon"], padding=True, return_tensors="pt")
    expected = kind.from_pretrained(name, dtype=torch.float32).generate(**inputs, max_new_tokens=32)
    assert load("model", project.root).generate(max_new_tokens=32, **inputs).tolist() == expected.tolist()


@pytest.mark.models
def test_whisper_on_speech(project):
    from scipy import signal
    from scipy.io import wavfile

    name, waves = "openai/whisper-tiny", []
    for text in ("The weather is nice today.", "Please open the door, and close the window."):
        subprocess.run(["espeak-ng", "-s", "130", "-w", project / "speech.wav", text], check=True)
        rate, wave = wavfile.read(project / "speech.wav")
        waves.append(signal.resample_poly(wave / 32768, 16000, rate))
    processor = transformers.AutoProcessor.from_pretrained(name)
    features = processor(waves, sampling_rate=16000, return_tensors="pt").input_features
    np.savez(project / "speech.npz", input_features=features)
    project.rules(f"""
        whisper = export("whisper", model="hf://{name}", task="automatic-speech-recognition-with-past")
        quantize("small", whisper, mode="int8-dynamic", samples="speech.npz")
    """)
    project.compile("build", "--require-verified")
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    for batch in (features, features[:1]):
        actual = load("whisper", project.root).generate(max_new_tokens=32, input_features=batch)
        assert actual.tolist() == model.generate(batch, max_new_tokens=32).tolist()
    heard = processor.batch_decode(model.generate(features), skip_special_tokens=True)
    assert "open the door" in heard[1]
    assert project.compile("run", "whisper", "--input", "speech.npz").stdout.splitlines() == heard
