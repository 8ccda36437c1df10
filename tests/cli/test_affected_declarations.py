"""`affected --since` compares each target's declaration with the merge base's, and passes over comments."""

import json
import subprocess
from dataclasses import dataclass, field, replace

import pytest

from modelmake.core.graph.events import Listener
from modelmake.workspace.affected import affected, find_change
from modelmake.workspace.declarations import Declarations
from modelmake.workspace.workspace import Workspace
from tests.projects import Project, search
from tests.workspace.members import commit, git, make_monorepo

MATRIX = """
from pathlib import Path

import yaml
from _sizes import SIZES
from modelmake import custom

ROOT = Path(__file__).resolve().parent.parent
DEPTHS = yaml.safe_load((ROOT / "../depths.yaml").read_text())
WIDTHS = {"a": 8, "b": 16, "c": 32}
for model, width in WIDTHS.items():
    for size in SIZES[model]:
        params = {"width": width, "size": size, "depth": DEPTHS[model], "where": Path(ROOT.name)}
        net = custom(f"{model}-{size[0]}", f"models/{model}.py:make", params=params, tags=[model])
        for mode in ("half", "int8"):
            custom(f"{model}-{size[0]}-{mode}", "models/shrink.py:shrink", inputs={"net": net}, timeout=60)
"""
PYPROJECT = """
[project]
name = "not-an-installed-package"
version = "1"
dependencies = ["numpy"]

[tool.modelmake]

[tool.ruff]
line-length = 100
"""
RULES = "rules/matrix.py"


def nine(model):
    return sorted(f"{model}-{size}{mode}" for size in "sml" for mode in ("", "-half", "-int8"))


ALL = [name for model in "abc" for name in nine(model)]


@pytest.fixture(scope="module")
def matrix(tmp_path_factory, pool):
    """27 built targets, in a subfolder of a repository."""
    folder = tmp_path_factory.mktemp("matrix")
    project = Project(folder / "repository/workspace", folder / "store", pool)
    project.write("pyproject.toml", PYPROJECT)
    project.write("requirements.txt", "numpy==2\n")
    project.write("../depths.yaml", "{a: 1, b: 2, c: 3}\n")
    project.write("../.gitignore", "build/\n__pycache__/\n")
    project.write(RULES, MATRIX)
    project.write("rules/_sizes.py", 'SIZES = dict.fromkeys("abc", ["small", "medium", "large"])\n')
    for model in "abc":
        project.write(f"models/{model}.py", "def make(out, **given): (out / 'n').write_text('1')\n")
    project.write("models/shrink.py", "def shrink(out, net): (out / 'n').touch()\n")
    git(project, "init", "--initial-branch=main", "..")
    git(project, "add", "..")
    commit(project)
    git(project, "tag", "base")
    project.build()
    return project


@pytest.fixture
def work(matrix, monkeypatch):
    monkeypatch.setenv("MODELMAKE_CACHE_DIR", str(matrix.store))
    yield matrix
    git(matrix, "reset", "--hard", "base")
    git(matrix, "clean", "-fd", "..")


class Notices(Listener):
    def __init__(self):
        self.texts = []

    def notice(self, text):
        self.texts.append(text)


def reasons(project, *paths, since="HEAD", listener=None):
    workspace = Workspace(project.root)
    change = find_change(workspace, [project / path for path in paths], since)
    return dict(affected(workspace, None, change, listener or Listener()))


def prepend(project, name, text):
    project.write(name, text + (project / name).read_text())


