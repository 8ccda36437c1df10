"""Choosing a task for a transformers model: the best one, a default that drops something, and a refusal."""

import json

import pytest

from modelmake.core.base.errors import StageError
from modelmake.stage_args.export import (
    ArchitectureArgs,
    BestTaskArgs,
    Checkpoint,
    CheckpointArgs,
    PretrainedSource,
    TaskCheckArgs,
)
from tests.stages.export.exports import RecordingJob

pytestmark = pytest.mark.slow

TEXT, TEXT_TO_TEXT = "text-generation-with-past", "text2text-generation-with-past"
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
T5 = {"d_model": 8, "d_ff": 8, "num_layers": 1, "num_heads": 2}
TIMM = {"architecture": "resnet18", "num_classes": 10, "pretrained_cfg": {"input_size": [3, 96, 64]}}
MODULES = [{"type": "sentence_transformers.models.Transformer", "path": ""}]


@pytest.fixture
def job(job):
    return RecordingJob(job.store, job.scratch, job.log_folder)


def saved_as(model_type, kind=None, **entries):
    return {"model_type": model_type, "architectures": kind and [kind], **entries}


def written(folder, **documents):
    folder.mkdir(exist_ok=True)
    for name, document in documents.items():
        (folder / f"{name}.json").write_text(json.dumps(document))
    return folder


def sort(job, folder, task=None):
    from modelmake.stages.torch.pretrained import files

    return files.run(job, ArchitectureArgs(folder=folder, label="saved", trust_remote_code=False, task=task))


def check(job, folder, task):
    from modelmake.stages.torch.pretrained import task_check

    architecture = sort(job, folder, task)["architecture"]
    args = TaskCheckArgs(
        architecture=architecture, config=None, task=task, trust_remote_code=False, commit=None
    )
    return task_check.run(job, args)


def load(job, folder, **source):
    from modelmake.stages.torch.checkpoint import stage
    from modelmake.stages.torch.pretrained.model import load_pretrained

    read = stage.run(job, CheckpointArgs(path=folder, label="saved", key=None, trust_pickle=False))
    source = PretrainedSource(
        architecture=sort(job, folder, source.get("task"))["architecture"],
        checkpoint=Checkpoint(**read, label="saved", strict=True, is_chosen=False),
        has_own_weights=True,
        **source,
    )
    return type(load_pretrained(job, source, None)[0]).__name__


def save(folder, kind, sizes=SIZES, **entries):
    """A tiny model, whose config.json then gets these entries."""
    import transformers

    kind = getattr(transformers, kind)
    kind(kind.config_class(vocab_size=20, **sizes)).save_pretrained(folder)
    return written(folder, config=json.loads((folder / "config.json").read_text()) | entries)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (saved_as("mamba"), "MambaForCausalLM (mamba) cannot be exported with a key-value cache"),
        (saved_as("qwen3_next"), "its linear_attention layers"),
        (saved_as("lfm2", num_hidden_layers=2, layer_types=["conv", "full_attention"]), "its conv layers"),
        (saved_as("rwkv"), "a kind of state of its own"),
        (saved_as("xlnet"), "a kind of state of its own"),
        (saved_as("reformer"), "a kind of state of its own"),
        (saved_as("openai-gpt"), "it takes no cache"),
        (saved_as("vit"), f'a vit model has no task "{TEXT}"'),
    ],
)
def test_another_kind_of_cache_is_refused_from_the_config(job, tmp_path, config, message):
    with pytest.raises(StageError) as refusal:
        check(job, written(tmp_path / "saved", config=config), TEXT)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("documents", "task"),
    [
        ({"config": saved_as("gpt2", "GPT2LMHeadModel")}, TEXT),
        ({"config": saved_as("gemma3_text", "Gemma3ForCausalLM")}, TEXT),
        ({"config": saved_as("llama4_text", "Llama4ForCausalLM")}, TEXT),
        ({"config": saved_as("t5", "T5WithLMHeadModel")}, TEXT_TO_TEXT),
        ({"config": saved_as("marian", "MarianMTModel")}, TEXT_TO_TEXT),
        ({"config": saved_as("bart", "BartModel")}, TEXT_TO_TEXT),
        (
            {"config": saved_as("whisper", "WhisperForConditionalGeneration")},
            "automatic-speech-recognition-with-past",
        ),
        ({"config": saved_as("qwen3", "Qwen3ForCausalLM"), "modules": MODULES}, "sentence-similarity"),
        ({"config": TIMM}, "image-classification"),
        ({"config": TIMM | {"num_classes": 0}, "adapter_config": {"task_type": "SEQ_CLS"}}, ""),
        ({"config": saved_as("mamba", "MambaForCausalLM")}, ""),
        ({"config": saved_as("bart", "BartForSequenceClassification", is_encoder_decoder=True)}, ""),
        ({"config": saved_as("t5", "T5EncoderModel")}, ""),
        ({"config": saved_as("bert", "BertModel")}, ""),
        (
            {
                "config": saved_as("bert", "BertForMaskedLM"),
                "modules": MODULES,
                "config_sentence_transformers": {"model_type": "SparseEncoder"},
            },
            "",
        ),
    ],
)
def test_the_best_task(job, tmp_path, documents, task):
    from modelmake.stages.torch.pretrained import best_task

    folder = written(tmp_path / "saved", **documents)
    args = BestTaskArgs(folders=[{path.name: path for path in folder.iterdir()}], label="saved")
    assert job.store.read(best_task.run(job, args)["task"].files["task"]).decode() == task
    if task.endswith("-with-past"):
        assert "passed" in check(job, folder, task)


