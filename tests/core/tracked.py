"""One target whose result shows what its function read."""

import sqlite3
import textwrap


def define(project, body, rule=""):
    """A target "t" whose one file holds what `body` returns."""
    source = "def value():\n" + textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    project.write("tools/make.py", f"{source}\n\ndef make(out):\n    (out / 'v').write_text(str(value()))\n")
    project.rules(f'custom("t", "tools/make.py:make", {rule})')


def shell(project, script):
    """A target "t" whose one file holds what a shell script prints, less the last line end."""
    argv = ["sh", "-c", f'printf %s "$({textwrap.dedent(script)})" > "$0/v"', "{out}"]
    project.rules(f'command("t", {argv})')


def value(project):
    project.build()
    return project.path("t", "v").read_text()


def follows(project, change, before, after, reason=None):
    """After `change`, the target is built again, once, and is as a clean build makes it."""
    assert value(project) == before
    assert project.build().statuses == {"t": "fresh"}
    change()
    report = project.build()
    assert project.path("t", "v").read_text() == after
    assert reason is None or report.reason("t", report.targets["t"]["actions"][0]["kind"]) == reason
    assert project.build().statuses == {"t": "fresh"}
    assert project.output("t") == project.clean_build().output("t")


def ignores(project, change):
    project.build()
    change()
    report = project.build()
    assert report.ran() == [], report.targets


def save_sqlite(path, n):
    with sqlite3.connect(path) as database:
        database.executescript(f"create table if not exists t (n); delete from t; insert into t values ({n})")
    database.close()
