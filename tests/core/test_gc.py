"""`compile cache stats` and `gc`, and the bound on the store."""

import json
import os
import subprocess
import time

import pytest

from modelmake.core.cache.gc import local_store
from modelmake.core.store.blobs import Store
from modelmake.core.store.integrity import check_integrity
from tests.projects import wait_for

MB = 1 << 20


@pytest.fixture
def three(project):
    """Three targets of a megabyte each."""
    project.write(
        "steps.py",
        """
        import os, random, time

        def make(out, seed):
            (out / "data").write_bytes(random.Random(seed).randbytes(1 << 20))

        def wait(out, source, signals):
            go = f"/proc/self/root{signals}/go"  # A look through /proc is no dependency.
            os.system(f"touch {signals}/waiting; until [ -e {go} ]; do sleep 0.02; done")
            (out / "done").write_text("")
        """,
    )
    project.rules('for name in "abc": custom(name, "steps.py:make", params={"seed": name})')
    return project


def age(folder, days):
    for path in folder.rglob("*"):
        earlier = path.stat().st_mtime - days * 86_400
        os.utime(path, (earlier, earlier))


def build_on_successive_days(project, names, *folders):
    for name in names:
        project.build(name)
        for folder in folders:
            age(folder, 1)


def cached(project, *, share_store=True):
    report = project.clone(share_store=share_store).build(dry_run=True)
    return "".join(n for n, target in report.targets.items() if target["actions"][0]["status"] == "cached")


def cache(project, *arguments, **keywords):
    return json.loads(project.compile("cache", *arguments, "--json", **keywords).stdout)


def test_gc_removes_the_least_recently_used_and_a_no_op_is_a_use(three):
    build_on_successive_days(three, "abca", three.store)
    before = cache(three, "stats")
    assert before["records"] == 3 and 3 * MB < before["size"] < 3.1 * MB and before["max_size"] == 50 * 10**9
    collected = cache(three, "gc", "--max-size", "2.5MB")
    assert collected["size"] == before["size"] - collected["removed_size"] == cache(three, "stats")["size"]
    assert cached(three) == "ac" and not check_integrity(Store(three.store)).faults


def test_gc_by_age_and_then_of_everything(three):
    build_on_successive_days(three, "abc", three.store)
    three.compile("cache", "gc", "--older-than", "1.5d")
    assert cached(three) == "c"
    assert "0 B left" in three.compile("cache", "gc", "--max-size", "0").stdout
    assert three.build().ran() == []
    three.compile("clean")
    assert len(three.build().ran()) == 3


@pytest.mark.parametrize("limit", [("--max-size", "2.5MB"), ("--older-than", "30d")])
@pytest.mark.parametrize("is_remote", [False, True])
def test_what_is_dated_in_the_future_goes_first(three, tmp_path, monkeypatch, limit, is_remote):
    folder = tmp_path / "remote" if is_remote else three.store
    if is_remote:
        monkeypatch.setenv("MODELMAKE_REMOTE", str(folder))
    three.build("a")
    age(folder, -365)
    three.build("b", "c")
    cache(three, "gc", *limit, *["--remote"] * is_remote)
    assert three.clone(share_store=not is_remote).build().ran() == ["a:custom"]


def test_a_date_a_minute_ahead_spares_nothing_while_no_build_runs(three):
    three.build("a")
    age(three.store, -1 / 24 / 60)
    cache(three, "gc", "--max-size", "0")
    assert cache(three, "stats")["files"] == 0


