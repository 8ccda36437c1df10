import os
import signal
import time

import numpy as np
import pytest

from modelmake.core.base.errors import DamageError, StageError
from modelmake.stages.recipes import processes
from modelmake.stages.recipes.processes import map_in_processes
from tests.stages.onnx.small_models import floats, parse

MANY = 1 << 40


@pytest.fixture(autouse=True)
def two_processors(monkeypatch):
    monkeypatch.setattr(processes, "processors", lambda: 2)


def test_much_work_is_shared_among_processes_and_keeps_its_order():
    results = map_in_processes(lambda n: time.sleep(0.002) or (n, os.getpid()), range(300), MANY)
    assert [number for number, _ in results] == list(range(300))
    assert len({pid for _, pid in results} - {os.getpid()}) == 2


def test_a_system_without_semaphores_does_the_work_in_one_process(monkeypatch):
    def refuse(*args):
        raise OSError(38, "Function not implemented")

    monkeypatch.setattr("multiprocessing.synchronize.SemLock.__init__", lambda *args, **_: refuse())
    assert map_in_processes(lambda _: os.getpid(), range(3), MANY) == [os.getpid()] * 3


def test_little_work_starts_no_process():
    assert map_in_processes(lambda _: os.getpid(), range(3), 1000) == [os.getpid()] * 3


@pytest.mark.parametrize("values", [0, MANY])
def test_the_rounding_has_one_thread_only_meanwhile(values, monkeypatch):
    monkeypatch.delenv(name := "ORT_INTRA_OP_NUM_THREADS", raising=False)
    assert map_in_processes(os.getenv, [name, name], values) == ["1", "1"]
    assert name not in os.environ


@pytest.mark.parametrize("kind", [DamageError, StageError, OSError])
def test_an_error_keeps_its_kind_and_its_words(kind):
    def fail(number):
        raise kind(f"tensor {number}")

    with pytest.raises(kind, match="tensor 0"):
        map_in_processes(fail, range(4), MANY)


def test_a_process_that_is_killed_gives_an_error_with_a_remedy():
    with pytest.raises(StageError, match=r"lack of memory.\nBuild again"):
        map_in_processes(lambda _: os.kill(os.getpid(), signal.SIGKILL), range(4), MANY)


@pytest.mark.slow
def test_a_large_model_is_rounded_as_onnx_runtime_rounds_it_and_only_where_it_changed(project):
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    def packed(model):
        tensors = {tensor.name: tensor.raw_data for tensor in model.graph.initializer}
        return [tensors[node.input[1]] for node in model.graph.node if node.op_type == "MatMulNBits"]

    text = "g (float[1,4096] x) => (float[1,4096] y) { h = MatMul(x, a)\n y = MatMul(h, b) }"
    weights = {"a": floats(4096, 4096, seed=1), "b": floats(4096, 4096, seed=2)}
    project.rules('quantize("small", "net.onnx", mode="int4", symmetric=True)')
    for said in ("computed 4 of 4", "computed 2 of 4"):
        weights["b"] = np.negative(weights["b"])
        project.write("net.onnx", (model := parse(text, 21, **weights)).SerializeToString())
        project.build(verify="off")
        assert said in project.compile("log", "small").stdout
        (stock := MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True)).process()
        assert packed(onnx.load(project.path("small"))) == packed(stock.model.model) != []
