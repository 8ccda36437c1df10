"""Under `doit`, an interrupt and a missing input end the run as they do under `compile`."""

import os
import signal

import pytest

from modelmake.workspace import last_build
from modelmake.workspace.workspace import Workspace
from tests.projects import wait_for

STEPS = """
    import os, time

    def make(out, **given):
        (out / "n").touch()

    def wait(out, marker):
        with open(marker, "w") as file:
            file.write(str(os.getpid()))
        time.sleep(60)
"""


@pytest.fixture
def project(project):
    project.write("dodo.py", "from modelmake.dodo import DOIT_CONFIG, task_targets\n")
    project.write("steps.py", STEPS)
    return project


def has_ended(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False


@pytest.mark.parametrize(("arguments", "number"), [([], signal.SIGINT), (["-n", "2"], signal.SIGTERM)])
def test_an_interrupt_stops_the_worker_and_ends_with_one_line(project, tmp_path, arguments, number):
    marker = tmp_path / "started"
    project.rules(f'custom("slow", "steps.py:wait", params={{"marker": "{marker}"}})')
    process = project.start(*arguments, program="doit")
    worker = int(wait_for(lambda: marker.exists() and marker.read_text()))
    process.send_signal(number)
    _, stderr = process.communicate(timeout=20)
    assert (process.returncode, stderr) == (130, "error: interrupted\n")
    wait_for(lambda: has_ended(worker), 10)
    last = last_build.load(Workspace(project.root).context)
    assert (last.error, last.endings["slow"].status) == ("interrupted", "skipped")


def test_a_missing_input_is_bad_usage_and_nothing_runs(project):
    project.write("rows.csv", "")
    project.rules("""
        custom("first", "steps.py:make")
        custom("second", "steps.py:make", inputs={"rows": "row.csv"})
    """)
    expected = project.compile("build", status=2).stderr
    for arguments in ([], ["-n", "2"], ["second"]):
        done = project.compile(*arguments, program="doit", status=2)
        assert (done.stdout, done.stderr) == ("", expected)
    assert not (project / "build/first").exists()
    project.compile("first", program="doit")

    with (project / "dodo.py").open("a") as file:
        file.write("def task_rows(): return {'actions': ['touch row.csv']}\n")
        file.write("def task_ship(): return {'actions': ['true'], 'task_dep': ['second']}\n")
    assert project.compile("-n", "2", "ship", program="doit", status=2).stderr == expected
    project.compile("rows", "second", program="doit")
    assert project.path("second", "n").exists()
