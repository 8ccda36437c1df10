"""A remote that is down, slow, refusing or damaged costs a warning, and never a build."""

import os
import random
import signal
import threading
import time
from base64 import b64encode
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from modelmake.core.remote.client import RemoteClient, UnavailableError, path_of
from modelmake.core.settings.remote import remote_settings
from tests import servers
from tests.projects import wait_for
from tests.workspace.members import commit, git


def warnings(caplog):
    taken = [record.getMessage() for record in caplog.records if record.name == "modelmake"]
    caplog.clear()
    return taken


def test_a_remote_that_is_down_costs_one_warning_and_is_filled_later(chain, server):
    (port,) = servers.free_ports()
    down = f"http://user:hunter2@127.0.0.1:{port}/cache"
    said = chain.compile("build", MODELMAKE_REMOTE=down).stderr
    assert said.count("warning:") == 1 and "Connection refused" in said and "hunter2" not in said
    report = chain.compile_json("--require-remote", status=1, MODELMAKE_REMOTE=down)
    assert not report.ok and "Connection refused" in report.error

    server.fault = lambda request: request.answer(403)
    chain.build()
    server.fault = lambda request: False
    assert chain.build().ran() == []
    assert chain.clone(share_store=False).build().ran() == []


def test_require_remote_needs_a_remote(chain):
    assert "Set MODELMAKE_REMOTE" in chain.compile("build", "--require-remote", status=2).stderr


def hang(request):
    return request.handler.server.closing.wait()


def trickle(request):
    request.handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n")
    while not request.handler.server.closing.wait(0.01):
        request.handler.wfile.write(b" ")


def dawdle(request):
    request.handler.server.closing.wait(0.4)


def hang_up(request):
    request.handler.close_connection = True
    return True


FAULTS = {
    "hangs": (hang, "too slow"),
    "trickles": (trickle, "too slow"),
    "dawdles": (dawdle, "too slow"),
    "hangs up": (hang_up, "failed"),
    "refuses": (lambda request: request.answer(401), "Check MODELMAKE_REMOTE_TOKEN"),
    "is busy": (lambda request: request.answer(429, **{"Retry-After": 3600}), "429 Too Many"),
    "stays busy": (lambda request: request.answer(429, **{"Retry-After": 6}), "429 Too Many"),
    "is full": (lambda request: request.method == "PUT" and request.answer(507), "507 Insufficient"),
    "misleads": (lambda request: request.answer(307, Location="http://["), "is not valid"),
    "loops": (lambda request: request.answer(307, Location=request.path), "redirects without end"),
}
TIME_WASTERS = ("hangs", "trickles", "dawdles", "hangs up", "is busy")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failing_remote_is_given_up(chain, server, fault, caplog, monkeypatch):
    monkeypatch.setenv("MODELMAKE_REMOTE_TIMEOUT", "1" if fault in TIME_WASTERS else "10")
    server.fault, message = FAULTS[fault]
    assert len(chain.build().ran()) == 2
    (warning,) = warnings(caplog)
    assert message in warning


@pytest.mark.slow
def test_late_answers_do_not_make_up_for_each_other(project, server, monkeypatch):
    monkeypatch.setenv("MODELMAKE_REMOTE_TIMEOUT", "1")
    project.write("x.py", "def make(out, n): pass")
    project.rules('for n in range(80): custom(f"t{n}", "x.py:make", params={"n": n})')
    server.fault = dawdle
    project.compile("affected", "unread.txt")
    # Look-ups go eight at a time, and three rounds of 0.4 s use up the timeout.
    assert 0 < len(server.requests) <= 32


@pytest.mark.slow
def test_timely_answers_side_by_side_do_not_make_up_for_late_ones(server):
    def put(size):
        client.put("data", f"{size:032}", bytes(size))

    server.fault = dawdle
    client, failures = connect(server.url, timeout=2)
    with client.blocking(), ThreadPoolExecutor(3) as threads, pytest.raises(UnavailableError):
        for _ in range(6):
            put(1)
            list(threads.map(put, [1 << 20] * 3))
    assert "too slow" in failures[0]


@pytest.mark.slow
def test_a_late_answer_that_saves_an_action_is_worth_its_time(chain, server, caplog, monkeypatch):
    chain.edit("steps.py", "    seed =", "    time.sleep(1.5); seed =")
    chain.edit("steps.py", "import os,", "import time, os,")
    chain.build()
    monkeypatch.setenv("MODELMAKE_REMOTE_TIMEOUT", "2.3")
    server.fault = dawdle
    assert chain.clone(share_store=False).build("loud").ran() == [] and warnings(caplog) == []


