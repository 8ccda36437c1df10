"""Stages that read only the store run one after another in a worker, and inherit nothing that matters."""

import itertools
import os
import threading
from contextlib import closing

import psutil
import pytest

from modelmake.core.inputs.module_paths import base_path
from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.pool import Pool
from modelmake.core.worker.protocol import StoredInput, WorkRequest
from modelmake.stage_args.onnx import LinkArgs
from modelmake.stage_args.verify import OnnxUnderTest, QuickCheckArgs
from tests.projects import wait_for

STAGE = """
import os
from modelmake.core.store.bundle import Bundle

def run(job, args):
    exec(args.code)
    return {str(os.getpid()): Bundle()}
"""


class Actions:
    """Runs lines of Python as such stages."""

    def __init__(self, folder, pool):
        self.folder, self.pool, self._numbers = folder, pool, itertools.count()

    def run(self, code="", *, is_check=False, takes=None, timeout=None, environment=(), **options):
        args = QuickCheckArgs(artifact=OnnxUnderTest(), code=code) if is_check else LinkArgs(code=code)
        store, own = self.folder / "store", self.folder / str(next(self._numbers))
        values = {"model": StoredInput(Store(store).put_bundle(Bundle(data={"n": takes})))} if takes else {}
        places = [store, own / "scratch", own / "log", self.folder / "build"]
        options = {"shares_worker": True, **options}
        request = WorkRequest(
            "team:run", args, values, self.folder, ".", dict(environment), *places, None, **options
        )
        return self.pool.run(request, ("team",), timeout, print, threading.Event())

    def pid(self, code="", **options):
        outcome = self.run(code, **options)
        assert outcome.error is None
        return int(next(iter(outcome.outputs)))


@pytest.fixture
def actions(tmp_path, monkeypatch):
    (site := tmp_path / "site-packages").mkdir()
    (site / "team.py").write_text(STAGE)
    (site / "solver.py").touch()
    monkeypatch.setattr("modelmake.core.worker.pool.base_path", lambda: (*base_path(), str(site)))
    with closing(Pool()) as pool:
        yield Actions(tmp_path, pool)


def test_a_worker_takes_the_next_action_with_its_own_log_and_environment(actions):
    show = "print(os.environ.get('A'), os.environ.get('B'))"
    assert actions.pid(show, environment={"A": "1"}) == actions.pid(show, environment={"B": "2"})
    logs = [(actions.folder / f"{number}/log/log.txt").read_text() for number in (0, 1)]
    assert logs == ["1 None\n", "None 2\n"]


def test_any_other_stage_has_a_process_of_its_own(actions):
    shared = actions.pid()
    assert len({shared, actions.pid(shares_worker=False), actions.pid(shares_worker=False)}) == 3
    assert actions.pid() == shared


def test_a_check_depends_on_a_package_that_an_earlier_one_imported(actions):
    first, second = (actions.run("import solver", is_check=True) for _ in range(2))
    assert first.outputs == second.outputs
    assert "solver" in first.reported.modules & second.reported.modules


@pytest.mark.parametrize("is_check", [True, False])
def test_an_action_that_a_manifest_lists_reads_what_it_would_in_a_new_worker(actions, is_check):
    clean = actions.run().reported
    actions.pid("import solver, modelmake.core.base.units", is_check=is_check)
    later = actions.run().reported
    assert (later.modules, later.values) == (clean.modules, clean.values)
    assert "solver" in actions.run("import solver").reported.modules


def test_our_own_code_is_a_read_of_each_action_that_imports_it(actions):
    code, read = "import modelmake.core.base.units", "modelmake:core/base/units.py"
    outcomes = [actions.run(code), actions.run(), actions.run(code)]
    assert len({next(iter(outcome.outputs)) for outcome in outcomes}) == 1
    assert [read in outcome.reported.values for outcome in outcomes] == [True, False, True]


def test_a_worker_that_has_read_a_file_does_not_stay(actions):
    (actions.folder / "table.txt").write_text("1")
    assert actions.pid("open('table.txt').close()", is_check=True) != actions.pid(is_check=True)


@pytest.mark.parametrize(
    ("code", "error"),
    [("os.abort()", "SIGABRT"), ("1 / 0", "ZeroDivisionError"), ("import time; time.sleep(60)", "timeout=")],
)
def test_a_failure_ends_the_worker_and_fails_one_action(actions, code, error):
    first = actions.pid()
    assert error in actions.run(code, timeout=1).error
    assert actions.pid() != first
    wait_for(lambda: not psutil.pid_exists(first))


def test_a_timeout_that_comes_as_an_action_ends_does_not_fail_the_next(actions):
    for _ in range(5):
        actions.run("import time; time.sleep(0.05)", timeout=0.02)
        assert actions.run("import time; time.sleep(0.05)").error is None


def test_an_action_is_not_given_the_peak_memory_of_an_earlier_one(actions):
    large, small = actions.run("b'x' * 200_000_000"), actions.run()
    assert large.outputs == small.outputs
    assert small.peak_memory < 200e6 < large.peak_memory


def test_a_worker_that_has_held_much_memory_ends_before_the_build_goes_on(actions):
    assert not psutil.pid_exists(actions.pid("b'x' * 810_000_000"))


def test_an_idle_worker_that_was_killed_fails_no_action(actions):
    psutil.Process(first := actions.pid()).kill()
    wait_for(lambda: not psutil.pid_exists(first))
    assert actions.pid() != first


def test_a_check_goes_to_the_worker_that_had_its_model(actions):
    meet = "open(f'{job.scratch}/here', 'w').close()\n"
    meet += "while len(os.popen('ls */scratch/here').readlines()) < 2: pass"
    pids = {}
    threads = [
        threading.Thread(target=lambda m=model: pids.update({m: actions.pid(meet, is_check=True, takes=m)}))
        for model in "ab"
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert pids["a"] != pids["b"]
    assert [actions.pid(is_check=True, takes=model) for model in "aabba"] == [pids[m] for m in "aabba"]


def test_an_action_never_inherits_a_lowered_priority(actions, monkeypatch):
    monkeypatch.setattr(actions.pool, "is_importing", lambda: True)
    lowered = actions.pid(low_priority=True)
    nice = psutil.Process(lowered).nice()
    assert nice > os.nice(0) or nice == 19
    assert (actions.pid(low_priority=True), psutil.Process(lowered).nice()) == (lowered, nice)
    assert psutil.Process(actions.pid()).nice() == os.nice(0)


def test_idle_workers_can_be_ended(actions):
    first = actions.pid()
    actions.pool.end_idle_workers()
    wait_for(lambda: not psutil.pid_exists(first))