def test_a_small_file_counts_as_the_blocks_that_it_takes(project):
    store = Store(project.store)
    for number in range(300):
        store.put(b"%d" % number)
    du = subprocess.run(["du", "-k", *store.entries("blobs")], capture_output=True, text=True, check=True)
    on_disk = sum(int(line.split()[0]) for line in du.stdout.splitlines()) * 1024
    assert cache(project, "stats")["size"] == on_disk <= store.added
    local_store.enforce_bound(store, on_disk // 2)
    assert store.entries("blobs") == []


def test_a_blob_stays_while_any_kept_record_names_it(three):
    three.rules(
        'for seed, name in enumerate("ab"): custom(name, "steps.py:make", params={"seed": [7, 7.0][seed]})'
    )
    build_on_successive_days(three, "ab", three.store)
    assert local_store.collect(Store(three.store), None, 1.5 * 86_400).size < 10_000
    assert three.clone(share_store=True).build("b").ran() == []


def test_gc_spares_all_that_a_running_build_uses(three, tmp_path):
    build_on_successive_days(three, "ab", three.store)
    waiting = f'custom("z", "steps.py:wait", inputs={{"source": "//a"}}, params={{"signals": "{tmp_path}"}})'
    three.write("rules/more.py", f"from modelmake import custom\n{waiting}")
    process = three.start("build", "z", "c", "-j2")
    try:
        wait_for((tmp_path / "waiting").exists)
        wait_for(three.path("c", "data").exists)
        unnamed = Store(three.store).put(b"its record is yet to be written")
        local_store.collect(Store(three.store), 0, None)
    finally:
        (tmp_path / "go").touch()
    assert process.communicate()[1] == "" and process.returncode == 0
    assert Store(three.store).read(unnamed) and cached(three) == "acz"


def test_gc_takes_abandoned_downloads_and_temporary_files(project):
    root = Store(project.store).root
    for name in ("partial/0123", "partial/0123.version", "tmp/stray", "tmp/dead/file", "blobs/ab/abcd"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("x")
    age(root, 40)
    local_store.collect(Store(project.store), None, 30 * 86_400)
    assert [path.name for path in root.rglob("*") if path.is_file()] == ["size"]


def test_the_store_is_kept_under_its_bound_and_a_no_op_does_not_look(three):
    three.write("pyproject.toml", '[tool.modelmake]\ncache_size = "2.5MB"')
    build_on_successive_days(three, "abc", three.store / "v1/records", three.store / "v1/uses")
    assert cached(three) == "bc"
    three.edit("pyproject.toml", "2.5MB", "1kB")
    three.build("c")
    assert cached(three) == "bc"


def test_gc_of_a_folder_remote(three, tmp_path, monkeypatch):
    monkeypatch.setenv("MODELMAKE_REMOTE", str(remote := tmp_path / "remote"))
    build_on_successive_days(three, "abc", remote)
    three.clone(share_store=False).build("a")
    (on_its_way := remote / "remote-v1/data/00/00").parent.mkdir(exist_ok=True)
    on_its_way.write_text("its record is yet to be written")
    (half_written := next(remote.glob("*/records/*")) / os.urandom(12).hex()).write_text("{")
    os.utime(half_written, (time.time() - 60,) * 2)
    (foreign := remote / "notes.txt").write_text("not ours")
    assert cache(three, "stats", "--remote")["records"] == 3
    assert cache(three, "gc", "--remote", "--max-size", "2.5MB")["size"] < 2.1 * MB
    assert three.clone(share_store=False).build().ran() == ["b:custom"]
    cache(three, "gc", "--remote", "--max-size", "0")
    assert on_its_way.exists() and half_written.exists() and foreign.exists()


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["--max-size", "lots"], {}, "such as 20GB"),
        (["--older-than", "30"], {}, "such as 30d"),
        (["--remote"], {"MODELMAKE_REMOTE": "s3://bucket"}, "Let the server expire"),
        (
            ["--remote"],
            {"MODELMAKE_REMOTE": "shared", "MODELMAKE_REMOTE_MODE": "read"},
            "nothing may be removed",
        ),
    ],
)
def test_gc_refuses_what_it_cannot_do(project, arguments, variables, message):
    assert message in project.compile("cache", "gc", *arguments, status=2, **variables).stderr
