"""`tags=`, `--tag` and `--exclude`, and the outputs of targets that are gone."""

import json
import shutil

import pytest

import modelmake
from modelmake import UsageError
from modelmake.workspace.selection import Selection
from modelmake.workspace.workspace import Workspace
from tests.cli.commands import every_command
from tests.workspace.members import make_monorepo

RULES = """
    base = custom("base", "steps.py:make")
    custom("phone", "steps.py:make", inputs={"base": base}, tags=["mobile", "release"])
    custom("phone-int8", "steps.py:make", tags="mobile")
    custom("server", "steps.py:make", tags={"release"})
"""
VISION, SPEECH = "services/vision/net", "services/speech/net"


@pytest.fixture
def project(project):
    make_monorepo(project).rules(RULES)
    project.write("steps.py", "def make(out, **given): (out / 'n').write_text('1')")
    project.edit("services/vision/rules/main.py", "params=", 'tags=["release"], params=')
    return project


def selected(project, *patterns, tags=(), excluded=(), start="."):
    selection = Selection(patterns, tags, excluded)
    return [node.name for node in Workspace(project / start).targets.select(selection)]


def test_tags_and_exclusions_narrow_what_the_names_select(project):
    assert selected(project, tags=["release"]) == ["phone", "server", VISION]
    assert selected(project, "p*", "server", tags=["mobile", "release"]) == ["phone", "phone-int8", "server"]
    assert selected(project, tags=["mobile"], excluded=["*-int8"]) == ["phone"]
    assert selected(project, excluded=["phone*", "*/net", "matches-nothing"]) == ["base", "server"]
    assert selected(project, "base", excluded=["base"]) == []
    assert selected(project, tags=["release", "mobile"], start="services/vision") == [VISION]
    assert selected(project, "//services/*", excluded=["net"], start="services/vision") == [SPEECH]


def test_an_excluded_project_is_not_loaded(project):
    project.write("services/speech/rules/main.py", "1 / 0")
    assert selected(project, "services/*", excluded=["services/speech/*"]) == [VISION]
    assert selected(project, excluded=["services/*", "p*"]) == ["base", "server"]


def test_a_tag_that_selects_nothing_is_an_error(project):
    with pytest.raises(UsageError, match=r'no target has the tag "moblie"\. Did you mean "mobile"'):
        selected(project, tags=["release", "moblie"])
    with pytest.raises(UsageError, match='no target among those named has the tag "mobile"'):
        selected(project, "server", tags=["mobile"])
    project.rules('custom("a", "steps.py:make", tags=["x", 1])')
    with pytest.raises(UsageError, match=r"rules/main.py:2.*tags must be a list of names.*it has 1"):
        selected(project)


def test_every_command_that_takes_targets_takes_them():
    for name, command in every_command():
        parameters = {parameter.name for parameter in command.params}
        assert "targets" not in parameters or {"tags", "excluded"} <= parameters, name


def test_the_commands(project):
    chosen = ("--tag", "mobile", "--exclude", "*-int8", "--exclude", "base")
    assert project.compile_json(*chosen).statuses == {"base": "built", "phone": "built"}
    assert not (project / "build/base").exists()
    listed = project.compile("list", *chosen).stdout
    assert listed == "phone  custom  rules/main.py:3  up to date  mobile, release\n"
    assert project.compile("graph", *chosen).stdout == "base (custom)\nphone (custom) <- base\n"
    assert list(json.loads(project.compile("explain", "--json", *chosen).stdout)["targets"]) == [
        "base",
        "phone",
    ]
    project.compile("report", *chosen)
    assert "phone-int8" not in (project / "build/report.html").read_text()
    manifest = project.manifest("phone")
    project.edit("rules/main.py", '"mobile", "release"', '"mobile"')
    result = modelmake.build(workspace=project.root, tags="mobile", exclude=["*-int8"])
    assert {target.status for target in result.targets.values()} == {"fresh"}
    assert project.manifest("phone") == manifest
    assert project.compile("clean", "--exclude", "ph*").stdout == ""
    assert project.compile("clean", *chosen).stdout == "removed build/phone\n"


def test_a_narrowed_update_keeps_the_other_pins(project):
    project.write("modelmake.lock", json.dumps({"format": 1, "pins": {"https://example.com/a": "1"}}))
    project.compile("update", "--exclude", "server")
    assert "example.com" in (project / "modelmake.lock").read_text()


def test_a_build_mentions_outputs_whose_target_is_gone_and_clean_takes_their_names(project):
    project.build()
    project.rules('custom("base", "steps.py:make")')
    shutil.rmtree(project / "services/speech")
    assert project.compile("build").stderr == (
        f"note: no target makes build/phone, build/phone-int8, build/server, build/{SPEECH} any more.\n"
        f"  `compile clean phone phone-int8 server {SPEECH}` removes them.\n"
    )
    # The root's rules do not run for this build, so it cannot tell which of the root's outputs have a target.
    assert (
        f"`compile clean //{SPEECH}` removes it"
        in project.compile("build", cwd=project / "services/vision").stderr
    )
    assert 'Did you mean "server"' in project.compile("clean", "srever", status=2).stderr
    assert (
        project.compile("clean", "server", SPEECH).stdout == f"removed build/server\nremoved build/{SPEECH}\n"
    )
    assert project.compile("clean", "*-int8", "--dry-run").stdout == "would remove build/phone-int8\n"
    assert project.compile("clean", "--orphans").stdout == "removed build/phone\nremoved build/phone-int8\n"
    assert project.compile("build").stderr == ""


def test_a_folder_that_modelmake_did_not_write_is_neither_mentioned_nor_removed(project):
    project.build("server", "phone-int8")
    project.rules('custom("base", "steps.py:make")')
    shutil.copytree(project / "build/server", project / "build/backup")
    shutil.rmtree(project / "build/server")
    project.write("build/server/n", "the user's own, under the names that the target had")
    project.write("build/cmake/deep/manifest.json", "{}")
    (project / "build/phone-int8").rename(project / "kept")
    (project / "build/phone-int8").symlink_to("../kept")
    files = sorted(project.root.rglob("n"))
    assert project.compile("build", "base").stderr == ""
    for name in ("backup", "cmake", "../kept"):
        project.compile("clean", name, status=2)
    assert project.compile("clean", "*").stdout == "removed build/base\n"
    assert project.compile("clean").stdout == ""
    assert sorted(project.root.rglob("n")) == files
