"""A no-op skips a target on its entry, and no change gets past one."""

import os
import shutil

import onnx
import pytest

from modelmake.core.settings.options import BuildOptions
from modelmake.workspace.workspace import Workspace
from tests.stages.onnx.small_models import dense

ALL = {"first", "second", "apart"}


@pytest.fixture
def built(project):
    project.write("data/a.txt", "a")
    project.write("extra.txt", "x")
    project.write(
        "steps.py",
        """
        import os

        def first(out, data, word):
            (out / "deep/er").mkdir(parents=True)
            texts = [file.read_text() for file in sorted(data.iterdir())]
            (out / "deep/er/text").write_text("".join([*texts, word, os.environ.get("SUFFIX", "")]))

        def second(out, text):
            (out / "text").write_text(text.read_text() + open("extra.txt").read())
        """,
    )
    project.write("apart.py", "import os\ndef make(out): (out / 'text').write_bytes(os.urandom(8))")
    project.rules("""
        first = custom("first", "steps.py:first", inputs={"data": "data"}, params={"word": "w"})
        custom("second", "steps.py:second", inputs={"text": first.file("deep/er/text")})
        custom("apart", "apart.py:make")
    """)
    project.build()
    return project


def skipped(project, *targets):
    workspace = Workspace(project.root)
    with workspace.build(workspace.targets.select(targets), BuildOptions(dry_run=True)) as build:
        build.skip_fresh()
        return {node.name for node in build.targets if node not in build.pending}


@pytest.mark.parametrize("targets", [[], ["second"]])
def test_an_entry_gives_the_result_that_the_usual_way_gives(built, targets):
    assert skipped(built, *targets) >= {"first", "second"}
    shortcut = built.build(*targets).document
    built.write("data/a.txt", "b")
    built.build(*targets, dry_run=True)
    built.write("data/a.txt", "a")
    for name in ALL:
        os.utime(built / "build" / name)
    assert "second" not in skipped(built, *targets)
    assert built.build(*targets).document == shortcut
    assert skipped(built, *targets) >= {"first", "second"}


def rewrite_in_place(path):
    before = path.stat()
    path.write_bytes(b"?" * before.st_size)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def link_elsewhere(folder):
    folder.symlink_to(folder.rename(folder.with_name("moved")))


CHANGES = {
    "an input, with its size and time kept": lambda p, _: rewrite_in_place(p / "data/a.txt"),
    "a new file in an input folder": lambda p, _: p.write("data/b.txt", "b"),
    "a file that the code reads": lambda p, _: p.write("extra.txt", "y"),
    "a variable": lambda _, patch: patch.setenv("SUFFIX", "s"),
    "the code": lambda p, _: p.edit("steps.py", "*texts, word", "word, *texts"),
    "a parameter": lambda p, _: p.edit("rules/main.py", '"w"', '"v"'),
    "an output, with its size and time kept": lambda p, _: rewrite_in_place(p.path("first", "deep/er/text")),
    "a new file deep in an output": lambda p, _: p.write("build/first/deep/er/stray", ""),
    "a manifest": lambda p, _: p.path("second", "manifest.json").unlink(),
    "a deleted output": lambda p, _: shutil.rmtree(p / "build/second"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_gets_the_outputs_of_a_clean_build_and_leaves_the_rest_skipped(built, change, monkeypatch):
    CHANGES[change](built, monkeypatch)
    assert skipped(built) == {"apart"}
    built.build()
    clean = built.clean_build("first", "second")
    assert all(built.output(name) == clean.output(name) for name in ("first", "second"))
    assert skipped(built) == ALL


def test_a_link_in_place_of_an_output_is_not_taken_for_it(built):
    link_elsewhere(built / "build/second")
    assert "in the way" in built.failure()


def test_a_source_that_was_rebuilt_alone_does_not_leave_its_users_fresh(built):
    built.write("data/a.txt", "b")
    built.build("first")
    assert built.build().statuses == {"first": "fresh", "second": "built", "apart": "fresh"}


def test_a_forced_run_that_gave_other_bytes_reaches_its_users(built):
    built.write(
        "rules/more.py",
        "from modelmake import *\ncommand('copy', ['cp', '{s}/text', '{out}'], inputs={'s': '//apart'})",
    )
    built.build()
    built.build("apart", force=True)
    built.build()
    assert built.path("copy", "text").read_bytes() == built.path("apart", "text").read_bytes()


def test_a_target_that_was_only_needed_is_written_when_it_is_asked_for(built):
    shutil.rmtree(built / "build")
    built.build("second")
    assert skipped(built, "second") == {"first", "second"}
    assert built.build("first").statuses == {"first": "restored"}


def test_a_model_is_skipped_only_after_its_full_check(project):
    onnx.save(dense(1), project / "net.onnx")
    project.rules("""
        prefix("renamed", onnx_file("net", "net.onnx"), "a-")
        onnx_file("unchecked", "net.onnx", verify=False)
    """)
    project.build(verify="quick")
    assert skipped(project) == {"unchecked"}
    full = project.build()
    assert full.ran("verify") == ["net", "renamed"]
    assert skipped(project) == {"net", "renamed", "unchecked"}
    for name, target in project.build(verify="quick").targets.items():
        assert all(target[field] == full.targets[name][field] for field in ("path", "size", "verification"))
    assert "--require-verified" in project.failure("unchecked", require_verified=True)
