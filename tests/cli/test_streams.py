"""Standard streams that are closed or full, and output that is very long."""

import subprocess
import sys
import tracemalloc

import pytest

from modelmake.cli import exit_status
from tests.projects import PROGRAMS


@pytest.fixture
def project(project):
    project.write("steps.py", "def make(out):\n    print('chatter')\n    (out / 'f').write_text('made')")
    project.rules('custom("a", "steps.py:make")')
    return project


def in_shell(project, line):
    return subprocess.run(
        ["sh", "-c", f'"$0" {line}', PROGRAMS / "compile"],
        cwd=project.root,
        env=project.environment(),
        capture_output=True,
        text=True,
    )


@pytest.mark.parametrize("closed", [">&-", "2>&-", "<&- >&- 2>&-"])
def test_a_build_needs_no_standard_stream(project, closed):
    done = in_shell(project, f"build {closed}")
    assert (done.returncode, done.stderr) == (0, "")
    assert project.path("a", "f").read_text() == "made"
    assert project.compile("log", "a").stdout == "== custom ==\nchatter\n"


@pytest.mark.parametrize("command", ["list --json", "graph", "cache stats", "explain a"])
def test_other_commands_work_with_a_closed_stdout(project, command):
    done = in_shell(project, f"{command} >&-")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("command", ["build --json", "list --json", "log a"])
def test_a_reader_that_has_left_is_no_error(project, command):
    project.build()
    process = project.start(*command.split())
    process.stdout.close()
    with process.stderr:
        assert "Error" not in process.stderr.read()
    assert process.wait() == 0


def test_a_stdout_that_cannot_be_written_is_one_error(project):
    done = in_shell(project, "list --json 1<steps.py")
    assert done.returncode == 1 and done.stderr.count("Bad file descriptor") == 1
    assert "Traceback" not in done.stderr


def test_a_long_log_is_printed_in_little_memory(project, tmp_path, monkeypatch):
    project.build()
    (log,) = (project / "build/.modelmake/logs/a").glob("*/*")
    log.write_text("é\x1b" + "é" * (10 << 20))
    with (tmp_path / "printed").open("w", encoding="utf-8") as printed:
        monkeypatch.setattr(sys, "stdout", printed)
        tracemalloc.start()
        assert exit_status(["-C", str(project.root), "log", "a"]) == 0
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < log.stat().st_size / 4
    assert (tmp_path / "printed").read_text() == "== custom ==\né\\x1b" + "é" * (10 << 20) + "\n"
