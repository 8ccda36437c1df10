import json

import numpy as np
import pytest

from tests.stages.onnx.small_models import floats, unary


@pytest.fixture
def built(project):
    project.write("net.onnx", unary("Log").SerializeToString())
    project.rules('onnx_file("net", "net.onnx", metadata={"owner": "vision"})')
    project.build()
    np.save(project / "x.npy", np.array([[1, -1, 1]], np.float32))
    return project


def test_run_prints_and_saves_the_outputs(built):
    arguments = ("-C", built.root, "run", "net", "--input", "input=x.npy", "-o", "y.npz")
    assert "output: float32[1,3]" in built.compile(*arguments, cwd=built.root.parent).stdout
    np.testing.assert_array_equal(np.load(built / "y.npz")["output"], [[0, np.nan, 0]])
    document = json.loads(built.compile("run", "net.onnx", "-i", "x.npy", "--json").stdout)
    assert document["outputs"] == {"output": {"dtype": "float32", "shape": [1, 3], "values": [[0, None, 0]]}}


def test_run_refuses_bad_inputs_and_a_stale_target(built):
    np.savez(built / "wide.npz", input=floats(1, 4))
    assert "must be float32[batch,3]" in built.compile("run", "net", "-i", "wide.npz", status=2).stderr
    assert "cannot read gone.npy" in built.compile("run", "net", "-i", "input=gone.npy", status=2).stderr
    built.write("net.onnx", unary("Exp").SerializeToString())
    assert "out of date" in built.compile("run", "net", "-i", "x.npy", status=1).stderr


def test_show_gives_the_facts_of_a_target_or_a_file(built):
    shown = built.compile("show", "net").stdout
    for fact in ("input: float32[batch,3]", "ai.onnx: 18", "owner: vision", "status: passed", "model.onnx"):
        assert fact in shown
    assert "operators     1 Log\n" in shown
    document = json.loads(built.compile("show", "net.onnx", "--json").stdout)
    assert document["outputs"] == [{"name": "output", "dtype": "float32", "shape": ["batch", 3]}]
