import json

import pytest

from modelmake import load
from tests.stages.export.sentence_models import save_old
from tests.stages.tflite.tiny import save_model

TEXTS = "\ufeffSentence;Label\n\na good film;1\nit is a bad, bad film;0\nwhat;0\n"


@pytest.fixture
def project(project):
    (project / "rules").rmdir()
    return project


@pytest.mark.slow
def test_optimums_command_line_needs_no_project(project):
    save_model(project / "saved", "bert", "AutoModelForSequenceClassification")
    project.write("reviews.csv", TEXTS)
    command = [
        "export",
        "tflite",
        "--model",
        "saved",
        "--task",
        "auto",
        "--sequence_length",
        10,
        "--width",
        5,
    ]
    said = project.compile("export", "tflite", "--model", "saved", "out", status=1).stderr
    assert "shapes with the size flags (--batch_size, --sequence_length," in said

    quantized = ["--quantize", "int8x16", "--calibration_dataset", "reviews.csv", "--primary_key", "sentence"]
    said = project.compile(*command, *quantized, "--min_cosine", 1, "out", status=1).stderr
    assert "run in float: EMBEDDING_LOOKUP" in said and "min_cosine with --min_cosine" in said
    assert not (project / "out").exists()

    said = project.compile(*command, *quantized, "--outputs_type", "uint8", "out").stdout
    assert "quantize done" in said and "convert" not in said and "calibrate" not in said
    written = {path.name for path in (project / "out").iterdir()}
    assert written == {"model.tflite", "manifest.json", "config.json", "tokenizer_config.json", "vocab.txt"}
    assert [str(spec) for spec in load(project / "out").inputs] == ["int64[1,10]"] * 3
    manifest = json.loads((project / "out/manifest.json").read_text())
    assert (manifest["outputs"][0]["dtype"], manifest["verification"]["cases"]) == ("uint8", 3)
    assert {path.name for path in project.root.iterdir()} == {"saved", "reviews.csv", "out"}


@pytest.mark.slow
def test_its_twin_writes_onnx(project):
    save_model(project / "saved", "resnet")
    for name in ("tokenizer.json", "vocab.txt"):
        project.write(f"saved/{name}", "{}")
    command = ["export", "onnx", "-m", "saved", "--opset", 18, "--batch_size", 4, "out"]
    project.compile(*command)
    assert (project / "out/preprocessor_config.json").exists()
    assert load(project / "out/model.onnx").inputs[0].shape[:2] == ("batch_size", 3)

    for name in ("tokenizer.json", "vocab.txt"):
        (project / "saved" / name).unlink()
    project.write("out/vocab.txt", "edited")
    project.compile(*command, "--exporter", "torchscript")
    assert json.loads((project / "out/manifest.json").read_text())["exporter"] == "torchscript"
    assert not (project / "out/tokenizer.json").exists(), "it was the earlier model's"
    assert (project / "out/vocab.txt").read_text() == "edited"


@pytest.mark.models
def test_a_model_of_several_graphs_takes_the_place_of_an_embedding_model(project):
    save_old(project / "saved", inner="0_Transformer")
    assert (
        "Trying --task sentence-similarity" in project.compile("export", "onnx", "-m", "saved", "out").stderr
    )
    assert load(project / "out").outputs[1].name == "sentence_embedding"

    project.compile("export", "onnx", "-m", "google-t5/t5-small", "out")
    graphs = {"encoder_model.onnx", "decoder_model_merged.onnx", "manifest.json"}
    others = {
        "config.json",
        "generation_config.json",
        "spiece.model",
        "tokenizer.json",
        "tokenizer_config.json",
    }
    assert {path.name for path in (project / "out").iterdir()} == graphs | others


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "bert-base"], '--model "bert-base" is neither a folder nor a model on the hub'),
        (
            ["-m", "a/b", "--quantize", "int8"],
            "set quantize with --quantize, calibration with --calibration_dataset.",
        ),
        (
            ["-m", "a/b", "--inputs-type", "int8"],
            "set inputs_dtype with --inputs_type, quantize with --quantize.",
        ),
        (["-m", "a/b", "--task", "causal-lm-with-past"], 'Use task="text-generation", which has none'),
        (["-m", "a/b", "--task", "seq2seq-lm"], "has a key-value cache"),
        (["-m", "a/b", "--task", "fill_mask"], 'Did you mean "fill-mask"?'),
    ],
)
def test_bad_usage_is_explained_in_flags(project, arguments, message):
    assert message in project.compile("export", "tflite", *arguments, "out", status=2).stderr
