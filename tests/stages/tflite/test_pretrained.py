"""The architectures and tasks that Optimum exported, and two real models."""

import numpy as np
import pytest

import modelmake
from tests.stages.tflite.litert import edges, size
from tests.stages.tflite.tiny import SIZES, save_model

pytestmark = pytest.mark.slow

IN_CI = {"xlm", "resnet", "multiple-choice"}
TASKS = {
    "feature-extraction": (
        "AutoModel",
        ["last_hidden_state:float32[2,12,16]", "pooler_output:float32[2,16]"],
    ),
    "fill-mask": ("AutoModelForMaskedLM", ["logits:float32[2,12,50]"]),
    "text-classification": ("AutoModelForSequenceClassification", ["logits:float32[2,2]"]),
    "token-classification": ("AutoModelForTokenClassification", ["logits:float32[2,12,2]"]),
    "question-answering": (
        "AutoModelForQuestionAnswering",
        ["start_logits:float32[2,12]", "end_logits:float32[2,12]"],
    ),
    "multiple-choice": ("AutoModelForMultipleChoice", ["logits:float32[2,3]"]),
    "image-classification": ("AutoModelForImageClassification", ["logits:float32[2,2]"]),
}
SHAPES = 'shapes={"batch_size": 2, "sequence_length": 12, "num_choices": 3}, strict_shapes=False'
SENTENCES = [
    "The cat sat on the mat.",
    "A build runs only what has changed, and checks every result against its source.",
    "How tall is Mount Everest?",
    "Prices rose by three per cent in March, the bank said.",
    "She plays the cello, badly.",
]


def marked(names):
    return [pytest.param(name, marks=[] if name in IN_CI else [pytest.mark.models]) for name in names]


@pytest.mark.parametrize("architecture", marked(SIZES))
def test_an_architecture_gives_what_transformers_does(project, architecture):
    import torch

    model = save_model(project / "saved", architecture)
    project.rules(f'tflite("mobile", "./saved", {SHAPES})')
    project.build()
    converted = modelmake.load("mobile", project.root)
    rng = np.random.default_rng(0)
    feeds = {
        "input_ids": rng.integers(5, 50, (2, 12)),
        "attention_mask": (np.arange(12) < [[12], [7]]).astype(np.int64),
        "token_type_ids": rng.integers(0, 2, (2, 12)),
        "pixel_values": rng.standard_normal((2, 3, 32, 32), np.float32),
    }
    feeds = {spec.name: feeds[spec.name] for spec in converted.inputs}
    with torch.no_grad():
        expected = model(**{name: torch.from_numpy(array) for name, array in feeds.items()})
    assert [spec.name for spec in converted.outputs] == list(expected)
    for ours, theirs in zip(converted(**feeds), expected.values(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("task", marked(TASKS))
def test_a_task_has_its_outputs(project, task):
    auto_class, outputs = TASKS[task]
    save_model(project / "saved", "resnet" if "image" in task else "bert", auto_class)
    project.rules(f'tflite("mobile", "./saved", task="{task}", {SHAPES})')
    project.build()
    assert edges(project, "mobile")[1] == outputs
    assert project.manifest("mobile")["verification"]["status"] == "passed"


@pytest.mark.models
def test_a_transformer_with_tied_weights_is_wholly_int8(project):
    save_model(project / "saved", "bert", "AutoModelForMaskedLM")
    project.write("texts.txt", "a good film\nit is a bad , bad film\nwhat\nwhat is it\n")
    project.rules(f'tflite("mobile", "./saved", quantize="int8", calibration="texts.txt", {SHAPES})')
    project.build()
    assert project.manifest("mobile")["float_operators"] == {}
    assert project.manifest("mobile")["verification"]["cosine"] > 0.99


@pytest.mark.models
def test_minilm_in_float_and_quantized(project):
    project.write("texts.tsv", "\n".join(["text", *SENTENCES]))
    project.rules("""
        def minilm(name, **options):
            shapes = {"batch_size": 1, "sequence_length": 32}
            tflite(name, "hf://sentence-transformers/all-MiniLM-L6-v2", shapes=shapes, **options)

        minilm("float", samples="texts.tsv", atol=1e-4)
        minilm("dynamic", quantize="int8-dynamic", calibration="texts.tsv")
        minilm("int8x16", quantize="int8x16", calibration="texts.tsv")
    """)
    assert len(project.build().ran("convert")) == 1
    assert project.manifest("float")["verification"]["max_error"] <= 1e-4
    assert project.manifest("dynamic")["verification"]["cosine"] >= 0.99
    assert max(size(project, "dynamic"), size(project, "int8x16")) <= 0.3 * size(project, "float")


@pytest.mark.models
def test_resnet_50_gives_the_same_top_5(project):
    import torch
    import transformers
    from sklearn.datasets import load_sample_images

    name = "microsoft/resnet-50"
    project.rules(f'tflite("mobile", "hf://{name}", shapes={{"batch_size": 2}}, layout="nhwc")')
    project.build()
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    pixels = processor(load_sample_images().images, return_tensors="pt")["pixel_values"]
    with torch.no_grad():
        expected = transformers.ResNetForImageClassification.from_pretrained(name)(pixels).logits
    (logits,) = modelmake.load("mobile", project.root)(pixels.permute(0, 2, 3, 1).numpy())
    assert np.argsort(-logits)[:, :5].tolist() == expected.topk(5).indices.tolist()
