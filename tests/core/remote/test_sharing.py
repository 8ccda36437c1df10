"""What travels to and from a remote that works."""

import random
import shutil
from contextlib import closing

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from modelmake.core.base.errors import UsageError
from modelmake.core.cache.last_results import LastResults
from modelmake.core.remote import packs
from modelmake.core.settings.remote import remote_settings
from modelmake.core.store.bundle import Blob
from modelmake.core.store.index import Index
from modelmake.workspace.workspace import Workspace
from tests import servers
from tests.projects import search

RESTORED = {"base": "restored", "loud": "restored"}


@pytest.fixture(params=["folder", "nginx", pytest.param("seaweedfs", marks=pytest.mark.slow)])
def backend(request, project, tmp_path, monkeypatch):
    if request.param == "folder":
        monkeypatch.setenv("MODELMAKE_REMOTE", str(tmp_path / "not made yet"))
        yield
    elif request.param == "nginx":
        with servers.nginx(tmp_path / "nginx") as address:
            monkeypatch.setenv("MODELMAKE_REMOTE", address)
            yield
    else:
        with servers.seaweedfs(tmp_path / "weed") as variables:
            for name, value in variables.items():
                monkeypatch.setenv(name, value)
            yield


def moved(requests):
    return sum(request.size for request in requests)


def test_a_fresh_clone_restores_what_another_built(chain, backend):
    chain.edit("rules/main.py", "600_000", "9_000_000")
    assert chain.compile("build", "--require-remote").stderr == ""
    clone = chain.clone(share_store=False)
    assert clone.compile_json("--require-remote").statuses == RESTORED
    assert [clone.output(name) for name in RESTORED] == [chain.output(name) for name in RESTORED]


def test_a_result_remembers_how_long_it_took(chain, server):
    def remembered(project):
        (action,) = Workspace(project.root).targets.select(["loud"])[0].actions
        with closing(Index(project / "build/.modelmake")) as index:
            return LastResults(index, remember=False).last(action).record.seconds

    (action,) = chain.build().targets["loud"]["actions"]
    assert round(remembered(chain), 3) == action["seconds"] > 0
    for clone in (chain.clone(share_store=True), chain.clone(share_store=False)):
        assert clone.build().statuses == RESTORED
        assert remembered(clone) == remembered(chain)


def test_only_what_is_needed_comes_down(chain, server):
    chain.build()
    clone = chain.clone(share_store=False)
    server.take()
    assert clone.build("loud").ran() == []
    clone.edit("steps.py", "upper", "title")
    chain.edit("steps.py", "upper", "title")
    chain.build("base")
    server.take()
    assert clone.build("loud").ran() == ["loud:custom"]
    assert moved(server.take("GET")) < 50_000
    assert clone.output("loud")["loud"] == b"Salt, Pepper"
    clone.compile("cache", "verify")

    assert clone.build("base").statuses == {"base": "restored"}
    assert clone.output("base") == chain.output("base")


def test_a_result_whose_blobs_never_came_is_made_again_without_the_remote(chain, server, monkeypatch):
    chain.build()
    clone = chain.clone(share_store=False)
    clone.build("loud")
    monkeypatch.delenv("MODELMAKE_REMOTE")
    assert clone.build("base").ran() == ["base:custom"]
    assert clone.output("base") == chain.output("base")


