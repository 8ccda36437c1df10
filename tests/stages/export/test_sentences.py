"""task="sentence-similarity", compared with `SentenceTransformer.encode`."""

import pytest
from numpy.testing import assert_allclose

from modelmake.core.base.errors import StageError
from modelmake.stage_args.export import (
    ArchitectureArgs,
    Call,
    Checkpoint,
    CheckpointArgs,
    ModuleWeightsArgs,
    PretrainedSource,
)
from tests.stages.export.exports import RecordingJob
from tests.stages.export.sentence_models import (
    OLD,
    SIZES,
    save_encoder,
    save_left_padded,
    save_new,
    save_old,
    save_weighted_layers,
    write,
)

pytestmark = pytest.mark.slow

TASK = "sentence-similarity"
TEXTS = ["a good film", "What is IT", "bad", "it is a bad , bad film " * 20]


def encoded(model, texts=TEXTS):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(model), device="cpu").encode(texts)


def tokenized(folder, texts=TEXTS):
    """The inputs that a client makes with the files in `folder`, and no length of its own."""
    from tokenizers import Tokenizer
    from transformers import AutoTokenizer

    feeds = AutoTokenizer.from_pretrained(folder)(texts, padding=True, truncation=True, return_tensors="np")
    alone = Tokenizer.from_file(str(folder / "tokenizer.json"))
    for text, ids, mask in zip(texts, feeds["input_ids"], feeds["attention_mask"], strict=True):
        assert alone.encode(text).ids == ids[mask == 1].tolist()
    return dict(feeds)


@pytest.fixture
def eager(job, tmp_path):
    """Embeds `TEXTS` with what the stages make of a folder, with no trace."""
    import torch

    from modelmake.stages.torch.checkpoint import stage
    from modelmake.stages.torch.prepare import prepare
    from modelmake.stages.torch.pretrained import files
    from modelmake.stages.torch.pretrained.sentences import weights

    job = RecordingJob(job.store, job.scratch, job.log_folder)

    def embed(folder):
        named = {"label": "saved", "trust_pickle": False}
        made = files.run(
            job, ArchitectureArgs(folder=folder, label="saved", trust_remote_code=False, task=TASK)
        )
        read = stage.run(job, CheckpointArgs(path=folder, key=None, of_encoder=True, **named))
        joined = weights.run(job, ModuleWeightsArgs(**read, modules=made["modules"], **named))
        checkpoint = Checkpoint(**read | joined, label="saved", strict=True, is_chosen=False)
        source = PretrainedSource(
            architecture=made["architecture"], checkpoint=checkpoint, task=TASK, has_own_weights=True
        )
        flat = prepare(job, source, Call())
        job.store.extract(made["published"].files, tmp_path / "published")
        feeds = tokenized(tmp_path / "published")
        with torch.no_grad():
            outputs = flat.named_outputs([torch.tensor(feeds[spec.name]) for spec in flat.signature.inputs])
        return outputs["sentence_embedding"].numpy()

    embed.warnings = job.warnings
    return embed


def test_the_export_equals_encode_and_new_weights_and_adapters_take_no_trace(exports, project):
    import peft
    import torch
    from sentence_transformers import SentenceTransformer

    def assert_equals(expected):
        assert_allclose(exports.run(**tokenized(project / "build/net"))[1], expected, atol=1e-5)

    folder, keywords = project / "saved", {"model": "saved", "inputs": None, "task": TASK}
    save_new(folder)
    assert exports.build(**keywords).warnings == {"net": []}
    assert project.manifest("net")["verification"]["status"] == "passed"
    assert exports.interface[3:] == [
        "last_hidden_state: float32[batch_size,sequence_length,8]",
        "sentence_embedding: float32[batch_size,5]",
    ]
    assert {"modules.json", "1_Pooling/config.json", "2_Dense/model.safetensors"} < set(project.output("net"))
    assert_equals(encoded(folder))

    save_new(folder, seed=1)
    assert project.build(verify="off").ran("trace") == []
    assert_equals(encoded(folder))

    # The library saves an adapter with the modules that were trained beside it.
    model = SentenceTransformer(str(folder), device="cpu")
    lora = peft.LoraConfig(task_type="FEATURE_EXTRACTION", target_modules=["value"], init_lora_weights=False)
    model.add_adapter(lora)
    torch.nn.init.normal_(model[2].linear.weight, std=0.1)
    model.save(str(project / "adapter"), create_model_card=False)
    assert exports.build(**keywords, adapter="adapter").ran("trace") == []
    assert_equals(model.encode(TEXTS))


