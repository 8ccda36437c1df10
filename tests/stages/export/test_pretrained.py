"""Models of the transformers library: tiny ones in folders, and real ones from the hub."""

import json

import numpy as np
import pytest

from modelmake.stage_args.export import (
    AUTO_CLASSES,
    ArchitectureArgs,
    Call,
    Checkpoint,
    CheckpointArgs,
    PretrainedSource,
)

pytestmark = pytest.mark.slow

TEXT = "int64[batch_size,sequence_length]"
BERT_INPUTS = [f"{name}: {TEXT}" for name in ("input_ids", "attention_mask", "token_type_ids")]
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}


@pytest.fixture
def saved(exports, project):
    import torch
    import transformers

    def save(name, seed=0, **settings):
        kind = getattr(transformers, name)
        sizes = {"depths": [1], "hidden_sizes": [8], "embedding_size": 4} if "ResNet" in name else SIZES
        torch.manual_seed(seed)
        model = kind(kind.config_class(**sizes | settings)).eval()
        model.save_pretrained(project / "models/saved")
        exports.declare(model="models/saved", inputs=None)
        return model

    return save


@pytest.fixture
def eager_names(project, job):
    """The inputs and outputs of the saved model, with no trace: other tests trace the same `BertModel`."""
    from modelmake.stages.torch.checkpoint import stage
    from modelmake.stages.torch.prepare import prepare
    from modelmake.stages.torch.pretrained import files

    def eager_names():
        folder = project / "models/saved"
        read = stage.run(job, CheckpointArgs(path=folder, label="saved", key=None, trust_pickle=False))
        sorted_files = files.run(job, ArchitectureArgs(folder=folder, label="saved", trust_remote_code=False))
        source = PretrainedSource(
            architecture=sorted_files["architecture"],
            checkpoint=Checkpoint(**read, label="saved", strict=True, is_chosen=False),
            has_own_weights=True,
        )
        flat = prepare(job, source, Call())
        examples = flat.signature.examples(dict.fromkeys(flat.signature.dimensions, 2))
        return [*(spec.name for spec in flat.signature.inputs), *flat.named_outputs(examples)]

    return eager_names


def names(interface):
    return [value.partition(":")[0] for value in interface]


def test_transformers_has_the_class_of_each_task():
    import transformers

    assert [name for name in AUTO_CLASSES.values() if not hasattr(transformers, name)] == []


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("RobertaForMaskedLM", ["input_ids", "attention_mask", "logits"]),
        ("BertForQuestionAnswering", [*names(BERT_INPUTS), "start_logits", "end_logits"]),
        ("BertForMultipleChoice", [*names(BERT_INPUTS), "logits"]),
        ("LlamaForCausalLM", ["input_ids", "attention_mask", "logits"]),
    ],
)
def test_the_task_and_the_names_come_from_the_model(saved, exports, project, kind, expected):
    saved(kind, vocab_size=200, max_position_embeddings=40, type_vocab_size=1 if "Roberta" in kind else 2)
    project.build()
    assert names(exports.interface) == expected


def test_a_pretraining_checkpoint_gives_its_features(saved, eager_names):
    saved("BertForPreTraining", vocab_size=200)
    assert eager_names() == [*names(BERT_INPUTS), "last_hidden_state", "pooler_output"]


def test_a_second_fine_tune_is_only_linked(saved, exports, project):
    import torch

    saved("BertForSequenceClassification", vocab_size=200, id2label=dict(enumerate("abc")))
    project.write("models/saved/vocab.txt", "a\nb\n")
    project.write("models/saved/optimizer.pt", "not for the artifact")
    project.build()
    assert exports.interface == [*BERT_INPUTS, "logits: float32[batch_size,3]"]
    assert set(project.output("net")) == {"model.onnx", "manifest.json", "config.json", "vocab.txt"}
    # transformers imports an HTTP client, whose version must not bring a new trace.
    tools = project.manifest("net")["tools"]
    assert "transformers" in tools and tools.keys().isdisjoint({"anyio", "httpx", "httpx2", "idna"})

    model = saved("BertForSequenceClassification", seed=1, vocab_size=200, id2label=dict(enumerate("xyz")))
    assert project.build().ran("trace") == []
    assert json.loads(project.path("net", "config.json").read_text())["id2label"]["0"] == "x"
    ids = np.arange(5)[None]
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
    expected = model(torch.tensor(ids)).logits.detach()
    np.testing.assert_allclose(exports.run(**feeds)[0], expected, atol=1e-6)
    exports.assert_equals_clean_build()


