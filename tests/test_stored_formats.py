"""What commit ca1669b stored opens with today's code: store, remotes, lock file and manifests.

Its records depend on all the code that made them, so no build of today hits one. The tests that decode them
therefore call the store and the remote cache directly, and the others run the command.
"""

import json
import os
import shutil

import numpy as np
import pytest
from xxhash import xxh3_128_hexdigest

import modelmake
from modelmake.core.graph.events import Listener
from modelmake.core.remote.cache import RemoteCache
from modelmake.core.settings.remote import remote_settings
from modelmake.core.store.blobs import Store
from modelmake.core.store.records import Records
from tests.stored_formats.regenerate import KEY, PORT, SOURCES, STORED, serving

TARGETS = ["labels", "legacy", "network"]
RECORDS = 7
REMOTES = {"remote": "", "signed-remote": KEY}


@pytest.fixture
def project(project):
    """The project as that commit left it, with its remotes beside it and its server on a free port."""
    shutil.copytree(SOURCES, project.root, dirs_exist_ok=True)
    shutil.copytree(STORED / "build", project / "build")
    shutil.copy(STORED / "modelmake.lock", project.root)
    for name in ("store", *REMOTES):
        # Garbage collection spares new files, even those that no record names.
        for path in shutil.copytree(STORED / name, project.root.with_name(name)).rglob("*"):
            os.utime(path, (1e9, 1e9))
    with serving(project / "served") as port:
        for name in ("rules/main.py", "modelmake.lock"):
            project.edit(name, f":{PORT}/", f":{port}/")
        yield project


def remote_variables(project, name):
    return {"MODELMAKE_REMOTE": str(project.root.with_name(name)), "MODELMAKE_REMOTE_KEY": REMOTES[name]}


def answer(project, *arguments, **variables):
    return json.loads(project.compile(*arguments, "--json", **variables).stdout)


def old_manifest(target):
    return json.loads((STORED / "build" / target / "manifest.json").read_text())


def files_in(folder):
    """The content and the executable bit of each file but the manifest."""
    return {
        str(path.relative_to(folder)): (path.read_bytes(), os.access(path, os.X_OK))
        for path in folder.rglob("*")
        if path.is_file() and path.name != "manifest.json"
    }


def results(records, folder):
    """The key, read set and record of each result that `records` finds under the keys in a folder."""
    keys = sorted(path.name for path in folder.glob("*/reads/*/*"))
    return [(key, reads, records.get(key, reads)) for key in keys for reads in records.read_sets(key)]


def assert_extracts(store, found, scratch):
    """Every bundle comes out whole, and the files of each target are among them."""
    assert len(found) == RECORDS
    extracted = []
    for name in {name for _, _, record in found for name in record.outputs.values()}:
        hashes = store.extract(store.bundle(name).files, scratch / name)
        extracted.append(files := files_in(scratch / name))
        assert hashes == {path: xxh3_128_hexdigest(content) for path, (content, _) in files.items()}
    for target in TARGETS:
        assert files_in(STORED / "build" / target) in extracted


def test_verify_and_gc_lose_nothing_of_the_store(project):
    blobs = len(list(project.store.glob("v1/blobs/*/*")))
    assert answer(project, "cache", "gc")["removed_files"] == 0
    verified = answer(project, "cache", "verify")
    assert (verified["blobs"], verified["records"], verified["faults"]) == (blobs, RECORDS, [])


@pytest.mark.parametrize("remote", REMOTES)
def test_gc_loses_nothing_of_a_remote(project, remote):
    variables = remote_variables(project, remote)
    assert answer(project, "cache", "gc", "--remote", **variables)["removed_files"] == 0
    assert answer(project, "cache", "stats", "--remote", **variables)["records"] == RECORDS


def test_every_result_comes_out_of_the_store(project, tmp_path):
    store = Store(project.store)
    found = results(Records(store), project.store)
    assert_extracts(store, found, tmp_path / "extracted")
    reads = {read for _, read_set, _ in found for read in read_set}
    assert {"module:steps.py", "file:scale.txt", "env:LABEL_PREFIX", "package:onnx"} <= reads


@pytest.mark.parametrize(
    ("remote", "key", "opens"),
    [("remote", "", True), ("signed-remote", KEY, True), ("signed-remote", "another key", False)],
)
def test_every_result_comes_out_of_a_remote(project, tmp_path, remote, key, opens):
    store = Store(tmp_path / "empty-store")
    settings = remote_settings(remote_variables(project, remote) | {"MODELMAKE_REMOTE_KEY": key})
    cache = RemoteCache(settings, store, project.root, Listener(), pytest.fail)
    found = results(cache, project.root.with_name(remote))
    for name in {name for _, _, record in found for name in record.outputs.values()}:
        cache.transfers.fetch(store.bundle(name).blobs(), store.has)
    cache.close()
    if not opens:
        assert found == []
        return
    assert_extracts(store, found, tmp_path / "extracted")
    local = results(Records(Store(project.store)), project.store)
    assert [(k, reads, r.outputs) for k, reads, r in found] == [
        (k, reads, r.outputs) for k, reads, r in local
    ]


@pytest.mark.parametrize("remote", REMOTES)
def test_a_locked_build_on_top_gives_the_same_files(project, remote):
    lock = (project / "modelmake.lock").read_bytes()
    done = project.compile("build", "--locked", "--require-remote", **remote_variables(project, remote))
    assert "remote cache" not in done.stderr
    assert (project / "modelmake.lock").read_bytes() == lock
    for target in TARGETS:
        assert files_in(project / "build" / target) == files_in(STORED / "build" / target)
        assert project.manifest(target)["files"] == old_manifest(target)["files"]
    assert project.manifest("legacy")["verification"]["status"] == "passed"
    assert answer(project, "cache", "verify")["faults"] == []


def test_the_old_pin_refuses_a_changed_download(project):
    (pin,) = json.loads((project / "modelmake.lock").read_text())["pins"].values()
    project.write("served/labels.txt", "fish\n")
    assert f"pinned {pin}" in project.compile("build", "--locked", status=1).stderr


@pytest.mark.parametrize("target", TARGETS)
def test_show_gives_the_old_manifest(project, target):
    assert old_manifest(target).items() <= answer(project, "show", f"build/{target}").items()
    shown = project.compile("show", f"build/{target}").stdout
    assert all(name in shown for name in old_manifest(target)["files"])
    assert "is out of date" in project.compile("show", target, status=1).stderr


@pytest.mark.parametrize("path", ["build/legacy", "build/legacy/model.onnx"])
def test_an_old_output_loads_by_its_path(project, path):
    x = np.arange(128, dtype=np.float32).reshape(2, 64)
    (y,) = modelmake.load(project / path)(x)
    np.testing.assert_array_equal(y, x @ (np.arange(192).reshape(64, 3) % 7 * 0.25))


@pytest.mark.parametrize("has_index", [True, False])
def test_clean_knows_the_old_outputs(project, has_index):
    if not has_index:
        shutil.rmtree(project / "build/.modelmake")
    assert sorted(answer(project, "clean")["removed"]) == [f"build/{target}" for target in TARGETS]
    assert not any((project / "build" / target).exists() for target in TARGETS)
