"""A warning is part of a result: it is there on every cache hit, on any machine, and shown once a build."""

import json
import shutil
import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import pytest

import modelmake
from modelmake.core.base.hashing import encode, hash_json
from modelmake.core.remote.record_format import encode_document
from modelmake.core.store.records import LONGEST_WARNING, MOST_WARNINGS
from tests.core import warned
from tests.core.warned import SHOWN, WARNINGS


@pytest.fixture
def project(project):
    return warned.declare(project)


@pytest.fixture
def remote(project, tmp_path, monkeypatch):
    monkeypatch.setenv("MODELMAKE_REMOTE", str(tmp_path / "remote"))
    return tmp_path / "remote"


def documents(folder):
    paths = [path for path in folder.glob("*/records/**/*") if path.is_file()]
    assert paths
    return {path: json.loads(path.read_bytes()) for path in paths}


def rewrite_remote(remote, change):
    for path, document in documents(remote).items():
        change(document["body"])
        path.unlink()
        path.write_bytes(encode_document("records", path.name, document["body"], ""))


def in_index(project, statement):
    with closing(sqlite3.connect(project / "build/.modelmake/index-1.sqlite")) as index, index:
        assert index.execute(statement).rowcount


def test_every_kind_of_hit_has_the_warnings_and_the_same_manifest(project, remote):
    def hit(checkout, status):
        report = checkout.build()
        assert (set(report.statuses.values()), report.warnings) == ({status}, WARNINGS)
        assert {name: checkout.output(name) for name in WARNINGS} == outputs

    assert project.build().warnings == WARNINGS
    assert {name: project.manifest(name)["warnings"] for name in WARNINGS} == WARNINGS
    outputs = {name: project.output(name) for name in WARNINGS}
    hit(project, "fresh")
    hit(project.clone(share_store=True), "restored")
    hit(project.clone(share_store=False), "restored")
    # With no no-op entry, store or remote, only the last results are left.
    in_index(project, "delete from noop")
    for folder in (project.store, remote):
        shutil.rmtree(folder)
    hit(project, "fresh")
    assert project.build(dry_run=True).warnings == WARNINGS
    assert modelmake.build("left", project.root).targets["left"].warnings == ("base: too salty",)


def test_a_warning_is_shown_once_a_build_and_a_notice_only_when_it_runs(project):
    assert project.compile("build", "left").stderr == f"warning: base: heating the pan\n{SHOWN}"
    for arguments in (["left"], ["left"], [], ["--json"]):
        assert project.compile("build", *arguments).stderr == SHOWN
    assert project.compile("build", "plain").stderr == ""
    assert "warnings  base: too salty" in project.compile("show", "left").stdout


@pytest.mark.slow
def test_doit_shows_them_too(project):
    project.build()
    for arguments in (["left"], []):
        assert project.compile(*arguments, program="doit").stderr == SHOWN
    assert project.compile("list", program="doit").stderr == ""


def test_a_warning_goes_when_its_cause_does_though_the_output_is_the_same(project):
    project.build()
    project.edit("rules/main.py", '["too salty"]', "[]")
    report = project.build()
    assert report.ran() == ["base:custom"] and not any(report.warnings.values())
    assert project.output("left") == project.clean_build().output("left")


def test_a_step_that_fails_keeps_its_warnings(project):
    project.edit("rules/main.py", '"notice"', '"fail"')
    assert project.compile("build", "left", status=1).stderr.startswith(f"{SHOWN}error: ")


def test_no_path_of_this_machine_is_stored(project, tmp_path):
    (outside := tmp_path / "outside.txt").touch()
    project.rules(f"""
        custom("t", "steps.py:step", inputs={{"a": "dodo.py", "b": "{outside}"}},
               params={{"warn": ["{{a}}, {{b}} and {{out}}/x upset /head/Conv"]}})
    """)
    assert project.build().warnings == {"t": ["dodo.py, .../outside.txt and .../x upset /head/Conv"]}


def test_a_flood_of_warnings_is_cut_and_still_shared(project, remote):
    project.rules('custom("t", "steps.py:step", params={"warn": ["x" * 9000, *map(str, range(500))]})')
    texts = project.build().warnings["t"]
    assert (len(texts), len(texts[0]), texts[-1]) == (MOST_WARNINGS, LONGEST_WARNING, "and 402 more warnings")
    report = project.clone(share_store=False).build()
    assert (report.ran(), report.warnings["t"]) == ([], texts)


@pytest.mark.parametrize(
    "value", ["text", None, [1], [["a"]], {"a": "b"}, ["x" * 5000], [*map(str, range(101))]]
)
def test_a_remote_entry_with_malformed_warnings_is_a_miss(project, remote, value):
    project.build("base")
    rewrite_remote(remote, lambda body: body.update(warnings=value))
    report = project.clone(share_store=False).build("base")
    assert (report.ran(), report.warnings) == (["base:custom"], {"base": ["too salty"]})


def test_a_warning_from_the_remote_stays_text_everywhere(project, remote):
    project.build("base")
    rewrite_remote(remote, lambda body: body.update(warnings=["\x1b[2J<b>\n# [a](b)"]))
    clone = project.clone(share_store=False)
    done = clone.compile("build", "left", "--junit", "j.xml", GITHUB_STEP_SUMMARY="summary.md")
    assert done.stderr == "warning: base: \\x1b[2J<b>\n  # [a](b)\n"
    assert "\x1b" not in clone.compile("left", program="doit").stderr + clone.compile("show", "left").stdout
    cases = ElementTree.parse(clone / "j.xml").iter("testcase")
    assert [case.findtext("system-err").splitlines()[0] for case in cases] == [
        "warning: \\x1b[2J<b>",
        "warning: base: \\x1b[2J<b>",
    ]
    summary = (clone / "summary.md").read_text()
    assert "; 1 warning)" in summary and "\n- warning: base: \\\\x1b\\[2J&lt;b&gt; # \\[a\\](b)\n" in summary


def test_what_was_stored_without_warnings_still_loads(project, remote):
    project.build("plain")
    rewrite_remote(remote, lambda body: body.pop("warnings"))
    assert project.clone(share_store=False).build("plain").statuses == {"plain": "restored"}

    shutil.rmtree(remote)
    for path, document in documents(project.store).items():
        del document["body"]["warnings"]
        path.unlink()
        path.write_bytes(encode(document | {"check": hash_json([path.name, document["body"]])}))
    assert project.clone(share_store=True).build("plain").statuses == {"plain": "restored"}

    for folder in (project.store, remote):
        shutil.rmtree(folder)
    for table in ("actions", "noop"):
        shorter = "cast(json_remove(cast(document as text), '$[#-1]') as blob)"
        in_index(project, f"update {table} set document = {shorter}")
    assert project.build("plain").statuses == {"plain": "fresh"}
    in_index(project, "delete from noop")
    assert project.build("plain").statuses == {"plain": "fresh"}
