"""One target whose result shows what its function read."""

import textwrap


def define(project, body, rule=""):
    """A target "t" whose one file holds what `body` returns."""
    source = "def value():\n" + textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    project.write("tools/make.py", f"{source}\n\ndef make(out):\n    (out / 'v').write_text(str(value()))\n")
    project.rules(f'custom("t", "tools/make.py:make", {rule})')


def value(project):
    project.build()
    return project.path("t", "v").read_text()


def follows(project, change, before, after, reason=None):
    assert value(project) == before
    assert project.build().statuses == {"t": "fresh"}
    change()
    report = project.build()
    assert project.path("t", "v").read_text() == after
    assert reason is None or report.reason("t", "custom") == reason
    assert project.build().statuses == {"t": "fresh"}


def ignores(project, change):
    project.build()
    change()
    assert project.build().ran() == []
