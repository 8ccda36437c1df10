"""What a target's folder holds besides its files' bytes, and folders that cannot be renamed."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from modelmake.core.build import atomic_swap

STEPS = """
    import os

    def make(out, text):
        (out / "assets/none").mkdir(parents=True)
        (out / "text").write_text(text.read_text())
        (out / "run.sh").write_text("#!/bin/sh")
        os.chmod(out / "run.sh", 0o755)
"""


@pytest.fixture
def project(project):
    project.write("steps.py", STEPS)
    project.write("in.txt", "old")
    project.rules('custom("a", "steps.py:make", inputs={"text": "in.txt"})')
    return project


def modes(folder):
    return {str(path.relative_to(folder)): path.stat().st_mode for path in folder.rglob("*")}


def test_empty_folders_and_executable_bits_reach_consumers_and_other_machines(project, tmp_path, monkeypatch):
    monkeypatch.setenv("MODELMAKE_REMOTE", str(tmp_path / "remote"))
    project.rules("""
        a = custom("a", "steps.py:make", inputs={"text": "in.txt"})
        command("whole", ["cp", "-R", "{a}/.", "{out}"], inputs={"a": a})
        command("part", ["cp", "-R", "{assets}", "{out}"], inputs={"assets": a.file("assets")})
    """)
    project.build()
    made = modes(project / "build/a")
    assert made["run.sh"] & 0o100 and not made["text"] & 0o100 and "assets/none" in made
    assert modes(project / "build/whole") == made and project.path("part", "assets/none").is_dir()
    assert list(project.manifest("a")["files"]) == ["run.sh", "text"]
    other = project.clone(share_store=False)
    assert other.build().ran() == [] and modes(other / "build/a") == made

    project.edit("steps.py", "assets/none", "assets/other")
    assert project.build().ran("command") == ["part", "whole"]


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "run.sh").chmod(0o644),
        lambda folder: (folder / "text").chmod(0o755),
        lambda folder: (folder / "assets/none").rmdir(),
        lambda folder: (folder / "stray").mkdir(),
    ],
    ids=["bit lost", "bit gained", "folder lost", "folder gained"],
)
def test_a_changed_bit_or_folder_is_restored(project, damage):
    project.build()
    good = modes(project / "build/a")
    assert project.build().statuses == {"a": "fresh"}
    damage(project / "build/a")
    assert project.build().statuses == {"a": "restored"}
    assert modes(project / "build/a") == good


def refuse_renames(monkeypatch, is_refused):
    """Answer with EXDEV where `is_refused(source, destination)`. Mounting an overlay takes privileges."""
    rename = os.rename

    def refusing(source, destination):
        if is_refused(Path(source), Path(destination)):
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        rename(source, destination)

    monkeypatch.setattr(os, "rename", refusing)
    monkeypatch.setattr(atomic_swap, "exchange", lambda *_: False)


def test_a_folder_of_a_lower_layer_is_replaced_and_removed(project, monkeypatch):
    project.build()
    refuse_renames(monkeypatch, lambda source, _: source == project / "build/a")
    project.write("in.txt", "new")
    project.build()
    assert project.output("a") == project.clean_build().output("a")
    assert list((project / "build/.modelmake/replaced").iterdir()) == []
    atomic_swap.discard(project / "build/a", project / "unused")
    assert not (project / "build/a").exists()


def test_a_lower_folder_that_cannot_be_removed_fails_only_its_own_target(project, monkeypatch):
    project.rules('for name in "ab": custom(name, "steps.py:make", inputs={"text": "in.txt"})')
    project.build()
    refuse_renames(monkeypatch, lambda source, _: source.parent == project / "build")
    rmdir = os.rmdir

    def refusing(path, **keywords):
        if Path(path) == project / "build/a":
            raise OSError(errno.EACCES, os.strerror(errno.EACCES), str(path))
        rmdir(path, **keywords)

    monkeypatch.setattr(os, "rmdir", refusing)
    project.write("in.txt", "new")
    assert os.strerror(errno.EACCES) in project.failure("a")
    project.build("b")
    assert project.path("b", "text").read_text() == "new"


def test_a_folder_on_another_disk_is_not_lost(project, monkeypatch):
    project.build()
    good = project.output("a")
    refuse_renames(monkeypatch, lambda *paths: project / "build/a" in paths)
    project.write("in.txt", "new")
    assert os.strerror(errno.EXDEV) in project.failure()
    assert project.output("a") == good


def test_a_crash_while_a_lower_folder_is_removed_is_repaired(project):
    project.build()
    good = project.output("a")
    shutil.copytree(project / "build/a", project / "build/.modelmake/replaced/+a")
    project.path("a", "text").unlink()
    project.edit("steps.py", "text.read_text()", "1 / 0")
    project.failure()
    assert project.output("a") == good
