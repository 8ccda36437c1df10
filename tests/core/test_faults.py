"""After any fault a target's folder is wholly old or wholly new, and the next build is right."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from modelmake.core.build import atomic_swap
from tests.projects import search, wait_for

STEPS = """
import os, pathlib, time

def copy(out, source):
    text = (source / "a" if source.is_dir() else source).read_text()
    for name in "ab":
        (out / name).write_text(text + name)

def slow(out, **_):
    text = pathlib.Path("data.txt").read_text()
    open("started", "a").write(f"{os.getpid()}\\n")
    # A look through /proc is no dependency.
    while not os.path.exists("/proc/self/cwd/go"):
        time.sleep(0.01)
    (out / "a").write_text(text)
"""


@pytest.fixture
def pair(project):
    project.write("steps.py", STEPS)
    project.write("data.txt", "old")
    project.rules("""
        first = custom("first", "steps.py:copy", inputs={"source": "data.txt"})
        custom("second", "steps.py:copy", inputs={"source": first})
    """)
    return project


@pytest.fixture
def slow(pair):
    pair.rules("""
        first = custom("first", "steps.py:copy", inputs={"source": "data.txt"})
        custom("slow", "steps.py:slow", inputs={"source": first})
    """)
    return pair


def started(project):
    """The process id of each run of the slow step so far."""
    return (
        [int(word) for word in (project / "started").read_text().split()]
        if (project / "started").exists()
        else []
    )


def descendants(pid):
    table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid="], text=True).split()
    parents = dict(zip(map(int, table[::2]), map(int, table[1::2]), strict=True))
    found = [pid]
    for parent in found:
        found += [child for child in parents if parents[child] == parent]
    return found[1:]


def alive(pids):
    states = subprocess.run(
        ["ps", "-o", "stat=", "-p", ",".join(map(str, pids))], capture_output=True, text=True
    )
    return [state for state in states.stdout.split() if not state.startswith("Z")]


# Counts each write under the store and build/, in every process of a build, and kills at the chosen one.
# Threads and forks share the counter's offset, so a write adds a token and looks for it at that point.
KILLER = """
import os, sys
counter = os.open(os.environ["COUNTER"], os.O_RDWR | os.O_APPEND | os.O_CREAT)
main = int(os.environ.setdefault("MAIN", str(os.getpid())))
point, victim, places = int(os.environ["POINT"]), os.environ["VICTIM"], tuple(os.environ["PLACES"].split(":"))

def hook(event, args):
    writes = event in ("os.rename", "os.mkdir", "os.utime", "shutil.rmtree", "sqlite3.connect") or (
        event == "open" and args[2] & os.O_ACCMODE
    )
    if event == "os.mkdir" and os.path.isdir(args[0]):
        return
    if writes and str(args[0]).startswith(places) and (victim == "main" or os.getpid() != main):
        os.write(counter, token := os.urandom(8))
        if os.pread(counter, 8, 8 * (point - 1)) == token:
            os.kill(main if victim == "main" else os.getpid(), 9)

