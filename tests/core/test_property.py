"""Correct means equal to a clean build, for random DAGs under edits, reverts, interruptions and new machines.

PROPERTY_SEED=random draws other cases than the usual ones. A failure prints the number that repeats it.
"""

import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import closing, suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from modelmake.core.run import rebuilder
from modelmake.core.worker.pool import Pool
from tests.core import checked
from tests.projects import REPOSITORY, Project, search

STEP = """
import importlib, pathlib, subprocess

def step(out, module, file, factor, reader, **sources):
    total = importlib.import_module(module).N + factor
    # Which file is read depends on the module, so read sets change from run to run.
    file = pathlib.Path("data", f"{file}{total % 2}")
    if reader == "shell":
        total += int(subprocess.getoutput(f"cat {file} 2>/dev/null || echo 7"))
    else:
        total += int(file.read_text()) if file.exists() else 7
    total += sum(int((source / "n").read_text()) for source in sources.values())
    (out / "n").write_text(str(total % 3))
"""
MODULES = ["m0", "m1"]
FILES = ["a0", "a1", "b0", "b1"]
SMALL = st.integers(0, 2)
TARGET = st.tuples(
    st.sampled_from(MODULES),
    st.sampled_from("ab"),
    SMALL,
    st.sampled_from(["python", "shell"]),
    st.sets(st.integers(0, 4), max_size=2),
)
USUAL_SEED = 20261225


