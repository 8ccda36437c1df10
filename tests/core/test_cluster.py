"""`--cluster`, on a real scheduler and two workers, each with its own store and its own clone."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from tests import servers
from tests.core import warned
from tests.projects import PROGRAMS, search, wait_for
from tests.stages.plugins.plugin_folders import graph

pytestmark = pytest.mark.slow

STEPS = """
    import os, subprocess
    from pathlib import Path

    def shell(command):
        # Through a shell, so that it is not recorded as a read.
        return subprocess.check_output(command, shell=True, text=True).strip()

    def first(out, source, n):
        (out / "text").write_text(f"{source.read_text()} {Path('seasoning.txt').read_text()} {n}")
        (out / "where").write_text(shell("echo $MACHINE"))

    def second(out, **parts):
        (out / "text").write_text("; ".join((part / "text").read_text() for part in parts.values()))
        (out / "where").write_text(shell("echo $MACHINE"))

    def relay(out, before=None):
        (out / "text").write_text("the same")

    def too_big(out):
        shell('[ $MACHINE = caller ] || kill -9 $PPID')
        (out / "where").write_text(shell("echo $MACHINE"))

    def fail(out):
        print("said before failing on", shell("echo $MACHINE"))
        raise ValueError("no good")

    def stall(out, marker):
        tell = f"echo $MACHINE $$ > {marker}.new; mv {marker}.new {marker}"
        shell(f"[ -e /proc/self/root{marker} ] || {{ {tell}; exec sleep 600; }}")
        (out / "where").write_text(shell("echo $MACHINE"))
"""
RULES = """
    for n in range(2):
        custom(f"p{n}", "steps.py:first", inputs={"source": "source.txt"}, params={"n": n})
    custom("all", "steps.py:second", inputs={"a": "//p0", "b": "//p1"})
"""


@dataclass
class Cluster:
    folder: Path
    address: str
    stack: ExitStack
    workers: dict = field(default_factory=dict)

    def start(self, name, *arguments, **variables):
        (home := self.folder / name).mkdir(exist_ok=True)
        argv = [PROGRAMS / "dask", *arguments, "--host=127.0.0.1", "--protocol=tcp://"]
        argv += ["--dashboard-address=127.0.0.1:0", "--no-dashboard"]
        return self.stack.enter_context(
            servers.running(argv, home / "log", cwd=home, env=os.environ | variables)
        )

    def add_worker(self, name):
        arguments = ["worker", self.address, "--nthreads=1", "--no-nanny", f"--local-directory={self.folder}"]
        store = str(self.folder / name / "store")
        (site := self.folder / name / "site-packages").mkdir(parents=True)
        self.workers[name] = self.start(
            name, *arguments, MACHINE=name, MODELMAKE_CACHE_DIR=store, PYTHONPATH=search(site)
        )

    def check_out(self, project):
        for name in self.workers:
            shutil.copytree(project.root, self.folder / name, dirs_exist_ok=True)


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory):
    (port,) = servers.free_ports()
    with ExitStack() as stack:
        cluster = Cluster(tmp_path_factory.mktemp("cluster"), f"tcp://127.0.0.1:{port}", stack)
        cluster.start("scheduler", "scheduler", f"--port={port}")
        cluster.add_worker("one")
        cluster.add_worker("two")
        yield cluster


@pytest.fixture
def cluster(running_cluster, project, tmp_path, monkeypatch):
    monkeypatch.setenv("MODELMAKE_REMOTE", str(tmp_path / "remote"))
    monkeypatch.setenv("MACHINE", "caller")
    project.write("steps.py", STEPS)
    project.write("source.txt", "salt")
    project.write("seasoning.txt", "pepper")
    project.rules(RULES)
    running_cluster.check_out(project)
    logs = [running_cluster.folder / name / "log" for name in running_cluster.workers]
    wait_for(lambda: all("Registered to" in log.read_text() for log in logs), 120)
    return running_cluster


def where(project, target):
    return project.output(target)["where"].decode()


def test_actions_run_on_the_workers_and_their_results_are_shared(project, cluster, monkeypatch):
    monkeypatch.setenv("MODELMAKE_REMOTE_KEY", "only the caller has it")
    done = project.compile("build", "--json", "--cluster", cluster.address)
    assert done.stderr == "" and json.loads(done.stdout)["targets"]["all"]["status"] == "built"
    assert project.output("all")["text"] == b"salt pepper 0; salt pepper 1"
    assert {where(project, name) for name in ("p0", "p1", "all")} <= {"one", "two"}
    assert project.build().ran() == project.clone(share_store=False).build().ran() == []
    project.write("seasoning.txt", "lime")
    assert len(project.build().ran()) == 3


def test_a_workers_empty_folders_and_executable_bits_are_kept(project, cluster):
    script = "mkdir {out}/empty; echo $MACHINE > {out}/where; chmod +x {out}/where"
    project.rules(f'command("t", ["sh", "-c", "{script}"])')
    cluster.check_out(project)
    project.compile("build", "--cluster", cluster.address)
    assert where(project, "t").strip() in ("one", "two")
    assert project.path("t", "empty").is_dir() and os.access(project.path("t", "where"), os.X_OK)


def test_a_workers_warnings_are_part_of_its_result(project, cluster):
    cluster.check_out(warned.declare(project))
    said = project.compile("build", "--cluster", cluster.address).stderr
    assert said == f"warning: base: heating the pan\n{warned.SHOWN}"
    for checkout in (project, project.clone(share_store=False)):
        report = checkout.build()
        assert (report.ran(), report.warnings) == ([], warned.WARNINGS)


def test_what_met_a_fault_on_a_worker_runs_here(project, cluster):
    project.write("jobs.py", warned.STEPS)
    project.edit(
        "steps.py",
        "def relay(",
        """def unlucky(out):
    if shell("echo $MACHINE") != "caller":
        __import__("jobs").job().do_not_cache("the driver gave error 999")
    (out / "where").write_text(shell("echo $MACHINE"))

