"""The examples in the README and the tutorial, run as they are written."""

import os
import re
import subprocess

import pytest

from tests.projects import PROGRAMS, REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", (REPOSITORY / page).read_text(), re.DOTALL | re.MULTILINE)


def follow(page, project):
    """Write each block that starts with a file name, and run each command. It must print what is shown."""
    variables = {"PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}
    commands = 0
    for language, text in blocks(page):
        if language == "python" and (named := re.match(r"# (\S+\.py)\n", text)):
            project.write(named[1], text)
        for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:] if language == "console" else ():
            command, *shown = step.splitlines()
            if exported := re.fullmatch(r"export (\w+)=(\S+)", command):
                variables[exported[1]] = exported[2]
                continue
            done = subprocess.run(
                ["bash", "-c", f"exec 2>&1; {command}"],
                cwd=project.root,
                env=project.environment(**variables),
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, done.stdout
            for line in shown:
                assert without_figures(line) in without_figures(done.stdout), done.stdout
            commands += 1
    assert commands > 2


def without_figures(text):
    return re.sub(r"\d+\.\d+(e-\d+)?|\d+e-\d+", "#", text)


@pytest.mark.slow
@pytest.mark.parametrize("page", ["README.md", "docs/tutorial.md"])
def test_the_examples_work_in_an_empty_folder(project, page):
    (project / "rules").rmdir()
    follow(page, project)


def test_the_readme_shows_the_rules_that_the_demo_builds():
    (shown,) = [text for language, text in blocks("README.md") if language == "python"]
    assert shown in (REPOSITORY / "rules/resnet.py").read_text()


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/(.*?)\)", PAGES[0].read_text().partition("\n## Manual\n")[2])
    assert sorted(listed) == [page.name for page in PAGES[1:]]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
