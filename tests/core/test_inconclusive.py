"""A check that could not tell right from wrong: its model is published, but does not count as verified."""

from xml.etree import ElementTree

import pytest

from tests.cli.terminals import on_terminal, plain
from tests.projects import search

REASON = 'output "boxes" was empty in every case'

# A rule of its own, so that the engine is tested apart from any one way to be inconclusive.
RULES = """
    from modelmake.core.graph.action import Action, StageArgs
    from modelmake.rules.base.rule import Artifact, Rule, RuleOptions

    def model(name):
        rule = Rule(model, name, {}, RuleOptions)

        def action(kind, **args):
            rule.actions.append(Action(kind, f"own_stages:{kind}", StageArgs(**args), name, kind))
            return rule.actions[-1]

        def plan():
            files = action("make")["files"]
            checks = {level: action(level, model=files)["report"] for level in ("full", "quick")}
            return Artifact(files, checks, is_model=True)

        return rule.declare(plan)

    model("net")
"""
STAGES = f"""
    from modelmake.core.store.bundle import Bundle

    def make(job, args):
        return {{"files": Bundle({{"model.bin": job.store.put(b"a model")}})}}

    def quick(job, args):
        job.warn("it is slow to load")
        return {{"report": Bundle(data={{"level": "quick", "status": "passed", "summary": "runs"}})}}

    def full(job, args):
        job.warn({REASON!r})
        report = {{"level": "full", "status": "inconclusive", "reason": {REASON!r}}}
        return {{"report": Bundle(data=report | {{"summary": "empty output"}})}}
"""


@pytest.fixture
def project(project, monkeypatch):
    project.rules(RULES)
    monkeypatch.setenv(
        "PYTHONPATH", search(project.write("../stages/own_stages.py", STAGES).parent.resolve())
    )
    return project


def test_it_is_published_and_refused_by_require_verified_also_on_a_hit(project):
    refusal = f'its verification is "inconclusive": {REASON}.'
    assert refusal in project.compile("build", "--require-verified", status=1).stderr
    assert not project.path("net", "model.bin").exists()
    done = project.compile("build")
    assert "7 B; inconclusive: empty output)" in done.stdout and done.stderr == f"warning: net: {REASON}\n"
    assert project.compile_json().statuses == {"net": "fresh"}
    for checkout in (project, project.clone(share_store=True)):
        assert refusal in checkout.compile("build", "--require-verified", status=1).stderr


def test_a_manifest_has_the_warnings_of_its_own_check_alone(project):
    assert project.compile_json("--verify", "quick").warnings == {"net": ["it is slow to load"]}
    for level in ("full", "quick", "off"):
        assert project.compile_json("--verify", level).warnings == {"net": [REASON]}
    clean = project.clone(share_store=False)
    clean.compile("build")
    assert project.output("net") == clean.output("net")


def test_a_terminal_and_ci_are_told_the_status_and_the_reason(project):
    assert "inconclusive: empty output" in plain(on_terminal(project, "build"))
    project.compile("build", "--junit", "j.xml", GITHUB_STEP_SUMMARY="summary.md")
    case = ElementTree.parse(project / "j.xml").find("testsuite/testcase")
    assert [(part.tag, part.text) for part in case] == [
        ("system-out", "fresh; inconclusive: empty output"),
        ("system-err", f"warning: {REASON}"),
    ]
    summary = (project / "summary.md").read_text()
    assert "| inconclusive: empty output |" in summary and f"- warning: net: {REASON}" in summary