def relay(""",
    )
    project.rules('custom("t", "steps.py:unlucky")')
    cluster.check_out(project)
    said = project.compile("build", "--cluster", cluster.address).stderr
    assert "runs on this machine, since a worker could not: the driver gave error 999" in said
    assert where(project, "t") == "caller" and project.manifest("t")["warnings"] == []


def test_workers_without_a_clone_use_the_callers_checkout(project, cluster):
    for name in cluster.workers:
        shutil.rmtree(cluster.folder / name / "rules")
    project.write("source.txt", "not committed")
    project.build("p0", cluster=cluster.address)
    assert where(project, "p0") != "caller" and project.output("p0")["text"].startswith(b"not committed")


@pytest.mark.parametrize("name", ["source.txt", "seasoning.txt", "steps.py"])
def test_a_result_from_a_clone_that_differs_does_not_count(project, cluster, name):
    project.write(name, (project / name).read_text() + "\nnewer = True")
    said = project.compile("build", "p0", "--cluster", cluster.address).stderr
    assert f"differ{'' if name == 'source.txt' else 's'} from ours: {name} changed" in said
    assert where(project, "p0") == "caller"


def test_a_result_from_another_package_version_does_not_count(project, cluster, tmp_path):
    (metadata := tmp_path / "site-packages/filelock-0.1.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: filelock\nVersion: 0.1\n")
    project.edit("steps.py", "import os,", "import filelock, os,")
    cluster.check_out(project)
    said = project.compile(
        "build", "p0", "--cluster", cluster.address, PYTHONPATH=search(metadata.parent)
    ).stderr
    assert "differs from ours: filelock 0.1 → " in said and where(project, "p0") == "caller"


def test_a_worker_that_was_started_in_another_project_uses_the_callers_checkout(project, cluster):
    project.write("other.py", (project / "steps.py").read_text())
    project.edit("rules/main.py", "steps.py", "other.py")
    project.build("p0", cluster=cluster.address)
    assert where(project, "p0") != "caller"


def test_the_end_of_a_long_chain_runs_on_a_worker(project, cluster):
    project.rules("""
        link = custom("t0", "steps.py:relay")
        for n in range(1, 300):
            link = custom(f"t{n}", "steps.py:relay", inputs={"before": link})
        custom("end", "steps.py:second", inputs={"a": link})
    """)
    project.build("end", cluster=cluster.address)
    assert where(project, "end") != "caller"


def test_a_stage_that_is_killed_on_a_worker_runs_here(project, cluster):
    project.rules('custom("big", "steps.py:too_big")')
    said = project.compile("build", "--cluster", cluster.address).stderr
    assert "a worker could not" in said and "SIGKILL" in said and where(project, "big") == "caller"


def test_a_package_that_a_worker_lacks_does_not_fail_the_build(project, cluster):
    project.write("model.onnx", graph("y = Sin(x)").SerializeToString())
    project.rules('onnx_file("net", "model.onnx")')
    cluster.check_out(project)
    broken = [cluster.folder / name / "site-packages/onnx.py" for name in cluster.workers]
    for path in broken:
        path.write_text("raise ImportError('built for another processor')")
    try:
        said = project.compile("build", "--cluster", cluster.address).stderr
    finally:
        for path in broken:
            path.unlink()
    assert "another processor" in said and project.manifest("net")["verification"]["status"] == "passed"


def test_a_failure_comes_back_with_its_log(project, cluster):
    project.rules('custom("bad", "steps.py:fail")')
    assert "ValueError: no good" in project.failure(cluster=cluster.address)
    assert project.compile("log", "bad").stdout.partition("failing on ")[2].startswith(("one", "two"))


def test_a_damaged_remote_does_not_fail_the_build(project, cluster, tmp_path):
    project.build("p0")
    (pack,) = (p for p in tmp_path.glob("remote/*/data/*/*") if p.read_bytes().startswith(b"salt pepper 0"))
    project.edit("steps.py", 'shell("echo $MACHINE")', '"caller"')
    cluster.check_out(project)
    pack.write_bytes(pack.read_bytes().upper())
    clone = project.clone(share_store=False)
    clone.build("p0", cluster=cluster.address)
    assert clone.output("p0")["text"] == b"salt pepper 0" and pack.read_bytes().startswith(b"salt")


def is_gone(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and ") Z" in status.read_text()


@pytest.mark.parametrize("lost", ["caller", "worker"])
def test_a_lost_worker_is_replaced_and_a_lost_caller_ends_its_work(project, cluster, tmp_path, lost):
    project.rules(f'custom("slow", "steps.py:stall", params={{"marker": "{tmp_path}/marker"}})')
    process = project.start("build", "--cluster", cluster.address)
    try:
        wait_for((tmp_path / "marker").exists, 120)
        machine, pid = (tmp_path / "marker").read_text().split()
        if lost == "caller":
            process.send_signal(signal.SIGINT)
            assert process.communicate()[1] == "error: interrupted\n"
        else:
            cluster.workers[machine].kill()
            assert process.communicate()[1] == "" and process.returncode == 0
            assert {where(project, "slow"), machine} == {"one", "two"}
            shutil.rmtree(cluster.folder / machine)
            cluster.add_worker(machine)
        wait_for(lambda: is_gone(int(pid)))
    finally:
        process.kill()


def test_a_cluster_needs_a_remote_and_an_address(project, tmp_path):
    project.rules("")
    assert "Set MODELMAKE_REMOTE" in project.compile("build", "--cluster", "127.0.0.1:1", status=2).stderr
    said = project.compile("build", "--cluster", "big", status=2, MODELMAKE_REMOTE=str(tmp_path)).stderr
    assert "must be like tcp://HOST:PORT" in said


def test_the_thread_counts_that_a_nanny_sets_are_not_the_users(project, tmp_path, monkeypatch):
    names = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"]
    for name in names:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MODELMAKE_REMOTE", str(tmp_path / "remote"))
    # What the fork server was started with counts too, since libraries read it as they are imported.
    listing = f"(env; xargs -0 -n 1 < /proc/$PPID/environ) | grep -E '^({'|'.join(names)}|MACHINE)='"
    project.rules(f'command("a", ["sh", "-c", {listing + " | sort -u > {out}/v"!r}])')
    (port,) = servers.free_ports()
    with ExitStack() as stack:
        cluster = Cluster(tmp_path, f"tcp://127.0.0.1:{port}", stack)
        cluster.start("scheduler", "scheduler", f"--port={port}")
        worker = ["worker", cluster.address, "--nthreads=1", "--nanny", f"--local-directory={tmp_path}"]
        cluster.start("worker", *worker, MACHINE="worker", MKL_NUM_THREADS="1", MODELMAKE_CACHE_DIR="store")
        wait_for(lambda: "Registered to" in (tmp_path / "worker/log").read_text(), 120)
        assert project.compile("build", "--cluster", cluster.address).stderr == ""
    assert project.path("a", "v").read_text().split() == ["MACHINE=worker", "MKL_NUM_THREADS=1"]


def test_a_local_cluster_leaves_no_thread_counts_in_its_caller(project, tmp_path, monkeypatch):
    for name in ("OMP_NUM_THREADS", "PYTHONHASHSEED"):
        monkeypatch.delenv(name, raising=False)
    project.write(
        "x.py", "import os\ndef make(out): (out / 'v').write_text(os.getenv('OMP_NUM_THREADS', ''))"
    )
    project.rules('custom("a", "x.py:make")')
    program = """
        import subprocess, sys, modelmake
        from distributed import LocalCluster

        if __name__ == "__main__":
            place = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
            with LocalCluster(n_workers=1, **place) as cluster:
                assert modelmake.build(cluster=cluster.scheduler_address).ok
                subprocess.run([sys.executable, "-m", "modelmake", "build"], check=True)
    """
    command = [sys.executable, project.write("drive.py", program)]
    variables = project.environment() | {"MODELMAKE_REMOTE": str(tmp_path / "remote")}
    ran = subprocess.run(command, cwd=project.root, env=variables, capture_output=True, text=True, check=True)
    assert "a: fresh" in ran.stdout and "runs on this machine" not in ran.stderr
    assert project.path("a", "v").read_text() == ""