def test_local_results_go_up_once_and_a_no_op_asks_nothing(chain, server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("MODELMAKE_REMOTE")
        chain.build()
    assert set(chain.build().statuses.values()) == {"fresh"}
    uploads = [request.path for request in server.take("PUT")]
    assert len(uploads) == len(set(uploads)) > 0
    chain.build()
    chain.compile(program="doit")
    chain.compile("list")
    assert server.take() == []

    chain.clone(share_store=True).build()
    assert chain.clone(share_store=False).build().statuses == RESTORED
    assert server.take("PUT") == []


def test_doit_uploads_before_it_ends(chain, server):
    chain.compile(program="doit")
    assert chain.clone(share_store=False).build().statuses == RESTORED


def test_require_remote_refills_a_remote_that_lost_its_entries(chain, server):
    chain.build()
    server.objects.clear()
    assert chain.build(require_remote=True).ran() == []
    assert chain.clone(share_store=False).build().statuses == RESTORED


def test_blobs_go_up_before_the_record_and_that_before_its_listing(chain, server):
    chain.build("base")
    puts = server.take("PUT")
    order = [
        next(n for n, put in enumerate(puts) if f"/{section}/" in put.path)
        for section in ("records", "reads")
    ]
    blobs = [n for n, put in enumerate(puts) if put.size == 600_000 or b"salt, pepper" in put.body]
    assert len(blobs) == 2 and max(blobs) < order[0] < order[1]


def test_read_mode_dry_runs_and_offline_never_write(chain, server, monkeypatch):
    chain.compile("build", "--offline")
    assert server.take() == []
    chain.build(dry_run=True)
    monkeypatch.setenv("MODELMAKE_REMOTE_MODE", "read")
    chain.write("source.txt", "sugar")
    assert len(chain.build().ran()) == 2
    assert {request.method for request in server.take()} == {"GET"}


def test_read_mode_leaves_a_folder_untouched(chain, tmp_path, monkeypatch):
    def state():
        return {path: path.stat().st_ctime_ns for path in (tmp_path / "remote").rglob("*")}

    monkeypatch.setenv("MODELMAKE_REMOTE", f"file://{tmp_path}/remote")
    chain.build()
    before = state()
    monkeypatch.setenv("MODELMAKE_REMOTE_MODE", "READ")
    assert chain.clone(share_store=False).build().statuses == RESTORED
    assert state() == before


def test_each_branch_hits_and_an_undeclared_change_misses(chain, server):
    for seasoning in (", lime", ", pepper"):
        chain.write("seasoning.txt", seasoning)
        chain.build()
    for seasoning, ran in {", lime": 0, ", pepper": 0, ", chili": 2}.items():
        clone = chain.clone(share_store=False)
        clone.write("seasoning.txt", seasoning)
        assert len(clone.build().ran()) == ran
        assert clone.output("loud")["loud"].decode() == f"salt{seasoning}".upper()


def test_two_writers_at_once_leave_a_usable_remote(chain, tmp_path, monkeypatch):
    monkeypatch.setenv("MODELMAKE_REMOTE", str(tmp_path / "remote"))
    writers = [chain.clone(share_store=False).start("build") for _ in range(2)]
    assert [writer.communicate()[1] for writer in writers] == ["", ""]
    assert chain.build().statuses == RESTORED


def test_explain_names_what_keeps_the_remote_entry_from_matching(chain, server, tmp_path):
    def installed(version):
        site = tmp_path / version / "site-packages"
        (site / f"spice-{version}.dist-info").mkdir(parents=True)
        (site / f"spice-{version}.dist-info/METADATA").write_text(f"Name: spice\nVersion: {version}\n")
        (site / f"spice-{version}.dist-info/top_level.txt").write_text("spice")
        (site / "spice.py").write_text("")
        return search(site)

    chain.edit("steps.py", "import os,", "import spice, os,")
    ours = installed("1.0")
    chain.compile("build", "base", PYTHONPATH=ours)
    clone = chain.clone(share_store=False)
    assert "entry, spice 1.0 → 2.0" in clone.compile("explain", "base", PYTHONPATH=installed("2.0")).stdout
    clone.write("source.txt", "sugar")
    clone.edit("rules/main.py", "600_000", "7")
    said = clone.compile("explain", "base", PYTHONPATH=ours).stdout
    assert "entry, source.txt changed" in said and "entry, params changed" in said


def test_affected_knows_from_the_remote_what_targets_read(chain, server):
    chain.write("unread.txt", "")
    chain.build()
    clone = chain.clone(share_store=False)
    assert clone.compile("affected", "unread.txt").stdout == ""
    assert clone.compile("affected", "seasoning.txt").stdout.split() == ["base", "loud"]


def save_model(project, last_layer):
    """Sixty layers of 64 kB, each with a bias."""
    nodes, weights = [], []
    for n in range(60):
        rng = np.random.default_rng(last_layer if n == 59 else n)
        for name, shape in {f"w{n}": (128, 128), f"b{n}": (128,)}.items():
            weights.append(numpy_helper.from_array(rng.normal(0, 0.08, shape).astype(np.float32), name))
        nodes.append(helper.make_node("Gemm", [f"x{n}", f"w{n}", f"b{n}"], [f"x{n + 1}"]))
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 128]) for name in ("x0", "x60"))
    graph = helper.make_graph(nodes, "layers", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    return project.write("layers.onnx", model.SerializeToString()).stat().st_size


def test_after_a_fine_tune_little_moves_and_the_verification_travels(project, server):
    project.rules('onnx_file("net", "layers.onnx")')
    size = save_model(project, last_layer=100)
    project.build()
    packed = [put for put in server.take("PUT") if "/data/" in put.path]
    assert len({put.handler for put in packed}) <= 16, "connections are not reused"
    assert len(packed) < 40 and moved(packed) < 1.05 * size
    runner = project.clone(share_store=False)
    runner.build()

    # Someone who never had the old version fine-tunes it.
    tuner = project.clone(share_store=False)
    save_model(tuner, last_layer=101)
    server.take()
    tuner.build()
    assert moved(server.take("PUT")) < 0.1 * size
    shutil.copy(tuner / "layers.onnx", runner.root)
    assert runner.build().ran() == []
    assert moved(server.take("GET")) < 0.1 * size
    assert runner.output("net") == tuner.output("net")
    assert runner.manifest("net")["verification"]["status"] == "passed"


@pytest.mark.parametrize("seed", range(5))
def test_packs_are_under_a_megabyte_and_an_insertion_changes_only_its_neighbours(seed):
    rng = random.Random(seed)
    *blobs, new = (Blob(rng.randbytes(16).hex(), rng.randrange(100_000)) for _ in range(1000))
    before = set(map(tuple, packs.group(blobs, 1 << 30)))
    assert sorted(blob for pack in before for blob in pack) == sorted(blobs)
    assert len(before) < 150 and max(sum(blob.size for blob in pack) for pack in before) < 1_000_000
    blobs.insert(10, new)
    assert len(set(map(tuple, packs.group(blobs, 1 << 30))) - before) <= 4


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"": "gs://bucket"}, "must be a folder, http"),
        ({"": "http://user:hunter2@/x"}, 'not "http:///x"'),
        ({"": "https://127.0.0.1/x?token=hunter2"}, "with no query"),
        ({"_MODE": "readwrit"}, 'Did you mean "readwrite"'),
        ({"_TOKEN": "hunter2\nX: y"}, "header cannot hold"),
        ({"_TIMEOUT": "soon"}, "number of seconds"),
    ],
)
def test_a_bad_setting_is_refused_without_showing_a_secret(variables, message):
    with pytest.raises(UsageError, match=message) as refusal:
        remote_settings({f"MODELMAKE_REMOTE{name}": value for name, value in ({"": "x"} | variables).items()})
    assert "hunter2" not in str(refusal.value)
