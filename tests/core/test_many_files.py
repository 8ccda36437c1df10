"""The work for each file stays small, and does not grow with the number of files."""

import os
from pathlib import Path

import pytest

from modelmake.core.inputs import changed_paths
from modelmake.core.remote.blob_format import Pack, RemotePart
from modelmake.core.store.blobs import Store
from modelmake.core.tracking.path_sets import PathTree


def test_storing_and_extracting_make_no_needless_call(tmp_path, monkeypatch):
    store = Store(tmp_path / "store")
    stored = store.put(b"data")
    store.checked_path(stored).unlink()
    (tmp_path / "out/a").mkdir(parents=True)
    calls = []
    for name in ("mkdir", "unlink"):
        monkeypatch.setattr(Path, name, lambda path, *_, **__: calls.append(str(path)))
        monkeypatch.setattr(os, name, lambda path, *_, **__: calls.append(str(path)))
    store.extract({"a/1": store.put(b"data"), "a/2": stored}, tmp_path / "out")
    monkeypatch.undo()
    assert calls == [str(tmp_path / "out")]
    assert (tmp_path / "out/a/2").read_bytes() == b"data"


def test_a_stream_that_fails_or_is_stored_already_leaves_no_temporary_file(tmp_path):
    def broken():
        yield b"da"
        raise OSError

    store = Store(tmp_path)
    assert store.put_stream([b"da", b"ta"]) == store.put_stream([b"data"])
    with pytest.raises(OSError):
        store.put_stream(broken())
    assert list(store.temporary.iterdir()) == []


def test_a_folder_with_many_new_files_is_listed_once(tmp_path, monkeypatch):
    listed = []
    monkeypatch.setattr(changed_paths, "files_under", lambda folder: listed.append(folder) or ["old"])
    changes = changed_paths.ChangedPaths(tmp_path, [f"{tmp_path}/data/{n}" for n in range(50)])
    assert (len(changes.entries("data")), len(listed)) == (50, 1)


def test_looking_up_a_pack_does_not_go_through_its_blobs():
    pack = Pack((RemotePart("0" * 32, 0),), blobs=(["cannot be hashed"],))
    assert pack in {pack}


def test_the_paths_within_a_folder_are_those_still_held():
    tree = PathTree()
    for path in ("/a/b", "/a/b/c/d", "/a/b/e", "/a/b/e", "/a/b/gone", "/a/bc"):
        tree.add(path)
    tree.remove("/a/b/e")
    tree.remove("/a/b/gone")
    assert tree.within("/a/b") == {"/a/b", "/a/b/c/d", "/a/b/e"}
    assert tree.within("/x") == set()