@pytest.mark.slow
def test_an_upload_costs_nothing_while_the_build_goes_on(chain, server, tmp_path, caplog, monkeypatch):
    def hold_up_once(request):
        if request.method == "PUT" and first.acquire(blocking=False):
            server.closing.wait(1.5)
            (tmp_path / "go").touch()

    monkeypatch.setenv("MODELMAKE_REMOTE_TIMEOUT", "1")
    first, server.fault = threading.Lock(), hold_up_once
    wait = f"os.system('until [ -e /proc/self/root{tmp_path}/go ]; do sleep 0.02; done')"
    chain.edit("steps.py", '(out / "loud")', f'{wait}; (out / "loud")')
    chain.build()
    assert warnings(caplog) == [] and chain.clone(share_store=False).build().ran() == []


def connect(address, timeout):
    """A client, and the list that its failures go to."""
    settings = remote_settings({"MODELMAKE_REMOTE": address, "MODELMAKE_REMOTE_TIMEOUT": str(timeout)})
    failures = []
    return RemoteClient(settings, failures.append), failures


@pytest.mark.slow
def test_prompt_answers_never_use_up_the_timeout(server):
    server.fault = lambda request: server.closing.wait(0.02)
    client, failures = connect(server.url, timeout=1)
    with client.blocking():
        assert not any(client.has("data", f"{n:032}", 1) for n in range(150))
    assert failures == []


@pytest.mark.slow
def test_large_transfers_on_a_narrow_link_do_not_time_out_together(server):
    def share_the_link(request):
        """It moves 8 MiB a second in all, so eight parts at once would each take four seconds."""
        for _ in range(request.size >> 18):
            time.sleep(len(under_way) / 32)

    def fault(request):
        under_way.append(request)
        share_the_link(request)
        under_way.remove(request)

    under_way, server.fault = [], fault
    client, failures = connect(server.url, timeout=3)
    with client.blocking(), ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: client.put("data", f"{n:032}", bytes(4 << 20)), range(8)))
    assert failures == [] and len(server.objects) == 8


def test_a_large_transfer_that_hangs_costs_only_the_timeout(server):
    server.fault, started = hang, time.monotonic()
    client, failures = connect(server.url, timeout=0.5)
    with client.blocking(), pytest.raises(UnavailableError):
        client.put("data", "0" * 32, bytes(32 << 20))
    assert "too slow" in failures[0] and time.monotonic() - started < 10


def test_a_folder_that_hangs_is_given_up(tmp_path):
    (pipe := tmp_path / path_of("data", "0" * 32)).parent.mkdir(parents=True)
    os.mkfifo(pipe)
    client, failures = connect(str(tmp_path), timeout=0.5)
    with client.blocking(), pytest.raises(UnavailableError):
        client.get("data", "0" * 32, 1)
    assert "too slow" in failures[0]
    pipe.write_bytes(b"")


def test_a_connection_that_breaks_during_the_body_is_retried(server):
    def cut_the_first(request):
        if len(server.requests) == 1:
            return request.answer(200, b"wh", **{"Content-Length": 5}) and hang_up(request)
        return request.answer(200, b"whole")

    server.fault = cut_the_first
    assert connect(server.url, timeout=10)[0].get("data", "0" * 32, 5) == b"whole"


def test_a_put_that_is_redirected_with_303_is_still_a_put(server):
    server.fault = lambda request: request.path != "/moved" and request.answer(303, Location="/moved")
    connect(server.url, timeout=10)[0].put("data", "0" * 32, b"kept")
    assert server.objects == {"/moved": b"kept"}


def test_a_password_may_hold_signs_that_would_end_a_host_name(server):
    connect(server.url.replace("//", "//ann:p#?@s@"), timeout=10)[0].has("data", "0" * 32, 1)
    assert server.requests[0].headers["Authorization"] == "Basic " + b64encode(b"ann:p#?@s").decode()


def test_building_what_is_affected_pays_for_a_failing_remote_once(chain, server):
    git(chain, "init")
    commit(chain)
    server.fault = lambda request: request.answer(401)
    said = chain.compile("build", "--affected-since", "HEAD").stderr
    assert said.count("warning:") == len(server.take()) == 1
    chain.write("source.txt", "sugar")
    said = chain.compile("build", "--affected-since", "HEAD", "--require-remote", status=1).stderr
    assert said.startswith("error:") and chain.output("loud")["loud"] == b"SALT, PEPPER"


def test_https_to_a_plain_server_is_explained(chain, tmp_path, caplog, monkeypatch):
    with servers.nginx(tmp_path / "nginx") as address:
        monkeypatch.setenv("MODELMAKE_REMOTE", address.replace("http:", "https:"))
        chain.build()
    (warning,) = warnings(caplog)
    assert "does not speak TLS" in warning


