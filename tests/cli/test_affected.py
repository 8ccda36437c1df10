"""`compile affected` and `build --affected-since`: all that a change reaches, and once recorded, no more."""

import json
import os

import pytest

from modelmake import UsageError
from modelmake.core.graph.events import Listener
from modelmake.core.inputs.reads.environment import PinRead
from modelmake.workspace.affected import affected, find_change
from modelmake.workspace.workspace import Workspace
from tests.projects import Project
from tests.stages.plugins.plugin_folders import graph
from tests.workspace.members import commit, git, make_monorepo

VISION, SPEECH = ["all", "services/vision/net"], ["services/speech/net"]
READER = """
import os

def read(out, data):
    names = sorted(os.listdir("listed")) + [str(os.path.exists("maybe/flag")), open("linked/text").read()]
    (out / "text").write_text(" ".join(names))
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, pool):
    folder = tmp_path_factory.mktemp("affected")
    project = make_monorepo(Project(folder / "repository/workspace", folder / "store", pool))
    for name in (
        "README.md",
        "services/x/listed/a",
        "services/x/inputs/a",
        "services/x/d/a.csv",
        "real/text",
    ):
        project.write(name, name)
    (project / "services/x/linked").symlink_to("../../real")
    project.write("services/x/read.py", READER)
    project.write("services/x/names.txt", "reader")
    project.write(
        "services/x/rules/main.py",
        """
        from modelmake import custom
        custom(open("names.txt").read(), "read.py:read", inputs={"data": "inputs"}, depends=["**/*.csv"])
        """,
    )
    project.build()
    return project


@pytest.fixture
def clone(recorded, tmp_path, monkeypatch):
    """A fresh clone on the warm store, whose workspace is a subfolder of its repository."""
    monkeypatch.setenv("MODELMAKE_CACHE_DIR", str(recorded.store))
    clone = recorded.clone(share_store=True)
    clone.root = clone.root.rename(tmp_path / "workspace")
    git(clone, "init", "--initial-branch=main", "..")
    commit(clone)
    git(clone, "checkout", "-b", "work")
    return clone


def reached(project, *paths, since=None):
    workspace = Workspace(project.root)
    change = find_change(workspace, [project / path for path in paths], since)
    return sorted(node.name for node in affected(workspace, None, change, Listener()))


READS = ["services/x/reader"]
EVERY = sorted(VISION + SPEECH + READS)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("README.md", []),
        ("services/vision/README.md", []),
        ("services/vision/models/unused.py", []),
        ("services/vision/rules/notes.txt", []),
        ("services/x/d/a.txt", []),
        ("modelmake.lock", []),
        ("steps/copying.py", ["all"]),
        ("services/vision/models/layers.py", VISION),
        ("services/vision/data.txt", VISION),
        ("services/vision/models/../data.txt", VISION),
        ("services/vision", VISION),
        ("services/speech/rules/_shared.py", SPEECH),
        ("services/speech/rules/new.py", SPEECH),
        ("services/speech/models/__init__.py", SPEECH),
        ("services/speech/requirements.txt", SPEECH),
        ("services/x/names.txt", READS),
        ("services/x/listed/new", READS),
        ("services/x/listed/folder/new", READS),
        ("services/x/maybe/flag", READS),
        ("services/x/inputs/deep/new", READS),
        ("services/x/e/f/new.csv", READS),
        ("services/x/linked", READS),
        ("real/text", READS),
        ("pyproject.toml", EVERY),
        (".", EVERY),
    ],
)
def test_what_a_path_reaches(recorded, monkeypatch, path, expected):
    monkeypatch.setenv("MODELMAKE_CACHE_DIR", str(recorded.store))
    assert reached(recorded, path) == expected


def test_with_nothing_recorded_every_target_is_in_doubt(clone, tmp_path, monkeypatch):
    assert reached(clone, "README.md") == []
    monkeypatch.setenv("MODELMAKE_CACHE_DIR", str(tmp_path / "empty"))
    assert reached(clone, "README.md") == EVERY


def test_a_fresh_runner_learns_dependencies_from_the_remote_unless_it_is_offline(
    clone, tmp_path, monkeypatch
):
    monkeypatch.setenv("MODELMAKE_REMOTE", str(tmp_path / "remote"))
    (tmp_path / "remote").mkdir()
    clone.build()
    runner = clone.clone(share_store=False)
    monkeypatch.setenv("MODELMAKE_CACHE_DIR", str(runner.store))
    assert sorted(runner.compile("affected", "README.md", "--offline").stdout.split()) == EVERY
    assert reached(runner, "README.md") == []
    assert reached(runner, "services/vision/models/layers.py") == VISION


def test_a_dependency_that_no_build_has_seen_yet_is_not_missed(clone):
    clone.build()
    clone.write("services/speech/models/layers.py", "from models.new import WORDS")
    clone.write("services/speech/models/new.py", "WORDS = 'new'")
    assert reached(clone, "services/speech/models/new.py") == SPEECH


CHANGES = {
    "nothing": (lambda p: None, []),
    "an edit": (lambda p: p.write("services/speech/data.txt", "new"), SPEECH),
    "an edit in a listed folder": (lambda p: p.write("services/x/listed/a", "new"), []),
    "a new file": (lambda p: p.write("services/x/listed/é b", ""), READS),
    "a deletion": (lambda p: (p / "services/x/d/a.csv").unlink(), READS),
    "a rename": (lambda p: (p / "services/x/d/a.csv").rename(p / "a.csv"), READS),
}


@pytest.mark.parametrize("change", CHANGES)
def test_since_counts_work_whether_or_not_it_is_committed_or_built(clone, change):
    make, expected = CHANGES[change]
    clone.write("README.md", "new")
    make(clone)
    assert reached(clone, since="main") == expected
    clone.build()
    assert reached(clone, since="main") == expected
    commit(clone)
    assert reached(clone, since="main") == expected
    assert reached(clone, since="HEAD") == []


def test_since_leaves_out_what_the_other_branch_did_meanwhile(clone):
    git(clone, "checkout", "main")
    clone.write("services/speech/data.txt", "on main")
    commit(clone)
    git(clone, "checkout", "work")
    assert reached(clone, since="main") == []


def test_only_the_pins_that_moved_count(clone):
    clone.write("modelmake.lock", json.dumps({"format": 1, "pins": {"kept": "1", "moved": "1"}}))
    commit(clone)
    clone.edit("modelmake.lock", '"moved": "1"', '"moved": "2"')
    change = find_change(Workspace(clone.root), [], "HEAD")
    assert PinRead.of("kept").affected_by(change) == []
    assert PinRead.of("moved").affected_by(change) == ["the pin of moved"]


def test_a_revision_that_cannot_be_used_is_explained(clone):
    for revision in ("mian", "--output=x"):
        with pytest.raises(UsageError, match=f'git knows no revision "{revision}"'):
            reached(clone, since=revision)
    git(clone, "checkout", "--orphan", "apart")
    commit(clone)
    git(clone, "commit", "--amend", "--message", "Apart")
    with pytest.raises(UsageError, match="git fetch --unshallow"):
        reached(clone, since="main")


def test_the_commands(clone):
    assert clone.compile_json("--affected-since", "main").targets == {}
    assert clone.compile("affected", "data.txt", cwd=clone / "services/vision").stdout.split() == VISION
    clone.write("services/vision/data.txt", "newer")
    assert json.loads(clone.compile("affected", "--since", "main", "--json").stdout)["targets"] == {
        "all": {"reason": "it is made from services/vision/net"},
        "services/vision/net": {"reason": "services/vision/data.txt changed"},
    }
    assert clone.compile_json("--affected-since", "main").ran("custom") == VISION
    assert os.listdir(clone / "build/services") == ["vision"]


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("import glob; glob.glob('build/in/*.txt')", "build/in/late.txt"),
        ("import os; os.path.exists('build/flag')", "build/flag"),
        ("import site; site.addsitedir('lists')", "lists/x.pth"),
    ],
)
def test_what_a_rules_file_reads_in_the_build_folder_or_through_a_library_counts(project, line, path):
    project.write("lists/x.pth", "")
    project.write("build/in/early.txt", "")
    project.write("steps.py", "def make(out): (out / 'f').touch()")
    project.rules(f"{line}\ncustom('made', 'steps.py:make')")
    project.build()
    assert (reached(project, path), reached(project, "notes.txt")) == (["made"], [])


def test_a_file_that_a_rules_file_finds_with_a_glob_counts(project):
    project.write("x.py", "def make(out, found): (out / 'f').touch()")
    project.write("zoo/a/notes.txt", "")
    project.rules("""
        import glob, os
        found = [glob.glob("zoo/*/model.yaml"), os.access("flag", os.R_OK)]
        custom("index", "x.py:make", params={"found": found})
    """)
    project.build()
    assert reached(project, "zoo/a/model.yaml") == reached(project, "flag") == ["index"]
    assert reached(project, "README.md") == []


def test_a_check_that_was_never_made_is_in_doubt_only_if_it_would_run_unseen_code(project):
    project.write("model.onnx", graph("y = Sin(x)").SerializeToString())
    project.write("feed.py", "from sizes import samples")
    project.rules("""
        onnx_file("plain", "model.onnx")
        onnx_file("fed", "model.onnx", samples="feed.py:samples")
    """)
    project.build(verify="off")
    assert reached(project, "sizes.py") == ["fed"]