@pytest.mark.parametrize(
    "save",
    [
        pytest.param(lambda folder: save_old(folder, do_lower_case=True), id="lower case"),
        pytest.param(lambda folder: save_old(folder, inner="0_Transformer"), id="in a subfolder"),
        save_left_padded,
        save_weighted_layers,
        save_encoder,
        pytest.param(
            lambda folder: save_encoder(folder, "LlamaForCausalLM", **SIZES, max_position_embeddings=30),
            id="a causal model",
        ),
        pytest.param(
            lambda folder: save_encoder(folder, "T5Model", d_model=8, d_ff=8, num_layers=1, num_heads=2),
            id="an encoder-decoder",
        ),
    ],
)
def test_each_layout_equals_encode(eager, tmp_path, save):
    save(tmp_path / "saved")
    assert_allclose(eager(tmp_path / "saved"), encoded(tmp_path / "saved"), atol=1e-5)


def test_a_byte_order_mark_changes_nothing(eager, tmp_path):
    save_old(folder := tmp_path / "saved")
    expected = encoded(folder)
    for name in (
        "modules.json",
        "sentence_bert_config.json",
        "1_Pooling/config.json",
        "tokenizer_config.json",
    ):
        (folder / name).write_bytes(b"\xef\xbb\xbf" + (folder / name).read_bytes().replace(b"\n", b"\r\n"))
    assert_allclose(eager(folder), expected, atol=1e-5)


PROMPTED = {"config_sentence_transformers.json": {"prompts": {"q": "it "}, "default_prompt_name": "q"}}


def test_a_default_prompt_is_a_warning(eager, tmp_path):
    save_old(folder := tmp_path / "saved")
    write(folder, PROMPTED)
    eager(folder)
    assert eager.warnings == ['encode puts the prompt "it " before each text; do the same']


@pytest.mark.parametrize(
    ("last", "documents", "message"),
    [
        ("LSTM", {}, "has the module LSTM"),
        ("mine.Normalize", {}, "has the module mine.Normalize"),
        ("Dense", {}, "saved/3_Last has no config.json with the entry 'in_features'"),
        (
            "Normalize",
            {"modules.json": [{"type": OLD + "Router", "path": ""}]},
            "starts with the module Router",
        ),
        ("Normalize", {"modules.json": [{"type": OLD + "Transformer", "path": ""}]}, "has no Pooling"),
        ("Normalize", {"modules.json": [{"type": OLD + "Transformer", "path": ".."}]}, "outside the folder"),
        ("Normalize", {"1_Pooling/config.json": {"pooling_mode": "median"}}, 'pooling mode "median"'),
        (
            "Normalize",
            {"1_Pooling/config.json": {"include_prompt": False}} | PROMPTED,
            "include_prompt=False",
        ),
        (
            "Normalize",
            {"2_Dense/config.json": {"in_features": 16, "out_features": 3}},
            "is [4] but the model has [3]",
        ),
        (
            "Normalize",
            {
                "2_Dense/config.json": {
                    "in_features": 16,
                    "out_features": 4,
                    "activation_function": "mine.Swish",
                }
            },
            '"mine.Swish"',
        ),
        ("Normalize", {"sentence_bert_config.json": {"transformer_task": "fill-mask"}}, "transformer_task="),
        (
            "Normalize",
            {"config_sentence_transformers.json": {"model_type": "SparseEncoder"}},
            "is a SparseEncoder",
        ),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(eager, tmp_path, last, documents, message):
    save_old(folder := tmp_path / "saved", last=last)
    write(folder, documents)
    with pytest.raises(StageError) as refusal:
        eager(folder)
    assert message in str(refusal.value)


@pytest.mark.models
@pytest.mark.parametrize(
    "repository",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "intfloat/e5-small-v2",
    ],
)
def test_a_hub_model_equals_encode(exports, project, repository):
    texts = ["A Good Film", "Où est la gare ?", "", " ".join(f"Word {n} of a long text." for n in range(300))]
    assert exports.build(model=f"hf://{repository}", inputs=None, task=TASK).warnings == {"net": []}
    assert project.manifest("net")["verification"]["status"] == "passed"
    assert_allclose(
        exports.run(**tokenized(project / "build/net", texts))[1], encoded(repository, texts), atol=1e-5
    )
