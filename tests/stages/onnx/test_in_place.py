import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from modelmake.core.base.errors import DamageError
from modelmake.core.store.bundle import Blob, Bundle, StoredFile
from modelmake.stage_args.onnx import LinkArgs, WeightTable
from modelmake.stages.onnx import link
from modelmake.stages.onnx.in_place import in_place
from tests.stages.onnx.small_models import floats, import_model, parse, run

X = floats(2, 300)
WEIGHTS = {name: floats(300, 300, seed=seed) for seed, name in enumerate("uvw")} | {"b": floats(300)}
EXPECTED = X @ WEIGHTS["u"] @ WEIGHTS["v"] @ WEIGHTS["w"] + WEIGHTS["b"]


def linked(job, external_data=False):
    body = "{ p = MatMul(x, u)\n q = MatMul(p, v)\n r = MatMul(q, w)\n y = Add(r, b) }"
    parts = import_model(job, parse(f"g (float[2,300] x) => (float[2,300] y) {body}", **WEIGHTS))
    options = {"metadata": {}, "external_data": external_data, "extras": None}
    return link.run(
        job, LinkArgs(graph=parts["graph"], weights=[WeightTable(slots=parts["slots"])], **options)
    )["model"]


def is_right(path):
    return np.allclose(run(path, x=X)["y"], EXPECTED, atol=0.05)


@pytest.mark.parametrize("external_data", [False, True])
def test_large_tensors_are_mapped_from_the_store(job, external_data):
    model = linked(job, external_data)
    path = in_place(job, Bundle({**model.files, "tokenizer.json": job.store.put(bytes(100_000))}))
    assert is_right(path)
    assert path.stat().st_size < 10_000
    assert sum(file.stat().st_nlink == 2 for file in path.parent.iterdir()) >= 2


def test_it_runs_what_the_artifacts_bytes_say(job):
    pieces = list(linked(job).files["model.onnx"].pieces)
    first, second, _ = (
        n for n, piece in enumerate(pieces) if isinstance(piece, Blob) and piece.size > 99_999
    )
    pieces[first], pieces[second] = pieces[second], pieces[first]
    assert not is_right(in_place(job, Bundle({"model.onnx": StoredFile(tuple(pieces))})))


def test_a_file_that_is_cut_elsewhere_than_at_its_tensors_is_copied_whole(job):
    whole = job.store.read(linked(job).files["model.onnx"])
    for step in (70_000, 200_000):
        pieces = [job.store.put(whole[at : at + step]).pieces[0] for at in range(0, len(whole), step)]
        path = in_place(job, Bundle({"model.onnx": StoredFile(tuple(pieces))}))
        assert path.read_bytes() == whole and onnx.load(path)


def test_a_damaged_tensor_is_noticed(job):
    model = linked(job)
    blob = max(model.blobs(), key=lambda blob: blob.size)
    job.store.path("blobs", blob.hash).write_bytes(bytes(blob.size))
    with pytest.raises(DamageError):
        in_place(job, model)


def test_a_large_weight_is_not_transposed_in_each_run(job):
    w, x = floats(1024, 1024), floats(2, 1024, seed=1)
    text = """g (float[2,1024] x) => (float[2,1024] y, float[1024,1024] u) {
        t = Transpose(w)\n h = MatMul(x, t)\n u = Transpose(w)\n y = MatMul(h, u) }"""
    parts = import_model(job, parse(text, w=w))
    linking = LinkArgs(
        graph=parts["graph"],
        weights=[WeightTable(slots=parts["slots"])],
        external_data=True,
        metadata={},
        extras=None,
    )
    path = in_place(job, link.run(job, linking)["model"])
    kinds = [node.op_type for node in onnx.load(path, load_external_data=False).graph.node]
    assert kinds == ["FusedMatMul", "Transpose", "FusedMatMul"]
    np.testing.assert_allclose(run(path, x=x)["y"], x @ w.T @ w.T, atol=0.02)


def test_a_small_weight_is_transposed_just_before_it_is_read(job):
    text = """g (float[2,300] x) => (float[2,300] y) {
        [first] s = Transpose(u)\n [one] p = MatMul(x, s)
        [second] t = Transpose(v)\n [two] y = MatMul(p, t) }"""
    parts = import_model(job, parse(text, u=WEIGHTS["u"], v=WEIGHTS["v"]))
    linking = LinkArgs(graph=parts["graph"], weights=[WeightTable(slots=parts["slots"])], metadata={})
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_profiling, options.profile_file_prefix = True, str(job.scratch / "profile")
    session = onnxruntime.InferenceSession(in_place(job, link.run(job, linking)["model"]), options)
    session.run(None, {"x": X})
    events = json.loads(Path(session.end_profiling()).read_text())
    order = [event["name"].removesuffix("_kernel_time") for event in events if event["cat"] == "Node"]
    assert order == ["first", "one", "second", "two"]
