"""What follows a model through every rule: its tokenizer's files, and a form of it that needs no plugin."""

import pytest

from tests.stages.tflite.tiny import save_model

pytestmark = pytest.mark.slow

TEXT_FILES = {"config.json", "tokenizer_config.json", "vocab.txt"}


def companions(project, target):
    return {name for name in project.output(target) if not name.startswith(("model.", "manifest."))}


def test_the_files_of_a_transformers_model_follow_it(project):
    save_model(project / "text", "bert")
    save_model(project / "vision", "resnet")
    project.rules("""
        text, vision = export("text", model="./text"), export("vision", model="./vision")
        small = quantize("small", optimize("fast", convert("old", prefix("named", text, "p-"), opset=17)))
        engine("compiled", small)
        merge("both", {"words": text, "pixels": vision}, connect={}, prefix_io=True)
    """)
    project.build()
    for target in ("named", "old", "fast", "small", "compiled"):
        assert companions(project, target) == TEXT_FILES
    assert companions(project, "both") == {
        *(f"words/{name}" for name in TEXT_FILES),
        *("pixels/config.json", "pixels/preprocessor_config.json"),
    }
    assert project.manifest("small")["verification"]["size"] == project.path("small").stat().st_size

    project.edit("text/vocab.txt", "film", "movie")
    report = project.build("compiled")
    assert b"movie" in project.output("compiled")["vocab.txt"]
    assert report.ran("quantize") == report.ran("engine") == []