sys.addaudithook(hook)
"""


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["main", "worker"])
def test_a_kill_at_any_write_leaves_whole_outputs(pair, tmp_path, victim):
    (hooks := tmp_path / "hooks").mkdir()
    (hooks / "sitecustomize.py").write_text(KILLER)
    pair.build()
    old = {name: pair.output(name) for name in ("first", "second")}
    shutil.copytree(pair / "build", tmp_path / "old-build")
    shutil.copytree(pair.store, tmp_path / "old-store")
    pair.write("data.txt", "new")
    clean = pair.clean_build()
    point, status = 0, None
    while status != 0:
        point += 1
        for folder, saved in ((pair / "build", "old-build"), (pair.store, "old-store")):
            shutil.rmtree(folder)
            shutil.copytree(tmp_path / saved, folder)
        settings = {"COUNTER": str(tmp_path / f"counter-{point}"), "POINT": str(point), "VICTIM": victim}
        process = pair.start(
            "build", PYTHONPATH=search(hooks), PLACES=f"{pair.store}:{pair / 'build'}", **settings
        )
        _, errors = process.communicate()
        status = process.returncode
        assert status in (0, -9 if victim == "main" else 1), errors
        assert status != 1 or "SIGKILL" in errors
        for name in old:
            assert pair.output(name) in (old[name], clean.output(name))
        pair.build()
        assert [pair.output(name) for name in old] == [clean.output(name) for name in old]
    assert (tmp_path / f"counter-{point}").stat().st_size < 8 * point, "a kill went unnoticed"
    assert point > (60 if victim == "main" else 20)
    assert pair.compile("cache", "verify")


@pytest.mark.parametrize("renames_done", [1, 2])
def test_a_swap_made_of_two_renames_is_repaired(pair, renames_done):
    pair.build()
    good = pair.output("first")
    (parked := pair / "build/.modelmake/replaced").mkdir()
    (pair / "build/first").rename(parked / "first")
    if renames_done == 2:
        shutil.copytree(parked / "first", pair / "build/first")
    pair.edit("steps.py", "text + name", "1 / 0")
    pair.failure()
    assert pair.output("first") == good
    assert list(parked.iterdir()) == []


def test_two_renames_stand_in_where_the_system_cannot_exchange(pair, monkeypatch):
    monkeypatch.setattr(atomic_swap, "exchange", lambda *_: False)
    pair.build()
    pair.write("data.txt", "new")
    pair.build()
    assert pair.output("second") == pair.clean_build().output("second")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_every_process_and_keeps_finished_actions(slow, number):
    process = slow.start("build", "--json")
    wait_for(lambda: started(slow))
    family = descendants(process.pid)
    assert started(slow)[0] in family
    process.send_signal(number)
    stdout, _ = process.communicate()
    if number == signal.SIGKILL:
        wait_for(lambda: not alive(family))
    else:
        assert not alive(family[:2])
        assert process.returncode == 130
        assert json.loads(stdout)["error"] == "interrupted"
    (slow / "go").touch()
    assert slow.build().ran() == ["slow:custom"]
    assert list((slow.store / "v1/tmp").iterdir()) == []


def test_killing_the_fork_server_fails_its_action_and_leaves_no_worker(slow):
    process = slow.start("build", "slow")
    wait_for(lambda: started(slow))
    family = descendants(process.pid)
    # A worker's process group is that of the process which the server forked.
    server = subprocess.check_output(["ps", "-o", "ppid=", "-p", str(os.getpgid(started(slow)[0]))])
    os.kill(int(server), signal.SIGKILL)
    assert "fork server was killed" in process.communicate(timeout=60)[1]
    wait_for(lambda: not alive(family))


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("import ctypes; ctypes.string_at(0)", "killed by SIGSEGV"),
        ("os.kill(os.getpid(), 9)", "killed by SIGKILL.\nThat usually means that memory ran out"),
        ("os.abort()", "killed by SIGABRT"),
        ("os._exit(0)", "exited with status 0 before the stage had finished"),
        ("raise SystemExit(0)", "sys.exit(0)"),
    ],
)
def test_a_crash_fails_one_action_and_names_the_signal(pair, statement, words):
    pair.write("crash.py", f"import os\ndef crash(out):\n    (out / 'half').touch(); {statement}")
    pair.write("rules/crash.py", "import modelmake; modelmake.custom('crash', 'crash.py:crash')")
    report = pair.attempt(keep_going=True)
    assert report.statuses == {"crash": "failed", "first": "built", "second": "built"}
    assert words in report.error


def test_a_timeout_stops_a_stage_and_what_it_started(project):
    project.rules('command("hang", ["sh", "-c", "sleep 600 & echo $! > pid; wait"], timeout=0.5)')
    assert "longer than timeout=0.5 seconds" in project.failure()
    wait_for(lambda: not alive([int((project / "pid").read_text())]))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can find a process that left its group")
def test_a_process_in_a_session_of_its_own_ends_with_its_stage(project):
    start = "subprocess.Popen(['sleep', '600'], start_new_session=True)"
    project.write("x.py", f"import subprocess\ndef make(out): open('pid', 'w').write(str({start}.pid))")
    project.rules('custom("a", "x.py:make")')
    assert "`sleep 600` was still running" in project.failure()
    assert not alive([int((project / "pid").read_text())])


def test_a_truncated_manifest_needs_no_index_to_be_replaced(pair):
    pair.build()
    truncate(pair.path("first", "manifest.json"))
    shutil.rmtree(pair / "build/.modelmake")
    assert pair.build().statuses["first"] == "restored"


@pytest.mark.parametrize("edits", [["new"], ["new", "old"]])
@pytest.mark.parametrize("declared", [True, False])
def test_an_input_edited_while_its_action_runs_voids_the_result(slow, edits, declared):
    if declared:
        slow.rules('custom("slow", "steps.py:slow", inputs={"source": "data.txt"})')
    process = slow.start("build")
    wait_for(lambda: started(slow))
    for text in edits:
        slow.write("data.txt", text)
    (slow / "go").touch()
    assert process.wait() == 0, process.communicate()
    assert (len(started(slow)), slow.path("slow", "a").read_text()) == (2, edits[-1])
    slow.write("data.txt", "old")
    slow.build()
    assert slow.path("slow", "a").read_text() == "old"


def test_an_input_that_never_rests_fails_clearly(project):
    project.write("log.txt", "")
    project.rules('command("t", ["sh", "-c", "echo x >> {log}; touch {out}/f"], inputs={"log": "log.txt"})')
    assert "log.txt changed each time" in project.failure()


def test_builds_at_once_run_each_action_once(slow):
    slow.edit("steps.py", 'open("started"', f'open("{slow / "started"}"')
    slow.edit("steps.py", "self/cwd/go", f"self/root{slow / 'go'}")
    checkouts = [slow, slow, slow.clone(share_store=True), slow.clone(share_store=True)]
    processes = [checkout.start("build", "--json") for checkout in checkouts]
    wait_for(lambda: started(slow) and all((checkout / "build/first").exists() for checkout in checkouts))
    (slow / "go").touch()
    documents = [json.loads(process.communicate()[0]) for process in processes]
    actions = [
        a for document in documents for target in document["targets"].values() for a in target["actions"]
    ]
    assert [action["status"] for action in actions].count("ran") == 2
    assert [checkout.path("slow", "a").read_text() for checkout in checkouts] == ["old"] * 4


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


HARMS = [flip, truncate, Path.unlink]


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("keep_index", [True, False])
def test_damage_to_any_one_stored_file_is_repaired(pair, harm, keep_index):
    pair.build()
    good = pair.output("second")
    stored = [
        path for section in ("blobs", "records", "reads") for path in pair.store.glob(f"v1/{section}/*/*")
    ]
    assert len(stored) >= 10
    for path in stored:
        if path.exists():
            harm(path)
        shutil.rmtree(pair / ("build/second" if keep_index else "build"))
        pair.build()
        assert pair.output("second") == good


@pytest.mark.parametrize("harm", HARMS)
def test_a_wholly_damaged_store_is_found_and_rebuilt(pair, harm):
    pair.build()
    pair.compile("cache", "verify")
    for path in pair.store.glob("v1/blobs/*/*"):
        harm(path)
    pair.edit("rules/main.py", '{"source": first}', '{"source": first.file("b")}')
    clone = pair.clone(share_store=False)
    shutil.copytree(pair.store, clone.store)
    assert "damaged and removed" in clone.compile("cache", "verify", status=1).stdout
    clone.compile("cache", "verify")
    assert pair.build().ran() == ["first:custom", "second:custom"]
    assert pair.output("second") == pair.clean_build().output("second")


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("name", ["second/a", "second/manifest.json", ".modelmake/index-1.sqlite"])
def test_a_damaged_output_or_index_is_restored(pair, harm, name):
    pair.build()
    good, times = pair.output("second"), (path := pair / "build" / name).stat()
    harm(path)
    if path.exists():
        os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert pair.build().ran() == []
    assert pair.output("second") == good


def test_a_store_that_cannot_be_written_is_named_and_loses_nothing(pair):
    pair.build()
    good = pair.output("second")
    # Permissions do not stop root, but a file in the place of a folder stops everyone.
    shutil.rmtree(pair.store / "v1/tmp")
    (pair.store / "v1/tmp").touch()
    shutil.rmtree(pair / "build/second")
    assert pair.build().statuses["second"] == "restored"
    pair.write("data.txt", "new")
    assert f"cannot write to the store at {pair.store}" in pair.failure()
    assert pair.output("second") == good


@pytest.mark.parametrize("cached", [False, True])
def test_a_full_disk_fails_clearly_and_loses_nothing(pair, cached):
    pair.build()
    good = pair.output("first")
    pair.write("data.txt", "x" * 300_000)
    if cached:
        pair.clone(share_store=True).build()
    # A limit on file size fails a write half way, as a full disk does, and needs no privilege to set up.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        process = pair.start("build")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Free some space" in process.communicate()[1]
    assert (process.returncode, pair.output("first")) == (1, good)
    pair.build()
    assert pair.output("second") == pair.clean_build().output("second")


def test_jobs_that_would_not_fit_in_memory_together_take_turns(project):
    project.write("pyproject.toml", '[tool.modelmake]\nmemory = "100MB"')
    project.rules("""
        for n in range(3):
            command(f"t{n}", ["sh", "-c", f"mkdir busy && sleep 0.1 && rmdir busy && touch {{out}}/{n}"])
    """)
    assert project.build(jobs=3).ran("command") == ["t0", "t1", "t2"]


def test_jobs_run_side_by_side(project):
    project.rules("""
        for me, other in ("ab", "ba"):
            script = f"touch {me}; until test -e {other}; do sleep 0.01; done; touch {{out}}/f"
            command(me, ["sh", "-c", script], timeout=60)
    """)
    assert project.build(jobs=2).ran("command") == ["a", "b"]
