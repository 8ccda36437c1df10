"""`compile init`."""

import tomllib

import pytest


@pytest.mark.slow
def test_a_new_project_builds_as_it_is(project):
    project.compile("init")
    assert project.build().statuses == {"example": "built"}
    assert (project / ".gitignore").read_text() == "/build/\n/.doit.db*\n"
    assert project.compile("example", program="doit").stdout == "-- example\n"


@pytest.mark.slow
def test_the_build_asks_for_inputs_that_cannot_be_known(project):
    project.write("models/net.py", "import torch\nclass Net(torch.nn.ReLU): pass")
    project.compile("init", "models/net.py:Net")
    assert "inputs" in project.failure()
    project.edit("rules/net.py", "inputs=None", 'inputs={"x": "float32[2]"}')
    assert project.build().statuses == {"net": "built"}


@pytest.mark.parametrize(
    ("model", "listed"),
    [
        ("hf://owner/all-MiniLM-L6-v2@main", ["all-MiniLM-L6-v2", "export"]),
        ("hf://owner/name/onnx/model.onnx", ["model", "onnx_file"]),
        ('my "best" modèle.ONNX', ["my-best-mod-le", "onnx_file"]),
    ],
)
def test_the_rule_fits_the_model(project, model, listed):
    project.write('my "best" modèle.ONNX', "")
    project.compile("init", model, HF_HUB_OFFLINE="1")
    assert project.compile("list").stdout.split()[:2] == listed


def test_nothing_is_overwritten_and_a_second_run_changes_nothing(project):
    mine = {"dodo.py": b"mine", "pyproject.toml": b'[project]\r\nname = "x" # keep', ".gitignore": b"build\n"}
    for name, content in mine.items():
        project.write(name, content)
    project.compile("init")
    after = {name: (project / name).read_bytes() for name in mine}
    assert all(after[name].startswith(mine[name]) for name in mine)
    assert (after["dodo.py"], after[".gitignore"]) == (b"mine", b"build\n\n/.doit.db*\n")
    assert tomllib.loads(after["pyproject.toml"].decode()) == {
        "project": {"name": "x"},
        "tool": {"modelmake": {}},
    }
    assert "wrote" not in project.compile("init").stdout
    assert after == {name: (project / name).read_bytes() for name in mine}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_file_with_a_byte_order_mark_is_added_to_in_its_encoding(project, encoding):
    path = project.write("pyproject.toml", "\ufeff# café\r\n".encode(encoding))
    project.compile("init")
    text = path.read_bytes().decode("utf-8-sig" if encoding == "utf-8" else encoding[:6])
    assert text == "# café\r\n\r\n[tool.modelmake]\r\n"


def test_a_model_that_is_not_there_writes_nothing(project):
    assert "net.onnx does not exist" in project.compile("init", "net.onnx", status=2).stderr
    assert [path.name for path in project.root.iterdir()] == ["rules"]


def test_an_adapters_folder_gets_the_task_of_its_base(project):
    project.write("base/modules.json", "[]")
    project.write("tuned/adapter_config.json", '{"base_model_name_or_path": "base"}')
    assert project.compile("init", "tuned").stderr == ""
    assert 'task="sentence-similarity"' in (project / "rules/tuned.py").read_text()
