import itertools
import os
import signal
import socket
import threading
from contextlib import ExitStack, closing, suppress

import psutil
import pytest

from modelmake.core.graph.action import Action, StageArgs
from modelmake.core.graph.events import Listener, Signals
from modelmake.core.inputs.module_paths import base_path
from modelmake.core.run import executor
from modelmake.core.run.limits import JobLimits
from modelmake.core.settings.options import BuildOptions
from modelmake.core.store.blobs import Store
from modelmake.core.worker.pool import Pool
from modelmake.core.worker.protocol import WorkRequest
from tests.projects import search, wait_for
from tests.stages.onnx.small_models import dense

STEP = """
    import subprocess, time

    def step(out, name, seconds, version, source=None):
        subprocess.run(f"echo {name} >> order.txt", shell=True)
        time.sleep(seconds)
        (out / "version").write_text(version)
"""
WAIT = """
    import os, time

    def wait(out, model):
        open("started", "w").close()
        while not os.path.exists("go"):
            time.sleep(0.01)
        (out / "done").touch()
"""


@pytest.mark.slow
def test_the_longest_known_path_starts_first(project):
    project.write("steps.py", STEP)
    project.rules("""
        def step(name, seconds, **inputs):
            params = {"name": name, "seconds": seconds, "version": "one"}
            return custom(name, "steps.py:step", params=params, inputs=inputs)

        for n in range(20):
            step(f"short{n}", 0)
        step("last", 1, source=step("first", 0))
    """)
    project.build(jobs=1)
    (project / "order.txt").unlink()
    project.edit("rules/main.py", '"one"', '"two"')
    project.build(jobs=1)
    order = (project / "order.txt").read_text().split()
    assert order.index("first") < order.index("last") < 8 < len(order)


@pytest.mark.parametrize(
    ("processors", "megabytes", "threads"), [(2, 1, 1), (2, 100, 2), (64, 1, 16), (64, 2000, 64)]
)
def test_threads_are_shared_out_by_the_size_of_the_model(monkeypatch, processors, megabytes, threads):
    monkeypatch.setattr(executor, "processors", lambda: processors)
    assert executor._threads(megabytes << 20) == threads


def test_large_work_gets_half_of_the_slots_and_other_work_the_rest():
    limits, started = JobLimits(4, 100, threading.Event(), lambda: False), threading.Event()
    small_started = threading.Event()

    def small():
        with limits.turn("small", 0, 1):
            small_started.set()

    def third():
        with limits.turn("third", 1, 1, is_large=True):
            started.set()

    with limits.turn("first", 0, 1, is_large=True), ExitStack() as second:
        second.enter_context(limits.turn("second", 0, 1, is_large=True))
        threading.Thread(target=third, daemon=True).start()
        assert not started.wait(0.2)
        threading.Thread(target=small, daemon=True).start()
        assert small_started.wait(30)
        assert not started.is_set()
        second.close()
        assert started.wait(30)


@pytest.mark.slow
def test_a_fork_server_ends_with_the_last_action_that_needs_it(project):
    project.write("net.onnx", dense(0).SerializeToString())
    project.write("steps.py", WAIT)
    project.rules("""
        custom("last", "steps.py:wait", inputs={"model": convert("old", "net.onnx", opset=13, verify=False)})
    """)

    def holds_onnx(process):
        with suppress(psutil.Error):
            return any("onnx_cpp2py" in mapped.path for mapped in process.memory_maps())

    with project.start("build", "last") as build:
        try:
            wait_for((project / "started").exists)
            wait_for(lambda: not any(map(holds_onnx, psutil.Process(build.pid).children(recursive=True))))
        finally:
            project.write("go", "")
        assert build.wait() == 0


@pytest.mark.parametrize("folder", ["site-packages", "editable"])
def test_a_warm_server_never_runs_code_that_has_been_replaced(tmp_path, monkeypatch, folder):
    site = tmp_path / folder
    site.mkdir()
    path = (str(site), *base_path())
    monkeypatch.setattr("modelmake.core.worker.pool.base_path", lambda: path)
    monkeypatch.setenv("PYTHONPATH", search(site))

    def install_and_run(version):
        if folder == "site-packages":
            for old in site.glob("*.dist-info"):
                old.rmdir()
            (site / f"team-{version}.dist-info").mkdir()
        (site / "team.py").write_text(f"def run(job, args): raise ValueError('version {version}')")
        places = [tmp_path / version / name for name in ("store", "scratch", "log", "build")]
        request = WorkRequest("team:run", StageArgs(), {}, tmp_path, ".", {}, *places, None)
        return pool.run(request, ("team",), None, print, threading.Event()).error

    with closing(Pool()) as pool:
        assert "version 1" in install_and_run("1")
        assert "version 22" in install_and_run("22")