class Machine(RuleBasedStateMachine):
    checked = 0

    def __init__(self, pool):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.project = Project(self.folder / "project", self.folder / "store", pool)
        self.project.write("step.py", STEP)
        self.history = []
        self.seen = set()
        self.passed = set()

    def teardown(self):
        os.environ.pop("MODELMAKE_REMOTE", None)
        shutil.rmtree(self.folder)

    @initialize(declared=st.lists(TARGET, min_size=2, max_size=5), has_remote=st.booleans(), forbidden=SMALL)
    def start(self, declared, has_remote, forbidden):
        if has_remote:
            os.environ["MODELMAKE_REMOTE"] = str(self.folder / "remote")
        modules, files = dict.fromkeys(MODULES, 0), dict.fromkeys(FILES, 1)
        self.change(targets=tuple(declared), modules=modules, files=files, forbidden=forbidden)

    def change(self, **changes):
        self.state = state = (self.history[-1] if self.history else {}) | changes
        self.history.append(state)
        for name, number in state["modules"].items():
            self.project.write(f"{name}.py", f"N = {number}  # edit {len(self.history)}")
        shutil.rmtree(self.project / "data", ignore_errors=True)
        for name, number in state["files"].items():
            if number is not None:
                self.project.write(f"data/{name}", str(number))
        self.project.write("forbidden", str(state["forbidden"]))
        lines = [checked.RULE, 'checked("model", "//t1")']
        for n, (module, file, factor, reader, sources) in enumerate(state["targets"]):
            inputs = {f"s{k}": f"//t{source}" for k, source in enumerate(sorted(sources)) if source < n}
            params = {"module": module, "file": file, "factor": factor, "reader": reader}
            lines.append(f'custom("t{n}", "step.py:step", inputs={inputs}, params={params})')
        self.project.rules("\n".join(lines))

    @rule(name=st.sampled_from(MODULES), number=SMALL)
    def edit_module(self, name, number):
        self.change(modules=self.state["modules"] | {name: number})

    @rule(name=st.sampled_from(FILES), number=st.none() | SMALL)
    def edit_or_delete_file(self, name, number):
        self.change(files=self.state["files"] | {name: number})

    @rule(position=st.integers(0, 4), declared=TARGET)
    def redeclare(self, position, declared):
        targets = self.state["targets"]
        self.change(targets=(*targets[:position], declared, *targets[position + 1 :]))

    @rule(number=SMALL)
    def forbid(self, number):
        self.change(forbidden=number)

    @rule()
    def publish_unchecked(self):
        assert self.project.build(verify="off").ran("check") == []

    @rule()
    def move_to_a_new_machine(self):
        shutil.rmtree(self.project.store)
        shutil.rmtree(self.project / "build")
        if "MODELMAKE_REMOTE" not in os.environ:
            self.seen, self.passed = set(), set()

    @rule(back=st.integers(1, 6))
    def revert(self, back):
        self.change(**self.history[max(len(self.history) - 1 - back, 0)])

    @rule(what=st.sampled_from(["build", "build/t0", "build/t1/n", "build/.modelmake"]))
    def delete_output(self, what):
        path = self.project / what
        shutil.rmtree(path) if path.is_dir() else path.unlink()

    @rule(name=st.sampled_from(MODULES), number=SMALL, after=st.integers(1, 3))
    def edit_and_interrupt(self, name, number, after):
        """Ctrl-C arrives just as the `after`th action has been recorded."""
        self.edit_module(name, number)
        record, recorded = rebuilder.Records.put, []

        def put(*arguments):
            record(*arguments)
            recorded.append(arguments)
            if len(recorded) == after:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

        with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(rebuilder.Records, "put", put)
            self.project.attempt(*self.names())
        self.allowance = len(recorded)

    def names(self):
        return [f"t{n}" for n in range(len(self.state["targets"]))]

    def expected(self):
        """Each target's number, and all that it was computed from, worked out with no engine."""
        numbers, inputs = [], []
        for n, (module, file, factor, reader, sources) in enumerate(self.state["targets"]):
            constant = self.state["modules"][module]
            content = self.state["files"][f"{file}{(constant + factor) % 2}"]
            given = tuple((k, numbers[source]) for k, source in enumerate(sorted(sources)) if source < n)
            numbers.append(
                (constant + factor + (7 if content is None else content) + sum(v for _, v in given)) % 3
            )
            inputs.append((module, file, factor, reader, constant, content, given))
        return numbers, inputs

    @invariant()
    def equals_a_clean_build_and_repeats_no_work(self):
        published = self.project.output("model")
        report = self.project.attempt(keep_going=True)
        (numbers, inputs), names = self.expected(), self.names()
        assert [int(self.project.path(name, "n").read_text()) for name in names] == numbers
        with pytest.MonkeyPatch.context() as patch:
            patch.delenv("MODELMAKE_REMOTE", raising=False)
            (clean := self.project.clone(share_store=False)).attempt(keep_going=True)
        assert [self.project.output(name) for name in names] == [clean.output(name) for name in names]
        ran = [inputs[names.index(name)] for name in report.ran("custom")]
        assert self.seen.isdisjoint(ran)
        assert len(ran) + self.__dict__.pop("allowance", 0) == len(set(inputs) - self.seen)
        self.seen.update(inputs)

        case = (numbers[1], self.state["forbidden"])
        if numbers[1] == self.state["forbidden"]:
            assert "the number is forbidden" in report.error and self.project.output("model") == published
        else:
            assert report.ok, report.error
            assert self.project.output("model") == clean.output("model") != {}
            assert report.ran("check") == ([] if case in self.passed else ["model"])
            self.passed.add(case)
        Machine.checked += 1


@pytest.mark.slow
def test_incremental_equals_clean_and_nothing_runs_twice(project):
    """In a process of its own, since it sends signals, and other tests load native libraries here."""
    argv = [sys.executable, "-X", "faulthandler", "-m", "tests.core.test_property"]
    environment = project.environment(PYTHONPATH=search(REPOSITORY))
    done = subprocess.run(argv, cwd=REPOSITORY, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(done.stdout.split()[-1]) > 100


def main():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    options = settings(
        max_examples=15,
        stateful_step_count=12,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    asked = os.environ.get("PROPERTY_SEED", USUAL_SEED)
    number = random.randrange(1 << 32) if asked == "random" else int(asked)
    print(f"PROPERTY_SEED={number}", flush=True)
    with closing(Pool()) as pool:
        run_state_machine_as_test(seed(number)(lambda: Machine(pool)), settings=options)
    print("steps checked:", Machine.checked)


if __name__ == "__main__":
    main()