def test_a_missing_folder_is_a_failure_to_a_reader(chain, tmp_path, monkeypatch):
    monkeypatch.setenv("MODELMAKE_REMOTE", str(tmp_path / "not mounted"))
    monkeypatch.setenv("MODELMAKE_REMOTE_MODE", "read")
    assert "there is no such folder" in chain.failure(require_remote=True)


def test_a_remote_that_dies_during_a_restore_leaves_the_work_to_us(chain, server, caplog):
    chain.build()
    server.fault = lambda request: (
        len(server.objects.get(request.path, "")) == 600_000 and request.answer(400)
    )
    clone = chain.clone(share_store=False)
    assert "base:custom" in clone.build().ran()
    assert clone.output("base") == chain.output("base") and len(warnings(caplog)) == 1


def test_a_folder_that_cannot_be_used_costs_one_warning(chain, monkeypatch, caplog):
    monkeypatch.setenv("MODELMAKE_REMOTE", str(chain.write("a file", "")))
    chain.build()
    (warning,) = warnings(caplog)
    assert "Not a directory" in warning


@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_429_and_5xx_are_retried(chain, server, scheme, caplog, monkeypatch):
    if scheme == "s3":
        for name, value in (servers.s3_variables(server.url) | {"MODELMAKE_REMOTE": "s3://bucket"}).items():
            monkeypatch.setenv(name, value)
    statuses = {"GET": [429, 500], "PUT": [503, 502]}
    server.fault = lambda request: (
        statuses.get(request.method) and request.answer(statuses[request.method].pop())
    )
    chain.build(require_remote=True)
    assert statuses == {"GET": [], "PUT": []}
    assert chain.clone(share_store=False).build().ran() == [] and warnings(caplog) == []


def test_a_remote_that_refuses_uploads_is_still_read(chain, server, caplog):
    chain.build("loud")
    server.fault = lambda request: request.method == "PUT" and request.answer(403)
    clone = chain.clone(share_store=False)
    clone.write("source.txt", "sugar")
    clone.build()
    (warning,) = warnings(caplog)
    assert "MODELMAKE_REMOTE_MODE=read" in warning
    clone.write("source.txt", "salt")
    assert clone.build().ran() == []


def test_ctrl_c_does_not_wait_for_a_remote_that_hangs(chain, server):
    server.fault = lambda request: request.method == "PUT" and hang(request)
    process = chain.start("build", MODELMAKE_REMOTE_TIMEOUT="3600")
    try:
        wait_for(lambda: any(request.method == "PUT" for request in server.requests))
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1] == "error: interrupted\n" and process.returncode == 130
    finally:
        process.kill()


def flip(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :] if data else b"x"


HARMS = {"flipped": flip, "cut": lambda data: data[: len(data) // 2], "gone": None}


def harm(server, path, how):
    if HARMS[how]:
        server.objects[path] = HARMS[how](server.objects[path])
    else:
        del server.objects[path]


def assert_missed_then_repaired(chain):
    for is_repaired in (False, True):
        clone = chain.clone(share_store=False)
        ran = clone.build().ran()
        assert [clone.output(name) for name in ("base", "loud")] == [
            chain.output(n) for n in ("base", "loud")
        ]
        assert not (is_repaired and ran)


@pytest.mark.parametrize("how", ["flipped", "gone"])
def test_each_damaged_entry_is_a_miss_and_is_repaired(chain, server, how):
    chain.build()
    whole = dict(server.objects)
    assert Counter(path.split("/")[3] for path in whole).keys() == {"data", "records", "reads", "latest"}
    for path in whole:
        server.objects = dict(whole)
        harm(server, path, how)
        assert_missed_then_repaired(chain)


@pytest.mark.parametrize("seed", range(3))
def test_damage_in_many_places_is_repaired_by_one_build(chain, server, seed):
    chain.edit("rules/main.py", "600_000", "9_000_000")
    chain.build()
    for path in sorted(server.objects):
        if seed == 0 or ("/data/" in path and random.Random(path + str(seed)).random() < 0.6):
            harm(server, path, "cut" if seed == 1 else "flipped")
    assert_missed_then_repaired(chain)


def test_read_mode_does_not_repair(chain, server, monkeypatch, caplog):
    chain.build()
    for path in server.paths("records"):
        harm(server, path, "flipped")
    monkeypatch.setenv("MODELMAKE_REMOTE_MODE", "read")
    server.take()
    assert len(chain.clone(share_store=False).build().ran()) == 2
    assert server.take("PUT") == [] and len(warnings(caplog)) == 1


def test_a_damaged_local_blob_is_fetched_and_not_made_again(chain, server):
    chain.build()
    blob = max(chain.store.glob("v1/blobs/*/*"), key=lambda path: path.stat().st_size)
    blob.write_bytes(flip(blob.read_bytes()))
    clone = chain.clone(share_store=True)
    assert clone.build().ran() == [] and clone.output("base") == chain.output("base")