def test_comments_moved_lines_tags_and_other_tools_settings_affect_nothing(work):
    for name in (RULES, "rules/_sizes.py", "models/a.py", "../depths.yaml", "requirements.txt"):
        prepend(work, name, "# A comment.\n\n")
    work.edit(RULES, "tags=[model]", 'tags=[model, "new"]')
    work.edit(RULES, "WIDTHS", "CHANNELS")
    work.edit("pyproject.toml", "100", "120")
    work.edit("pyproject.toml", 'version = "1"', 'version = "2"\ndescription = "Models"')
    work.edit("pyproject.toml", "[tool.modelmake]", '[tool.modelmake]\ncache_size = "1GB"')
    work.write("../pyproject.toml", "[tool.mypy]\nstrict = true")
    (work / RULES).rename(work / "rules/renamed.py")
    work.write("models/b.py", b"\xef\xbb\xbf" + (work / "models/b.py").read_bytes().replace(b"\n", b"\r\n"))
    assert work.compile("affected", "--since", "base").stdout == ""
    assert set(work.build().statuses.values()) == {"fresh"}


EDITS = {
    "a width": (RULES, '"b": 16', '"b": 24', nine("b")),
    "a model's file": ("models/c.py", "'1'", "'2'", nine("c")),
    "a config outside the workspace": ("../depths.yaml", "a: 1", "a: 5", nine("a")),
    "a helper": ("rules/_sizes.py", '"large"', '"long"', [name for name in ALL if name[2] == "l"]),
    "a timeout": (RULES, "timeout=60", "timeout=50", [name for name in ALL if len(name) > 3]),
    "a removed model": (RULES, ', "c": 32', "", []),
    "a rename": (RULES, '"int8"', '"q8"', [name.replace("int8", "q8") for name in ALL if "int8" in name]),
    "a dependency": ("pyproject.toml", '"numpy"', '"numpy<2"', ALL),
    "a setting": ("pyproject.toml", "[tool.ruff]", "ignore_packages = []\n[tool.ruff]", ALL),
    "an installer's table": ("pyproject.toml", "[tool.ruff]", "[tool.uv]", ALL),
    "a requirement": ("requirements.txt", "==2", "==1", ALL),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_affects_the_targets_that_it_can_alter(work, edit):
    name, old, new, expected = EDITS[edit]
    work.edit(name, old, new)
    assert sorted(reasons(work)) == sorted(expected)


def test_one_models_nine_targets_stay_affected_once_committed_and_built(work, tmp_path):
    work.edit(RULES, '"a": 8', '"a": 4')
    git(work, "commit", "--all", "--message", "Narrower")
    built = work.compile_json("--affected-since", "base")
    assert sorted(built.targets) == nine("a")
    # As in CI: a clone that has the merge base and nothing before it.
    subprocess.run(["git", "clone", "-q", "--depth=2", f"file://{work.root.parent}", tmp_path], check=True)
    found = json.loads(work.compile("affected", "--since=HEAD~", "--json", cwd=tmp_path / "workspace").stdout)
    assert sorted(found["targets"]) == nine("a")
    assert found["targets"]["a-s"] == {"reason": "its declaration changed (rules/matrix.py:13)"}
    assert work.compile("affected", "--since=base", "--tag=a", "--exclude=*-*-*").stdout == "a-s\na-m\na-l\n"


def test_a_named_path_may_have_changed_in_any_way(work):
    prepend(work, "models/a.py", "# A comment.\n")
    assert sorted(reasons(work, "models/a.py")) == nine("a")
    assert sorted(reasons(work, RULES)) == ALL


def test_a_shared_lock_file_above_the_workspace_counts(work):
    work.write("../uv.lock", "")
    assert sorted(reasons(work)) == ALL


@pytest.fixture
def small(project):
    project.write("steps.py", "def make(out, **given): (out / 'n').touch()")
    project.write(".gitignore", "ignored/\n__pycache__/\n")
    git(project, "init")
    return project


def two_targets(project, value, before=""):
    project.rules(
        f"{before}\ncustom('x', 'steps.py:make', params={{'v': {value}}})\ncustom('y', 'steps.py:make')"
    )


@pytest.mark.parametrize(
    ("before", "value", "expected", "notice"),
    [
        ("", "open('ignored/n').read() + open('n').read()", ["x"], None),
        ("from lib_on_path import VALUE", "VALUE", ["x"], None),
        ("import os; os.environ.setdefault('N', open('n').read())", "os.environ['N']", ["x"], None),
        ("", "open({root!r} + '/n').read()", ["x", "y"], "/n, whose earlier content"),
        ("import os", "os.popen('cat n').read()", ["x", "y"], "they start a program"),
        ("open('ignored/n', 'w').write(open('n').read())", "0", ["x", "y"], "they write n."),
        ("assert open('n').read() == 'new'", "0", ["x", "y"], "AssertionError"),
        ("import os; open('n').read() == 'new' or os._exit(3)", "0", ["x", "y"], "the status 3"),
    ],
)
def test_no_change_is_missed_however_the_rules_come_by_it(small, before, value, expected, notice):
    two_targets(small, value.format(root=str(small.root)), before)
    small.write("ignored/n", "new")
    for word in ("old", "new"):
        small.write("n", word)
        small.write("lib/lib_on_path.py", f"VALUE = '{word}'")
        if word == "old":
            commit(small)
    path = {"PYTHONPATH": search(small / "lib")}
    small.compile("build", **path)
    done = small.compile("affected", "--since", "HEAD", **path)
    assert done.stdout.split() == expected
    assert notice in done.stderr if notice else done.stderr == ""
    assert (small / "ignored/n").read_text() == "new"


def test_a_comment_in_a_config_or_a_limit_on_a_check(small):
    small.write("net.py", "")
    small.write("net.yaml", "width: 8\n")
    small.rules("""
        for name, atol in (("a", 0.1), ("b", 0.2)):
            export(name, model="net.py:Net", config="net.yaml", inputs={"x": "float32[1]"}, atol=atol)
    """)
    commit(small)
    small.write("net.yaml", "# A comment.\nwidth: 8\n")
    small.edit("rules/main.py", "0.2", "0.3")
    found = reasons(small)
    assert "is not recorded" in found["a"] and "its declaration changed" in found["b"]
    small.write("net.yaml", "width: 9\n")
    assert reasons(small)["a"] == "net.yaml changed"


def test_a_broken_rules_file_affects_its_own_project_and_stops_only_a_build(project):
    make_monorepo(project).build()
    git(project, "init")
    commit(project)
    project.edit("services/vision/rules/main.py", "custom(", "custom((")
    project.write("services/new/rules/main.py", "1 / 0")
    done = project.compile("affected", "--since", "HEAD")
    expected = ["all", "services/new/*", "services/vision/net"]
    assert sorted(done.stdout.split()) == expected
    assert done.stderr.count("SyntaxError") == 1 and "ZeroDivisionError" in done.stderr
    assert sorted(reasons(project, "README.md", since=None)) == expected
    assert "SyntaxError" in project.compile("build", "all", "--affected-since", "HEAD", status=2).stderr


def test_a_project_that_joins_the_workspace_is_new_and_a_missing_source_affects_its_user(project):
    make_monorepo(project).build()
    project.write("pyproject.toml", '[tool.modelmake]\nprojects = ["services/vision"]\n')
    git(project, "init")
    commit(project)
    project.edit("pyproject.toml", "vision", "*")
    assert reasons(project) == {"services/speech/net": "it is new (services/speech/rules/main.py:4)"}
    project.write("services/vision/rules/main.py", "")
    notices = Notices()
    assert sorted(reasons(project, listener=notices)) == ["all", "services/speech/net"]
    assert 'there is no target "services/vision/net"' in notices.texts[0]


def test_any_dataclass_in_a_target_counts_by_the_fields_that_it_compares(small):
    @dataclass(frozen=True)
    class Limit:
        at_most: int
        judge: object = field(compare=False)

    two_targets(small, "0")
    node, declarations = Workspace(small.root).node("x"), Declarations(small.root)
    limits = [Limit(at_most, object()) for at_most in (1, 1, 2)]
    first, same, other = (declarations.hash(replace(node, warnings=(limit,))) for limit in limits)
    assert first == same != other