@pytest.mark.parametrize(
    ("documents", "task"),
    [
        ({"config": TIMM}, "image-classification"),
        ({"config": saved_as("bert"), "modules": MODULES}, "sentence-similarity"),
    ],
)
def test_a_head_that_the_files_show_is_a_warning_that_costs_no_trace(job, tmp_path, documents, task):
    folder = written(tmp_path / "saved", **documents)
    assert sort(job, folder)["architecture"] == sort(job, folder, "feature-extraction")["architecture"]
    (warning,) = job.warnings
    assert f'give task="{task}"' in warning


def test_a_timm_classifier_is_traced_at_its_own_size(job, tmp_path):
    made = sort(job, written(tmp_path / "saved", config=TIMM), "image-classification")
    assert made["architecture"].data["image_size"] == [96, 64]


@pytest.mark.parametrize(
    ("kind", "entries", "task"),
    [
        ("LlamaForCausalLM", {}, TEXT),
        ("LlamaForCausalLM", {"architectures": None}, TEXT),
        ("BertForPreTraining", {}, "fill-mask"),
        ("BertForQuestionAnswering", {"architectures": ["BertModel"]}, "question-answering"),
    ],
)
def test_a_default_that_drops_a_head_or_a_cache_names_the_task(job, tmp_path, kind, entries, task):
    load(job, save(tmp_path / "saved", kind, **entries))
    assert f'give task="{task}", or' in job.warnings[-1]


@pytest.mark.parametrize(
    ("kind", "source"),
    [
        ("LlamaForCausalLM", {"task": "text-generation"}),
        ("LlamaForCausalLM", {"takes_cache": False}),
        ("MambaForCausalLM", {}),
        ("BertForPreTraining", {"task": "feature-extraction"}),
        ("BertForMaskedLM", {}),
        ("BertModel", {}),
    ],
)
def test_there_is_no_warning_without_a_better_task(job, tmp_path, kind, source):
    load(job, save(tmp_path / "saved", kind), **source)
    assert job.warnings == []


def test_an_encoder_decoder_gets_its_head_unless_its_inputs_are_declared(job, tmp_path):
    folder = save(tmp_path / "saved", "T5ForConditionalGeneration", T5, architectures=["T5WithLMHeadModel"])
    assert load(job, folder) == load(job, folder, task=TEXT_TO_TEXT) == "T5ForConditionalGeneration"
    assert job.warnings == []
    assert load(job, folder, has_own_call=True) == "T5Model"
    with pytest.raises(StageError, match="this format cannot hold its cache"):
        load(job, folder, takes_cache=False)


def test_a_folder_is_refused_before_its_weights_are_read(project):
    written(project / "saved", config=saved_as("mamba", "MambaForCausalLM"))
    project.write("saved/model.safetensors", "not read")
    project.rules(f'export("net", model="saved", task="{TEXT}")')
    report = project.attempt()
    assert "MambaForCausalLM (mamba) cannot be exported" in report.error
    assert "model.safetensors" not in report.error and report.ran("checkpoint") == []