def test_tied_weights_are_relinked_while_they_are_equal(saved, exports, project):
    import torch
    from transformers import BertForMaskedLM

    folder = project / "models/saved"
    ids = np.arange(5)[None]
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
    for seed, gap, traced in [(0, 0, ["net"]), (1, 0, []), (1, 1, ["net"])]:
        state = saved("BertForMaskedLM", seed, vocab_size=200).state_dict()
        state["cls.predictions.bias"].normal_()
        state["cls.predictions.decoder.bias"] = state["cls.predictions.bias"] + gap
        (folder / "model.safetensors").unlink()
        torch.save(state, folder / "pytorch_model.bin")
        # Unverified, so that it is the audit that must notice.
        assert project.build(verify="off").ran("trace") == traced
        expected = BertForMaskedLM.from_pretrained(folder)(torch.tensor(ids)).logits.detach()
        np.testing.assert_allclose(exports.run(**feeds)[0], expected, atol=1e-5)


def test_renamed_keys_are_relinked_and_a_fixed_image_size_stays_fixed(saved, exports, project):
    from safetensors.torch import load_file

    for seed in (0, 1):
        model = saved("ViTForImageClassification", seed, image_size=16, patch_size=8)
        report = project.build()
    assert load_file(project / "models/saved/model.safetensors").keys() != model.state_dict().keys()
    assert report.ran("trace") == []
    assert exports.interface[0] == "pixel_values: float32[batch_size,3,16,16]"


def test_other_weights_for_a_folder(saved, exports, project):
    state = saved("ResNetForImageClassification").state_dict()
    for factor in (1, 2):
        wrapped = {f"module.{name}": value * factor for name, value in state.items()}
        report = exports.build(
            model="models/saved", inputs=None, weights=exports.save({"state_dict": wrapped})
        )
    assert report.ran("trace") == []
    assert exports.interface[0] == "pixel_values: float32[batch_size,3,height,width]"

    del state["classifier.1.weight"]
    exports.save(state | {"stray": state["classifier.1.bias"]})
    assert "missing: classifier.1.weight\n  unexpected: stray" in project.failure().replace("    ", "  ")


def test_strict_false_warns_of_a_random_head_and_refuses_weights_that_fit_nowhere(saved, exports, project):
    state = saved("BertForMaskedLM", vocab_size=200).state_dict()
    keywords = {"model": "models/saved", "inputs": None, "strict": False}
    assert exports.build(**keywords).warnings == {"net": []}
    (warning,) = exports.build(task="text-classification", **keywords).warnings["net"]
    assert "get random values" in warning and "classifier.weight" in warning

    other = exports.save({"stem.weight": state["cls.predictions.bias"]})
    assert "No name is shared" in exports.failure(weights=other, **keywords)


def test_a_head_that_the_checkpoint_lacks_is_never_exported(saved, exports, project, eager_names):
    saved("BertForMaskedLM", vocab_size=200)
    assert "classifier.weight" in exports.failure(
        model="models/saved", inputs=None, task="text-classification"
    )
    project.edit("models/saved/config.json", "BertForMaskedLM", "BertForTokenClassification")
    assert eager_names()[3:] == ["last_hidden_state"]


def test_a_config_with_too_few_layers_is_refused(saved, project):
    saved("BertModel", vocab_size=200, num_hidden_layers=2)
    project.edit("models/saved/config.json", '"num_hidden_layers": 2', '"num_hidden_layers": 1')
    assert "unexpected: encoder.layer.1." in project.failure()


def test_code_in_the_folder_runs_only_with_trust(saved, exports, project):
    saved("BertModel", vocab_size=200)
    project.write(
        "models/saved/own.py",
        """
        from transformers import BertConfig, BertModel

        class OwnConfig(BertConfig):
            model_type = "own"

        class OwnModel(BertModel):
            config_class = OwnConfig
        """,
    )
    config = json.loads((project / "models/saved/config.json").read_text())
    classes = {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}
    config |= {"model_type": "own", "architectures": ["OwnModel"], "auto_map": classes}
    project.write("models/saved/config.json", json.dumps(config))
    assert "trust_remote_code=True" in project.failure()
    exports.build(model="models/saved", inputs=None, trust_remote_code=True)


def full_set(*values):
    return pytest.param(*values, marks=pytest.mark.models)


@pytest.mark.parametrize(
    ("repository", "outputs", "companion"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", ["last_hidden_state", "pooler_output"], "tokenizer.json"),
        full_set("microsoft/resnet-50", ["logits"], "preprocessor_config.json"),
        full_set("distilbert/distilbert-base-uncased-finetuned-sst-2-english", ["logits"], "vocab.txt"),
        full_set("dslim/bert-base-NER", ["logits"], "vocab.txt"),
        full_set("facebook/dinov2-small", ["last_hidden_state", "pooler_output"], "preprocessor_config.json"),
        full_set("distilbert/distilgpt2", ["logits"], "merges.txt"),
    ],
)
def test_a_hub_model_needs_only_its_name(exports, project, repository, outputs, companion):
    exports.build(model=f"hf://{repository}", inputs=None)
    assert [value["name"] for value in project.manifest("net")["outputs"]] == outputs
    assert project.path("net", companion).exists()
    assert repository in (project / "modelmake.lock").read_text()
    assert project.build().ran() == []
