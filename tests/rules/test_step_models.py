"""A model that a `custom` or `command` step made is checked only from its file on, which is a warning."""

import pytest

from modelmake.workspace.workspace import Workspace
from tests.stages.onnx.small_models import dense

STEPS = """
    made = custom("made", "steps.py:copy", inputs={"model": "net.onnx"})
    copied = command("copied", ["cp", "{model}", "{out}/model.onnx"], inputs={"model": "net.onnx"})
"""


def doubt(file, kind="custom"):
    return f"{file} comes from a {kind} step, and nothing compared it with that step's own source"


@pytest.fixture
def project(project):
    project.write("net.onnx", dense(0).SerializeToString())
    project.write("steps.py", "def copy(out, model): (out / 'model.onnx').write_bytes(model.read_bytes())")
    return project


def test_it_passes_with_a_warning_that_is_in_no_shared_record(project):
    project.rules(f"""{STEPS}
    convert("older", convert("old", made, opset=15), opset=13)
    convert("other", copied, opset=15)
    convert("direct", "net.onnx", opset=15)
    """)
    for _ in range(2):
        assert project.compile_json("--require-verified").warnings == {
            "made": [],
            "copied": [],
            "old": [doubt("made/model.onnx")],
            "older": [f"old: {doubt('made/model.onnx')}"],
            "other": [doubt("copied/model.onnx", "command")],
            "direct": [],
        }
    assert project.manifest("old")["warnings"] == [doubt("made/model.onnx")]


@pytest.mark.parametrize(
    ("call", "file"),
    [
        ('optimize("t", "made")', "made/model.onnx"),
        ('onnx_file("t", made.file("a.onnx"))', "made/a.onnx"),
        ('merge("t", [made, "net.onnx"])', "made/model.onnx"),
        ('quantize("t", made, mode="fp16")', "made/model.onnx"),
        ('engine("t", made.file("a.onnx"))', "made/a.onnx"),
        ('tflite("t", made)', "made/model.onnx"),
        ('tflite("t", made.file("a.keras"))', "made/a.keras"),
        ('tflite("t", made.file("saved_model.pb"))', "made"),
        ('tflite("t", made.file("bert"))', "made/bert"),
        ('export("t", model=made.file("a.pt2"))', "made/a.pt2"),
        ('export("t", model="steps.py:Net", weights=made.file("a.pt"))', None),
        ('onnx_file("t", "net.onnx", samples=made.file("a.npz"))', None),
        ('convert("t", onnx_file("net", "net.onnx").file("model.onnx"), opset=13)', None),
    ],
)
def test_every_rule_warns_of_a_steps_model_but_not_of_its_data(project, call, file):
    project.rules(f"{STEPS}    {call}")
    assert Workspace(project.root).node("t").warnings == ((doubt(file),) if file else ())


def test_a_reference_verifies_a_steps_model_and_without_one_each_report_names_it(project):
    flipped, renamed = dense(0), dense(0)
    flipped.graph.node[1].op_type = "Sub"
    renamed.graph.output[0].name = renamed.graph.node[1].output[0] = "y"
    project.write("flipped.onnx", flipped.SerializeToString())
    project.write("renamed.onnx", renamed.SerializeToString())
    project.rules("""
        net = onnx_file("net", "net.onnx", ranges={"batch": (1, 6)})
        good, bad = (
            custom(name, "steps.py:copy", inputs={"model": f"{name}.onnx"}) for name in ("renamed", "flipped")
        )
        engine("trusting", convert("old", bad, opset=15))
        onnx_file("caught", bad.file("model.onnx"), reference=net)
        engine("sound", onnx_file("checked", good.file("model.onnx"), reference="net"))
    """)
    report = project.attempt(keep_going=True)
    assert 'output "output" differs from the source' in report.targets["caught"]["error"]
    trusting, sound = (report.targets[name]["verification"] for name in ("trusting", "sound"))
    assert trusting["status"] == "passed" and trusting["unverified"] == ["flipped/model.onnx"]
    assert trusting["summary"].endswith(", but flipped/model.onnx is unverified")
    assert sound["status"] == "passed" and "unverified" not in sound and report.warnings["sound"] == []
    assert max(sound["sizes"]["batch"]) == 6
    assert report.targets["net"]["verification"]["summary"] == "same as its file"
