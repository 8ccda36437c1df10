"""Work grows in step with its input. It is counted in lines of Python run, which no other load changes."""

import sys
from contextlib import closing, nullcontext
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from modelmake.core.graph.action import Action, Consulted, StageArgs
from modelmake.core.inputs.reads.files import ExistsRead
from modelmake.core.inputs.reads.members import MemberRead
from modelmake.core.inputs.resolver import InputResolver
from modelmake.core.store.bundle import Bundle, StoredFile
from modelmake.core.store.index import Index
from modelmake.core.tracking.path_reads import PathReads
from modelmake.stage_args.export import CheckpointArgs
from modelmake.stage_args.quantize import Scheme
from modelmake.stages.quantize import indexed_model, static
from modelmake.stages.torch.checkpoint import stage
from modelmake.stages.torch_private import in_linear_time
from tests.stages.onnx.small_models import floats, parse


def lines_run(work, within=""):
    count = 0

    def trace(frame, *_):
        nonlocal count
        if within not in frame.f_code.co_filename:
            return None
        count += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return count


def assert_linear(work_of, size):
    """`work_of(n)` prepares work of that size. A first run does the imports and fills the caches."""
    work_of(2)()
    small, medium, large = (lines_run(work_of(n * size)) for n in (1, 2, 3))
    assert large - medium < 1.1 * (medium - small)


def test_members_that_an_action_has_read(job, tmp_path):
    source = Action("source", "a:b", StageArgs(), "a", "source")
    reader = Action("reader", "a:b", StageArgs(tensors=Consulted(source["tensors"])), "a", "reader")

    def work_of(count):
        bundle = Bundle({str(n): StoredFile((str(n).encode(),)) for n in range(count)})
        name = job.store.put_bundle(bundle)

        def work():
            expected = {MemberRead.of_parts("tensors", n): bundle.member_hash(n) for n in bundle.files}
            with closing(Index(tmp_path, create=False)) as index:
                resolver = InputResolver(SimpleNamespace(index=index), job.store, lambda _: name)
                assert resolver.read_set(reader, dict.fromkeys(expected, "")) == expected

        return work

    assert_linear(work_of, 20)


def test_temporary_folders_of_a_step(tmp_path):
    def work_of(count):
        def work():
            reads = PathReads(tmp_path, tmp_path / "build", lambda *_: None)
            for n in range(count):
                reads.own_folder(f"/elsewhere/{n}")
                reads.read(ExistsRead, f"{tmp_path}/{n}")

        return work

    assert_linear(work_of, 50)


def test_tensors_of_an_npz_file(job, tmp_path):
    def work_of(count):
        np.savez(path := tmp_path / "w.npz", **{f"w{n}": np.array([count, n]) for n in range(count)})
        return lambda: stage.run(job, CheckpointArgs(path=path, label="w", key=None, trust_pickle=False))

    assert_linear(work_of, 20)


def quantized(folder, layers):
    """Each layer has a Relu that is absorbed, a bias that all share, and a value also read in float."""
    steps = [
        f"[conv{n}] c{n} = Conv(x{n}, k{n}, shared)\n [relu{n}] r{n} = Relu(c{n})\n"
        f"[second{n}] d{n} = Conv(r{n}, k{n}, b{n})\n [pool{n}] p{n} = MaxPool<kernel_shape=[1,1]>(d{n})\n"
        f"[tanh{n}] t{n} = Tanh(p{n})\n [product{n}] m{n} = MatMul(t{n}, w{n})\n"
        f"[sum{n}] x{n + 1} = Add(m{n}, t{n})"
        for n in range(layers)
    ]
    shapes = {"k": (1, 1, 1, 1), "b": (1,), "w": (2, 2)}
    weights = {f"{name}{n}": floats(*shape, seed=n) for n in range(layers) for name, shape in shapes.items()}
    text = f"g (float[b,1,2,2] x0) => (float[b,1,2,2] x{layers}) {{ {' '.join(steps)} }}"
    model = parse(text, shared=floats(1), **weights)
    values = ["x0", *(node.output[0] for node in model.graph.node)]
    ranges = {name: np.array([[-n], [n + 1]], np.float32) for n, name in enumerate(values)}
    folder.mkdir()
    onnx.save(model, folder / "model.onnx")
    static._quantize(folder / "model.onnx", folder / "result.onnx", (), Scheme(mode="int8"), ranges)
    return [
        (folder / name).read_bytes()
        for name in ("result.onnx", "result.onnx.data")
        if (folder / name).exists()
    ]


def test_layers_of_static_quantization(tmp_path):
    assert_linear(lambda layers: lambda: quantized(tmp_path / str(layers), layers), 10)


def test_the_index_does_not_change_what_the_quantizer_writes(tmp_path, monkeypatch):
    indexed = quantized(tmp_path / "indexed", 3)
    monkeypatch.setattr(indexed_model, "indexed_searches", nullcontext)
    assert indexed == quantized(tmp_path / "plain", 3)


@pytest.mark.slow
def test_weights_of_an_exported_program():
    import torch

    model = torch.nn.Sequential(*(torch.nn.Linear(1, 1) for _ in range(3)))
    program = torch.export.export(model, (torch.ones(1),))

    def listings(context):
        with context():
            return lines_run(lambda: program.run_decompositions({}), within="graph_signature.py")

    assert listings(in_linear_time) < 0.9 * listings(nullcontext)
