"""The real `compile` and `doit` commands."""

import json
import re

import pytest

from tests.cli.terminals import on_terminal, plain


@pytest.fixture
def project(project):
    project.write("data/[bold]n.txt", "1")
    project.write(
        "steps.py",
        """
        import os, sys

        def copy(out, source):
            print("chatter"); print("more chatter", file=sys.stderr); os.system("echo native chatter")
            (out / "n").write_text(str(1 // int(source.read_text())))
        """,
    )
    project.rules("""
        first = custom("first", "steps.py:copy", inputs={"source": "data/[bold]n.txt"})
        custom("second", "steps.py:copy", inputs={"source": first.file("n")})
    """)
    return project


def test_a_pipe_gets_plain_lines_and_chatter_goes_to_the_log(project):
    done = project.compile("build")
    assert "first: built (first build; 1 B)\n" in done.stdout
    assert "\x1b" not in done.stdout
    assert "chatter" not in done.stdout + done.stderr
    assert project.compile("log", "first").stdout == "== custom ==\nchatter\nmore chatter\nnative chatter\n"
    assert project.compile("log", "first", "--path").stdout.strip() == str(
        project / "build/.modelmake/logs/first"
    )


def test_a_terminal_gets_progress_and_a_table_with_paths_as_typed(project):
    project.build()
    project.edit(
        "steps.py", "def copy(out, source):", "def copy(out, source):\n    __import__('time').sleep(0.3)"
    )
    project.write("data/[bold]n.txt", "-1")
    shown = plain(on_terminal(project, "build"))
    assert re.search(r"first +custom +\d\.\d s", shown)
    assert re.search(r"target +status +why +time +size +worst error", shown)
    assert re.search(r"first +built +data/\[bold\]n.txt changed", shown)


def test_control_characters_do_not_reach_the_terminal(project):
    project.write("steps.py", "def copy(out, source): raise ValueError('\\x1b[2Jgone')")
    assert "ValueError: \\x1b[2Jgone" in project.compile("build", status=1).stderr


def test_a_failure_shows_the_users_frames_and_with_v_the_whole_traceback(project):
    project.write("data/[bold]n.txt", "0")
    brief = project.compile("build", status=1).stderr
    assert "steps.py:5 in copy" in brief
    assert "Traceback" not in brief
    assert "Traceback" in project.compile("build", "-v", status=1).stderr
    assert "Traceback" in project.compile("log", "first").stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["secnd"], 'Did you mean "second"?'), (["--verify", "some"], "'some' is not one of"), (["-j0"], "-j")],
)
def test_json_is_one_document_also_for_bad_usage(project, arguments, words):
    report = project.compile_json(*arguments, status=2)
    assert (report.ok, report.targets, report.document["schema"]) == (False, {}, 1)
    assert words in report.error


def test_no_project_suggests_init(project, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "init" in project.compile("build", cwd=tmp_path / "empty", status=2).stderr


def test_list_marks_outputs_that_are_out_of_date(project):
    def states():
        return [
            target["state"]
            for target in json.loads(project.compile("list", "--json").stdout)["targets"].values()
        ]

    assert states() == ["not built", "not built"]
    project.build()
    assert project.compile("list", "f*").stdout == "first  custom  rules/main.py:2  up to date\n"
    project.write("data/[bold]n.txt", "-1")
    project.build("first")
    assert states() == ["up to date", "out of date"]


def test_explain_tells_before_and_after_a_build(project):
    project.build()
    project.write("data/[bold]n.txt", "-1")
    assert project.compile("explain", "second").stdout.splitlines() == [
        "first: out of date",
        "  custom  will run: data/[bold]n.txt changed",
        "second: out of date",
        "  custom  may run: only if the result of first changes",
    ]
    project.build()
    assert project.compile("explain", "first").stdout.splitlines() == [
        "first: up to date",
        "  custom  cached; last change: data/[bold]n.txt changed",
    ]


@pytest.mark.parametrize(
    ("form", "edge"),
    [("text", "second (custom) <- first"), ("dot", '"first" -> "second";'), ("mermaid", "t0 --> t1")],
)
def test_graph(project, form, edge):
    assert edge in project.compile("graph", "--format", form).stdout


def test_clean_removes_outputs_that_are_no_longer_declared_too(project):
    project.build()
    assert project.compile("clean", "second").stdout == "removed build/second\n"
    project.rules("")
    project.compile("clean", "--dry-run")
    assert (project / "build/first").exists()
    project.compile("clean")
    assert not (project / "build/first").exists()


def test_doit_does_the_same_work_on_the_same_store(project):
    project.write(
        "dodo.py",
        """
        from modelmake.dodo import DOIT_CONFIG, task_targets

        def task_ship():
            return {"actions": ["cp build/second/n shipped"], "task_dep": ["second"]}
        """,
    )

    def doit(*arguments, status=0):
        return project.compile(*arguments, program="doit", status=status)

    assert [line.split()[0] for line in doit("list").stdout.splitlines()] == ["first", "second", "ship"]
    assert doit("ship").stdout.splitlines() == [".  second", ".  ship"]
    assert ((project / "shipped").read_text(), (project / "build/first").exists()) == ("1", False)
    assert project.build().statuses == {"first": "restored", "second": "fresh"}
    assert doit("second").stdout == "-- second\n"

    project.write("data/[bold]n.txt", "-1")
    doit("-n", "2")
    assert project.build().statuses == {"first": "fresh", "second": "fresh"}
    assert project.path("second", "n").read_text() == "-1"

    project.write("data/[bold]n.txt", "0")
    failed = doit(status=1)
    assert "ZeroDivisionError" in failed.stdout + failed.stderr
    doit("clean")
    assert [path.name for path in (project / "build").iterdir()] == [".modelmake"]
    project.rules("custom()")
    assert "rules/main.py:2" in doit("list", status=2).stderr


def test_doit_sees_what_the_users_own_task_wrote(project):
    project.build()
    project.write(
        "dodo.py",
        """
        from modelmake.dodo import DOIT_CONFIG, task_targets

        def task_edit():
            return {"actions": ["echo -1 > 'data/[bold]n.txt'"]}
        """,
    )
    project.compile("first", "edit", "second", program="doit")
    assert project.path("second", "n").read_text() == "-1"
