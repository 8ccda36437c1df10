"""Rules files, names and settings: what is accepted, and how a mistake is reported."""

import json

import pytest

from modelmake import UsageError
from tests.projects import Project

MAKE = "def make(out, **given): (out / 'f').write_text(str(given.get('text', '')), encoding='utf-8')"


@pytest.fixture
def project(project):
    project.write("x.py", MAKE)
    project.write("data/net.bin", "")
    return project


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        (
            'custom("a", "x.py:make", inputs={"b": "//b"})\ncustom("b", "x.py:make", inputs={"a": "//a"})',
            "cycle: a → b → a",
        ),
        ('\ncustom("a", "x.py:make", inputs={"a": "//a"})', "cycle: a → a"),
        ('custom("a", "x.py:make")\ncustom("a", "x.py:make")', '"a" is already declared at rules/main.py:2'),
        ('custom("a", "x.py:make")\ncustom("A", "x.py:make")', "differs only in case"),
        (
            'custom("net", "x.py:make")\nconvert("b", "nett", opset=17)',
            'no target "nett". Did you mean "net"?',
        ),
        ('\ncustom("a", "x.py:make", param={})', 'unknown keyword "param". Did you mean "params"?'),
        ('\ncustom("a", "y.py:make")', "y.py does not exist"),
        ('\ncustom("a", "x.py:make", inputs={"w": "data/nett.bin"})', 'Did you mean "net.bin"?'),
        ('\ncustom("a", "x.py:make", depends=["gone.txt"])', "gone.txt does not exist"),
        (
            '\nexport("a", model="x.py:make", config="n.yaml", inputs={"x": "float32[1]"})',
            "n.yaml does not exist",
        ),
        (
            '\nexport("a", model="x.py:make", weights="w.pt", inputs={"x": "float32[1]"})',
            "w.pt does not exist",
        ),
        ('\ncustom("a", "x.py")', 'must be "file.py:name"'),
        ('\ncustom("a/b", "x.py:make")', "letters, digits"),
        ('\ncustom("-a", "x.py:make")', "letters, digits"),
        ('\ncustom("a.onnx", "x.py:make")', "reads as the location"),
        ('\ncustom("a", "x.py:make", params={"f": print})', "cannot be part of a key"),
        ('\ncustom("a", "x.py:make", timeout="1")', "timeout must be a number"),
        ('\ncustom("a")', "missing 1 required positional argument"),
        ('\ncommand("a", "cp a b")', "argv must be a list"),
        ('\ncommand("a", ["no-such-program"])', 'no program "no-such-program" on PATH'),
        ('\ncommand("a", ["cp", "{date}", "{out}"], inputs={"data": "x.py"})', 'Did you mean "data"?'),
        ("\nundefined", "NameError"),
        ("\ncustom(", "SyntaxError"),
    ],
)
def test_a_mistake_names_the_rules_file_and_line(project, rules, words):
    project.write("rules/main.py", f"from modelmake import *\n{rules}".encode())
    with pytest.raises(UsageError) as caught:
        project.attempt()
    assert "rules/main.py:3" in str(caught.value)
    assert words in str(caught.value)


def test_a_missing_file_stops_only_a_build_that_needs_it(project):
    project.rules('custom("a", "x.py:make"); custom("b", "gone.py:make")')
    assert project.build("a").statuses == {"a": "built"}


def test_too_many_targets_are_refused(project):
    project.rules('for n in range(10**9): custom(f"t{n}", "x:make")')
    with pytest.raises(UsageError, match="at most 100,000 targets"):
        project.attempt()


@pytest.mark.parametrize("name", ["rules/main.py", "x.py"])
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("<<<<<<< HEAD\na = 1\n=======\na = 2\n>>>>>>> theirs\n", "line 1 is a merge conflict marker"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0a\nsize 9\n", "Git LFS pointer"),
    ],
)
def test_what_git_left_in_a_source_file_is_named(project, name, text, words):
    project.rules('custom("a", "x.py:make")')
    project.write(name, text)
    errors = project.compile("build", status=1 if name == "x.py" else 2).stderr
    assert f"{name}: " in errors
    assert words in errors


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_sources_and_paths_as_people_save_them(tmp_path, pool, encoding):
    project = Project(tmp_path / "mon projet é [v2]", tmp_path / "le dépôt", pool)
    rules = 'from modelmake import *\r\nif 1:\r\n\tcustom("a", "mon dû/é 1.PY:make", params={"text": "é"})'
    of_python = encoding.replace("16", "8")
    project.write("rules/règles de base.py", rules.encode(of_python))
    project.write("mon dû/é 1.PY", f"# é\r\n{MAKE}\r\n".encode(of_python))
    project.write("pyproject.toml", '[tool.modelmake]\r\nbuild_dir = "build"\r\n'.encode(encoding))
    project.build()
    assert project.output("a")["f"] == "é".encode()
    assert project.build().statuses == {"a": "fresh"}


def test_python_in_utf_16_is_refused_with_the_remedy(project):
    project.write("rules/main.py", "import modelmake".encode("utf-16"))
    errors = project.compile("build", status=2).stderr
    assert "rules/main.py: it has null bytes" in errors and "Save the file as UTF-8" in errors


def test_rules_files_run_in_name_order_and_may_import_private_ones(project):
    project.write("rules/_shared.py", "NAMES = []")
    for name in ("b", "a", ".hidden"):
        project.write(
            f"rules/{name}.py",
            f"import _shared, modelmake\n_shared.NAMES.append('{name}')\n"
            "modelmake.custom(''.join(_shared.NAMES), 'x.py:make')",
        )
    for _ in range(2):
        assert list(project.build().targets) == ["a", "ab"]


def test_the_workspace_is_found_from_a_subfolder_and_build_dir_is_a_setting(project):
    project.rules('print("chatter"); custom("a", "x.py:make")')
    project.write("pyproject.toml", '[tool.modelmake]\nbuild_dir = "out/models"')
    document = json.loads(project.compile("-C", "data", "build", "--json").stdout)
    assert document["targets"]["a"]["path"] == "out/models/a"
    assert not (project / "build").exists()


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ('builddir = "out"', 'Did you mean "build_dir"?'),
        ('build_dir = "."', "a folder of its own"),
        ('ignore_packages = "tqdm"', "a list of strings"),
        ('memory = "lots"', 'such as "8GB"'),
        ("build_dir = ", "not valid TOML"),
    ],
)
def test_a_bad_setting_is_named(project, table, words):
    project.write("pyproject.toml", f"[tool.modelmake]\n{table}\n")
    with pytest.raises(UsageError, match=r"pyproject\.toml") as caught:
        project.attempt()
    assert words in str(caught.value)
