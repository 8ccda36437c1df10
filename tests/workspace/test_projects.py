"""A workspace of several projects: names, references between them, and what a request loads."""

import json

import pytest

import modelmake
from modelmake import UsageError
from modelmake.workspace.artifacts import find_artifact
from tests.workspace.members import make_monorepo, member

VISION, SPEECH = "services/vision", "services/speech"


@pytest.fixture
def mono(project):
    return make_monorepo(project)


def names(project, *patterns, cwd="."):
    return set(modelmake.build(patterns, project / cwd, dry_run=True).targets)


def test_each_project_has_its_own_modules_paths_and_names(mono):
    assert mono.build().targets[f"{VISION}/net"]["path"] == f"build/{VISION}/net"
    assert mono.path(f"{VISION}/net", "text").read_text() == "vision shared, vision code, vision data"
    assert mono.path(f"{SPEECH}/net", "text").read_text() == "speech shared, speech code, speech data"
    assert mono.path("all", "text").read_text() == "vision shared, vision code, vision data"
    assert mono.manifest(f"{VISION}/net")["target"] == f"{VISION}/net"
    mono.write(f"{SPEECH}/data.txt", "new")
    assert mono.build().ran("custom") == [f"{SPEECH}/net"]


def test_one_file_of_code_that_two_projects_share_runs_in_each(mono):
    code = mono.root.with_name("outside.py")
    code.write_text("def make(out): (out / 'text').write_text(open('data.txt').read())")
    for folder in (VISION, SPEECH):
        mono.write(f"{folder}/rules/more.py", f"from modelmake import *\ncustom('more', '{code}:make')")
    mono.build("*/more", jobs=1)
    assert mono.path(f"{SPEECH}/more", "text").read_text() == "speech data"
    assert mono.path(f"{VISION}/more", "text").read_text() == "vision data"


def test_a_plain_name_is_a_target_of_the_same_project(mono):
    mono.write(f"{SPEECH}/rules/more.py", "from modelmake import *\nconvert('old', 'net', opset=13)")
    assert names(mono, f"{SPEECH}/old") == {f"{SPEECH}/old", f"{SPEECH}/net"}


@pytest.mark.parametrize(
    ("cwd", "patterns", "expected"),
    [
        (".", [], ["all", f"{VISION}/net", f"{SPEECH}/net"]),
        (".", ["services/*"], [f"{VISION}/net", f"{SPEECH}/net"]),
        (".", ["*/speech/n?t"], [f"{SPEECH}/net"]),
        (".", ["services/[s]peech/net"], [f"{SPEECH}/net"]),
        ("services", [], [f"{VISION}/net", f"{SPEECH}/net"]),
        ("rules", [], ["all", f"{VISION}/net"]),
        (f"{SPEECH}/models", [], [f"{SPEECH}/net"]),
        (SPEECH, ["net"], [f"{SPEECH}/net"]),
        (SPEECH, ["*"], [f"{SPEECH}/net"]),
        (SPEECH, [f"{VISION}/net"], [f"{VISION}/net"]),
        (SPEECH, ["//all"], ["all", f"{VISION}/net"]),
    ],
)
def test_what_a_folder_and_patterns_select(mono, cwd, patterns, expected):
    assert names(mono, *patterns, cwd=cwd) == set(expected)


def test_a_broken_project_stops_only_the_requests_that_need_it(mono):
    mono.write(f"{SPEECH}/rules/main.py", "1 / 0")
    mono.write(
        f"{VISION}/rules/more.py", f"from modelmake import *\nconvert('old', '//{SPEECH}/net', opset=13)"
    )
    for pattern in ("all", "a*", f"{VISION}/n*"):
        assert f"{VISION}/net" in names(mono, pattern)
    for patterns in ([], [f"{VISION}/old"]):
        with pytest.raises(UsageError, match=f"{SPEECH}/rules/main.py:1"):
            names(mono, *patterns)


@pytest.mark.parametrize(
    ("pattern", "hint"),
    [
        (f"{VISION}/nett", f'Did you mean "{VISION}/net"'),
        ("services/visoin/net", f'Did you mean "{VISION}"'),
        (VISION, f"whose targets are '{VISION}/\\*'"),
        (f"./{VISION}/", f"whose targets are '{VISION}/\\*'"),
    ],
)
def test_an_unknown_name_gets_a_hint(mono, pattern, hint):
    with pytest.raises(UsageError, match=hint):
        names(mono, pattern)


