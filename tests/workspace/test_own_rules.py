"""A team's own rule: a function in the workspace's root, around modelmake's rules."""

import pytest

from modelmake import UsageError
from modelmake.workspace.workspace import Workspace
from tests.workspace.members import make_monorepo

RULE = """
    from modelmake import custom

    def note(name, **options):
        return [custom(f"{name}-{n}", "team.steps:write", **options) for n in (1,)]
"""


@pytest.fixture
def project(project):
    make_monorepo(project)
    project.write("team/rules.py", RULE)
    project.write("team/steps.py", "def write(out): (out / 'text').write_text('first')")
    project.write("services/vision/rules/notes.py", "from team.rules import note\n\nnote('a')\nnote('b')")
    return project


def test_a_member_imports_it_and_depends_on_its_code(project):
    listed = project.compile("list", "services/vision/?-1").stdout
    assert "services/vision/rules/notes.py:3" in listed and "services/vision/rules/notes.py:4" in listed
    project.build()
    assert "services/vision/a-1" in project.compile("affected", "team/steps.py").stdout
    assert "services/speech" not in project.compile("affected", "team/rules.py").stdout
    project.edit("team/steps.py", "first", "second")
    project.build("services/vision/a-1")
    assert project.path("services/vision/a-1", "text").read_text() == "second"
    project.write("services/vision/team/steps.py", "def write(out): (out / 'text').write_text('own')")
    project.build("services/vision/a-1")
    assert project.path("services/vision/a-1", "text").read_text() == "own"


def test_an_error_points_at_the_call(project):
    project.edit("services/vision/rules/notes.py", "'b'", "'b', timeout=-1")
    with pytest.raises(UsageError, match=r"\(services/vision/rules/notes.py:4\): timeout"):
        Workspace(project.root).node("services/vision/a-1")


def test_the_root_hides_nothing_of_a_member_or_of_what_is_installed(project):
    for name in ("models/__init__.py", "models/layers.py", "_shared.py", "colorsys.py"):
        project.write(name, "raise RuntimeError('from the root')")
    project.write("rules/_team.py", "WORDS = 'root'")
    project.write("services/vision/rules/more.py", "import colorsys\nfrom rules._team import WORDS")
    project.build("services/vision/net")
    text = project.path("services/vision/net", "text").read_text()
    assert text == "vision shared, vision code, vision data"