@pytest.fixture
def run_large_stage(tmp_path, monkeypatch):
    """A pool, and a function that runs a stage of 200 MB in it."""
    (site := tmp_path / "site-packages").mkdir()
    (site / "team.py").write_text("def run(job, args): return {} if b'x' * 200_000_000 else None")
    monkeypatch.setattr("modelmake.core.worker.pool.base_path", lambda: (*base_path(), str(site)))
    numbers = itertools.count()

    def run():
        places = [tmp_path / str(next(numbers)) / name for name in ("store", "scratch", "log", "build")]
        request = WorkRequest("team:run", StageArgs(), {}, tmp_path, ".", {}, *places, None)
        return pool.run(request, (), None, print, threading.Event())

    with closing(Pool()) as pool:
        yield pool, run


def test_a_worker_reports_its_peak_memory(run_large_stage):
    _, run = run_large_stage
    assert 200e6 < run().peak_memory < 300e6


def test_a_spare_worker_that_was_killed_fails_no_action(run_large_stage):
    pool, run = run_large_stage
    assert run().outputs == {}
    server = psutil.Process(pool._roots[0].pid)
    wait_for(lambda: len(server.children()) == 1)
    server.children()[0].kill()
    wait_for(lambda: not server.children())
    assert run().outputs == {}


@pytest.mark.parametrize("then", [signal.SIGCONT, signal.SIGKILL])
def test_a_passed_socket_stays_open_until_it_has_arrived_or_never_will(monkeypatch, then):
    passed, send = {}, socket.send_fds

    def noting(control, data, descriptors):
        passed.update({descriptor: os.fstat(descriptor).st_ino for descriptor in descriptors[:2]})
        return send(control, data, descriptors)

    def is_open(descriptor):
        with suppress(OSError):
            return os.fstat(descriptor).st_ino == passed[descriptor]

    monkeypatch.setattr(socket, "send_fds", noting)
    with closing(Pool()) as pool:
        assert pool.is_warm((), 60)
        (root,) = pool._roots
        root.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(root.pid, os.WUNTRACED)
            assert not pool.is_warm(("json",), 0.1)
            assert list(map(is_open, passed)) == [True, True]
        finally:
            root.send_signal(then)
        wait_for(lambda: not any(map(is_open, passed)))


def test_two_targets_with_one_action_run_it_once_and_blame_no_other_build(project):
    project.write("steps.py", STEP)
    params = {"name": "x", "seconds": 0.3, "version": "one"}
    project.rules(f'for name in "ab": custom(name, "steps.py:step", params={params})')
    done = project.compile("build", "-j", "1")
    assert "elsewhere" not in done.stdout + done.stderr
    assert (project / "order.txt").read_text() == "x\n"


def test_an_action_that_waits_for_its_twin_gives_up_its_reserved_slot(tmp_path):
    first, twin = (Action("link", "stage:run", StageArgs(), target, "link") for target in "ab")

    def wait():
        with running.lock(twin, "key"):
            pass

    with closing(executor.Executor(Store(tmp_path), Listener(), Signals(), BuildOptions(), None)) as running:
        running.limits.expect(twin, 1.0)
        with running.lock(first, "key"):
            (waiting := threading.Thread(target=wait)).start()
            wait_for(lambda: twin not in running.limits._expected, 10)
        waiting.join()


@pytest.mark.slow
def test_each_framework_is_imported_once_and_small_models_share_the_processors(project, tmp_path):
    from transformers import ResNetConfig, ResNetModel

    ResNetModel(ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])).save_pretrained(
        project / "tiny"
    )
    imports = tmp_path / "imports.txt"
    project.write(
        "hooks/sitecustomize.py",
        f"""
        import sys

        class Spy:
            def find_spec(self, name, *_):
                is_import = sys._getframe(3).f_code.co_name == "_find_and_load"
                if is_import and name in ("torch", "onnxscript", "transformers.modeling_utils"):
                    with open({str(imports)!r}, "a") as file:
                        print(name, file=file)

        sys.meta_path.insert(0, Spy())
        """,
    )
    project.write("net.py", "import torch\ndef net(): print(torch.get_num_threads()); return torch.nn.ReLU()")
    project.rules("""
        export("tiny", model="./tiny")
        for n in (1, 2):
            export(f"net{n}", model="net.py:net", inputs={"x": f"float32[{n}]"})
    """)
    project.compile("build", PYTHONPATH=search(project / "hooks"))
    assert sorted(imports.read_text().split()) == ["onnxscript", "torch", "transformers.modeling_utils"]
    log = (project / "build/.modelmake/logs/net1/verify/log.txt").read_text()
    assert int(log.split()[0]) == max(executor.processors() // 4, 1)