def test_a_cycle_through_two_projects_is_refused(mono):
    for here, there in ((VISION, SPEECH), (SPEECH, VISION)):
        mono.write(f"{here}/rules/more.py", f"from modelmake import *\nconvert('x', '//{there}/x', opset=13)")
    with pytest.raises(UsageError, match=f"{VISION}/x → {SPEECH}/x → {VISION}/x"):
        names(mono, f"{VISION}/x")


def test_a_target_whose_folder_would_hold_a_project_is_refused(mono):
    mono.rules('custom("Services", "x.py:f")')
    with pytest.raises(UsageError, match=r"rules/main.py:2.*would hold the outputs of the project services/"):
        names(mono)


def test_projects_that_differ_only_in_case_are_refused(mono):
    if (mono / "services/Vision").exists():
        pytest.skip("this file system ignores case")
    member(mono, "services/Vision")
    with pytest.raises(UsageError, match="differ only in case"):
        names(mono, f"{VISION}/net")


@pytest.mark.parametrize(
    ("setting", "message"),
    [('["../x"]', "inside the workspace"), ('["srvices"]', "no folder srvices/rules"), ('"x"', "a list")],
)
def test_a_bad_setting_is_refused(mono, setting, message):
    mono.write("pyproject.toml", f"[tool.modelmake]\nprojects = {setting}")
    with pytest.raises(UsageError, match=message):
        names(mono)


def test_a_project_that_is_not_listed_does_not_build_the_others(mono):
    member(mono, "tools/new")
    with pytest.raises(UsageError, match='Add "tools/new" to projects'):
        names(mono, cwd="tools/new")


def test_a_target_can_become_a_project_and_back(project):
    project.write("pyproject.toml", '[tool.modelmake]\nprojects = ["**"]')
    project.write("x.py", "def make(out): (out / 'rules').mkdir(); (out / 'rules/x.py').write_text('1 / 0')")
    project.rules('custom("vision", "x.py:make")')
    project.build()
    first = project.output("vision")
    project.rules("")
    member(project, "vision")
    project.build()
    assert set(project.output("vision")) == {"net/text", "net/manifest.json"}
    (project / "vision/rules").rename(project / "vision/old")
    project.rules('custom("vision", "x.py:make")')
    project.build()
    assert project.output("vision") == first


def test_commands_in_a_member_touch_only_that_project(mono):
    mono.write("modelmake.lock", json.dumps({"format": 1, "pins": {"hf://other/project": "0" * 40}}))
    mono.build()
    here = mono / SPEECH
    assert find_artifact(f"{VISION}/net", here)[0] == mono / f"build/{VISION}/net"
    assert mono.compile("log", "net", cwd=here).stdout == "== custom ==\nmaking speech\n"
    mono.compile("update", cwd=here)
    assert "hf://other/project" in (mono / "modelmake.lock").read_text()
    assert mono.compile("clean", cwd=here).stdout == f"removed build/{SPEECH}/net\n"
    assert mono.compile("clean").stdout == f"removed build/all\nremoved build/{VISION}/net\n"
    assert [path.name for path in (mono / "build").iterdir()] == [".modelmake"]


def test_doit_builds_members_from_the_root_and_from_inside(mono):
    for folder in (".", SPEECH):
        mono.write(f"{folder}/dodo.py", "from modelmake.dodo import DOIT_CONFIG, task_targets")
    mono.write(
        f"{SPEECH}/rules/more.py",
        "from modelmake import *\n"
        f"custom('both', '../../steps/copying.py:copy', inputs={{'source': '//{VISION}/net'}})",
    )
    mono.compile("both", program="doit", cwd=mono / SPEECH)
    assert mono.path(f"{SPEECH}/both", "text").read_text().startswith("vision")
    assert not (mono / f"build/{VISION}").exists()
    mono.compile(f"{VISION}/net", program="doit")
    assert mono.build(f"{VISION}/net", f"{SPEECH}/both").statuses[f"{VISION}/net"] == "fresh"
