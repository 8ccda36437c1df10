"""What CI needs of `compile build`, and the recipes in the docs."""

import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
import yaml

import modelmake
from tests.projects import PROGRAMS, REPOSITORY
from tests.stages.download.server import serving
from tests.workspace.members import commit, git, make_monorepo

GITHUB, GITLAB = re.findall(r"```yaml\n(.*?)```", (REPOSITORY / "docs/ci.md").read_text(), re.DOTALL)


def cases(path):
    """The tag inside each test case."""
    return {case.get("name"): case[0].tag for case in ElementTree.parse(path).iter("testcase")}


def test_a_failed_build_is_reported_to_ci(project):
    project.write(
        "x.py",
        r"""
        def good(out, **_): (out / "f").write_text("abc")
        def bad(out): raise ValueError("<a> & \x1b[0m \uffff ```")
        """,
    )
    project.write("a|b_c.txt", "old")
    project.rules("""
        custom("good", "x.py:good", inputs={"text": "a|b_c.txt"})
        custom("after", "x.py:good", inputs={"source": custom("bad", "x.py:bad")})
    """)
    project.build("good")
    project.write("a|b_c.txt", "new")
    summary = project.write("summary.md", "an earlier line\n")
    project.compile("build", "-k", "--junit", "out/j.xml", status=1, GITHUB_STEP_SUMMARY=str(summary))

    assert cases(project / "out/j.xml") == {"good": "system-out", "bad": "failure", "after": "skipped"}
    suite = ElementTree.parse(project / "out/j.xml").find("testsuite")
    assert [suite.get(count) for count in ("tests", "failures", "skipped", "errors")] == ["3", "1", "1", "0"]
    assert "ValueError: <a> & " in suite.findtext("testcase/failure")
    text = summary.read_text()
    assert text.startswith("an earlier line\n\n### modelmake: failed (1 failed, 1 skipped, 1 built)\n")
    assert r"| `good` | built | a\|b\_c.txt changed |" in text
    assert '\n````\ncustom "bad" (rules/main.py:3): ValueError' in text


def test_a_bad_rules_file_is_reported_to_ci(project):
    project.rules("1 / 0")
    project.compile("build", "--junit", "j.xml", status=2, GITHUB_STEP_SUMMARY="summary.md")
    assert cases(project / "j.xml") == {"(the build)": "error"}
    assert "ZeroDivisionError" in (project / "summary.md").read_text()


def test_a_summary_that_cannot_be_written_fails_nothing(project):
    done = project.compile("build", GITHUB_STEP_SUMMARY="missing/summary.md")
    assert "warning: cannot write to GITHUB_STEP_SUMMARY" in done.stderr


@pytest.fixture
def server(project):
    with serving() as server:
        server.files["/data.txt"] = b"data"
        project.write("x.py", "def copy(out, data): (out / 'f').write_text(data.read_text())")
        project.rules(f'custom("web", "x.py:copy", inputs={{"data": "{server.url}/data.txt"}})')
        yield server


def test_locked_and_offline_refuse_a_new_download_and_take_a_cached_one(project, server):
    assert "modelmake.lock has no pin" in project.compile("build", "--locked", status=2).stderr
    assert "but --offline was given" in project.compile("build", "--offline", status=1).stderr
    assert (server.requests, (project / "modelmake.lock").exists()) == ([], False)
    project.build()
    clone = project.clone(share_store=True)
    result = modelmake.build(workspace=clone.root, locked=True, offline=True)
    assert (result.targets["web"].status, len(server.requests)) == ("restored", 1)
    (project / "modelmake.lock").unlink()
    with pytest.raises(modelmake.UsageError, match="has no pin"):
        modelmake.build(workspace=project.root, locked=True)


def test_the_password_of_a_download_is_in_no_key_and_no_report(project, server):
    project.edit("rules/main.py", "http://", "http://ci:first-secret@")
    project.build()
    project.edit("rules/main.py", "first-secret", "second-secret")
    assert project.build().ran() == []
    project.edit("rules/main.py", "data.txt", "more.txt")
    server.files["/more.txt"] = b"more"
    assert "secret" not in str(project.build().document)
    assert not [p for p in (project / "build").rglob("*") if p.is_file() and b"-secret" in p.read_bytes()]


def test_offline_keeps_away_from_the_hub(project, server):
    server.commit("owner/name", {"data.txt": b"data"})
    project.rules('custom("hub", "x.py:copy", inputs={"data": "hf://owner/name/data.txt"})')
    done = project.compile(
        "build", "--offline", status=1, HF_ENDPOINT=server.url, HF_HOME=str(project / "hf")
    )
    assert "hf://owner/name must be downloaded, but --offline was given" in done.stderr
    assert server.requests == []


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed; .ci/run installs it")
def test_the_github_recipe_passes_actionlint():
    done = subprocess.run(["actionlint", "-"], input=GITHUB, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_the_github_recipe_keeps_the_write_token_in_an_environment_for_pushes():
    workflow = yaml.safe_load(GITHUB)
    assert workflow[True]["push"] == {"branches": ["main"]}  # YAML reads "on" as a boolean.
    assert "github.event_name == 'push' && 'model-cache'" in workflow["jobs"]["build"]["environment"]


def test_the_commands_of_the_recipes_work(project):
    steps = yaml.safe_load(GITHUB)["jobs"]["build"]["steps"]
    jobs = yaml.safe_load(GITLAB)
    on_github = [step["run"] for step in steps if step.get("run", "").startswith("compile")]
    on_gitlab = [*jobs["affected"]["script"], *jobs["everything"]["script"]]
    make_monorepo(project)
    git(project, "init")
    commit(project)
    git(project, "update-ref", "refs/remotes/origin/main", "HEAD")
    project.build()
    project.write("services/speech/data.txt", "new")
    commit(project)
    environment = project.environment(GITHUB_BASE_REF="main", CI_MERGE_REQUEST_DIFF_BASE_SHA="HEAD~")
    for command, count in zip([*on_github, *on_gitlab], [1, 3, 1, 3], strict=True):
        subprocess.run(f"{PROGRAMS}/{command}", shell=True, check=True, cwd=project.root, env=environment)
        assert len(cases(project / "junit.xml")) == count
