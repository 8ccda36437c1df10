"""Checks along a chain use the sessions that earlier ones have loaded."""

import gc
import multiprocessing

import numpy as np
import pytest

from modelmake.stage_args.onnx import LinkArgs, WeightTable
from modelmake.stage_args.verify import OnnxReference
from modelmake.stages.onnx import link
from modelmake.stages.verify import reference, shared_session
from tests.projects import search
from tests.stages.onnx.small_models import floats, import_model, parse

SPY = """
import builtins, os

def build_class(*args, plain=builtins.__build_class__, **keywords):
    made = plain(*args, **keywords)
    if args[1] == "InferenceSession":
        def load(self, *args, original=made.__init__, **keywords):
            os.write(os.open(LOADS, os.O_WRONLY | os.O_APPEND), b"x")
            original(self, *args, **keywords)
        made.__init__ = load
    return made

builtins.__build_class__ = build_class
"""


def product(seed=0):
    return parse("g (float[b,8] x) => (float[b,8] y) { y = MatMul(x, w) }", 20, w=floats(8, 8, seed=seed))


@pytest.fixture
def source(job, monkeypatch):
    """Opens a model as a check's source. `loads` counts the sessions that were made."""
    open_model = reference.open_model

    def opened(model):
        parts = import_model(job, model)
        args = LinkArgs(graph=parts["graph"], weights=[WeightTable(slots=parts["slots"])])
        return reference.ModelReference(job, OnnxReference(model=link.run(job, args)["model"]))

    def counted(*args, **keywords):
        opened.loads += 1
        return open_model(*args, **keywords)

    opened.loads = 0
    monkeypatch.setattr(reference, "open_model", counted)
    return opened


@pytest.mark.slow
def test_a_chain_of_small_models_loads_each_once(project):
    # In site-packages, what the spy writes is no concern of the tracker.
    (site := project.store.with_name("site-packages")).mkdir()
    (loads := site / "loads").touch()
    (site / "sitecustomize.py").write_text(f"LOADS = {str(loads)!r}\n{SPY}")
    project.write("net.onnx", product().SerializeToString())
    project.rules("""
        last = "net.onnx"
        for opset in (19, 18, 17):
            last = convert(f"v{opset}", last, opset=opset)
    """)
    project.build(verify="off")
    assert project.compile_json("-j1", PYTHONPATH=search(site)).ran("verify") == ["v17", "v18", "v19"]
    assert len(loads.read_text()) == 4


def test_other_weights_never_get_a_kept_session(source):
    feeds = {"x": floats(2, 8)}
    for seed in (1, 2, 1, 2):
        np.testing.assert_allclose(
            source(product(seed))(feeds)["y"], feeds["x"] @ floats(8, 8, seed=seed), 1e-4
        )
    assert source.loads == 2


def test_only_the_last_few_sessions_are_kept(source):
    for seed in (1, 2, 3, 1, 4, 1):
        source(product(seed))
    assert source.loads == 4
    source(product(2))
    assert source.loads == 5


def test_the_kept_sessions_are_bounded_in_bytes(source, monkeypatch):
    monkeypatch.setattr(shared_session, "_MOST_BYTES", 500)
    for seed in (1, 1, 2, 1):
        source(product(seed))
    assert source.loads == 3


def test_a_fork_that_loads_a_model_does_not_hang_on_closing_an_inherited_one(source, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    for seed in (1, 2, 3):
        source(product(seed))
    gc.collect()
    (child := multiprocessing.get_context("fork").Process(target=source, args=(product(4),))).start()
    child.join(20)
    code = child.exitcode
    child.kill()
    assert code == 0


def test_a_large_model_is_not_kept(source, monkeypatch):
    monkeypatch.setattr(shared_session, "LARGE", 100)
    source(product()), source(product())
    assert source.loads == 2


def test_a_seeded_random_model_starts_anew_in_each_check(source):
    model = parse("g (float[4] x) => (float[4] y) { y = RandomUniformLike<seed=1.0>(x) }", 20)
    first, second = (source(model)({"x": floats(4)})["y"] for _ in range(2))
    assert first.tolist() == second.tolist()
