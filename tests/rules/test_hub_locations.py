"""How an `hf://` location is read, and that each keyword which takes a file takes one."""

import pytest

from modelmake.core.graph.action import actions_for
from modelmake.rules.inputs.hub_location import parse_hub
from modelmake.workspace.workspace import Workspace


@pytest.mark.parametrize(
    ("location", "parts"),
    [
        ("hf://a/b", ("a/b", None, "")),
        ("hf://a/b/c/d.bin@release/v1", ("a/b", "release/v1", "c/d.bin")),
        ("hf://a/b@v1/c/d@2x.png", ("a/b", "v1", "c/d@2x.png")),
        ("hf://a/b@release%2Fv1/d.bin", ("a/b", "release/v1", "d.bin")),
        ("hf://a/b@release/v1.0", ("a/b", "release/v1.0", "")),
        ("hf://a/b@refs/pr/1", ("a/b", "refs/pr/1", "")),
        (
            "hf://datasets/a/b@refs/convert/parquet/0.parquet",
            ("datasets/a/b", "refs/convert/parquet", "0.parquet"),
        ),
        ("hf://spaces/a/b/d.bin", ("spaces/a/b", None, "d.bin")),
        ("hf://a/b@v1/../d.bin", None),
        ("hf://a/b@/d.bin", None),
        ("hf://a", None),
    ],
)
def test_the_parts_of_a_location(location, parts):
    assert parse_hub(location) == parts


@pytest.mark.parametrize(
    ("spelling", "repository"), [("hf://a/b@v1/", "a/b"), ("hf://datasets/a/b@v1/", "datasets/a/b")]
)
@pytest.mark.parametrize(
    ("rule", "name", "stage"),
    [
        ('convert("t", FILE, opset=17)', "m.onnx", "import"),
        ('export("t", model=FILE)', "m.pt2", "trace"),
        ('export("t", model="torch.nn:ReLU", weights=FILE)', "w.ckpt", "checkpoint"),
        ('export("t", model="torch.nn:ReLU", config=FILE)', "c.json", "trace"),
        ('tflite("t", FILE)', "m.keras", "convert"),
        ('quantize("t", "m.onnx", mode="int8", calibration=FILE)', "rows.parquet", "samples"),
        ('replace_plugins("t", "m.onnx", config=FILE)', "config.yaml", "plugins"),
        ('command("t", ["cat", "{x}"], inputs={"x": FILE})', "LICENSE", "command"),
    ],
)
def test_a_keyword_takes_a_file_on_the_hub(project, rule, name, stage, spelling, repository):
    project.rules(rule.replace("FILE", repr(f"{spelling}deep/{name}")))
    actions = actions_for([Workspace(project.root).node("t").files])
    pin, file = (action for action in actions if action.kind == "download")
    assert pin.leaves["pinned"].location == f"hf://{repository}@v1"
    assert (file.args.repository, file.args.name) == (repository, f"deep/{name}")
    assert stage in [action.kind for action in actions if file in action.upstream]
