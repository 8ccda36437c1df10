"""ONNX Runtime's telemetry is off unless the user says otherwise.

Where the variable is unset or 0, the real onnxruntime is never imported: a stand-in notes what it would see.
"""

import os
import subprocess
import sys

import pytest

from tests.projects import search

NAME = "ORT_DISABLE_TELEMETRY"


@pytest.fixture
def seen(project, tmp_path, monkeypatch):
    """The file in which the stand-in writes the variable's value."""
    (site := tmp_path / "site-packages").mkdir()
    note = f"open({str(tmp_path / 'seen')!r}, 'w').write(os.environ.get({NAME!r}, 'unset'))"
    (site / "onnxruntime.py").write_text(f"import os\n{note}\nraise ImportError")
    # These only keep `doctor` quick.
    for module in ("torch", "onnx"):
        (site / f"{module}.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", search(site))
    monkeypatch.delenv(NAME)
    project.write("model.ort", b"")
    project.write("x.py", "def make(out): import onnxruntime")
    project.rules(f"""
        custom("step", "x.py:make")
        command("program", [{sys.executable!r}, "-c", "import onnxruntime"])
    """)
    return tmp_path / "seen"


def test_it_is_set_for_the_tests():
    assert NAME in os.environ


@pytest.mark.parametrize(
    "arguments",
    [
        ["-m", "modelmake", "build", "step"],
        ["-m", "modelmake", "build", "program", "--offline"],
        ["-m", "modelmake", "run", "./model.ort"],
        ["-m", "modelmake", "doctor"],
        ["-c", "import modelmake; modelmake.load('./model.ort')"],
        ["-c", "import modelmake, onnxruntime"],
        ["-c", f"import modelmake, os; os.environ.pop({NAME!r}); modelmake.build('step')"],
    ],
    ids=" ".join,
)
def test_it_is_off_wherever_onnxruntime_is_imported(project, seen, arguments):
    subprocess.run([sys.executable, *arguments], cwd=project.root, env=project.environment(), check=False)
    assert seen.read_text() == "1"


def test_the_users_own_value_is_kept(project, seen):
    project.compile("build", "step", status=1, **{NAME: "0"})
    assert seen.read_text() == "0"


def test_setting_it_oneself_reruns_nothing(project, seen):
    project.write("x.py", "import os\ndef make(out): (out / 'v').write_text(str(sorted(os.environ.items())))")
    assert project.compile_json("step").ran() == ["step:custom"]
    assert project.compile_json("step", **{NAME: "1"}).ran() == []
