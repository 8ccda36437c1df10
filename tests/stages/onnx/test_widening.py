import ml_dtypes
import numpy as np
import onnx
import pytest

from modelmake.core.store.bundle import Bundle
from modelmake.stage_args.onnx import LinkArgs, WeightTable
from modelmake.stages.onnx import link
from modelmake.stages.onnx.in_place import in_place
from modelmake.stages.onnx.slots import Graph, Slot, slot_tensor
from tests.stages.onnx.small_models import floats, parse, run

TIED = """g (int64[3] ids, bool c) => (float[3,2048] y, float[2048,512] z) {
    e = Gather(w, ids)
    t = Transpose(w)
    p = MatMul(e, t)
    y = Add(p, b)
    z = If(c) <then_branch = a () => (float[2048,512] u) { u = Neg(w) },
               else_branch = b () => (float[2048,512] v) { v = Abs(same) }>
}"""
FEEDS = {"ids": np.array([0, 7, 2047]), "c": np.array(False)}


def both(job, dtype, opset=20, is_input=False):
    """The model as it is published, and as a quick check gets it."""
    arrays = {"w": floats(2048, 512).astype(dtype), "b": floats(2048).astype(dtype)}
    model = parse(TIED, opset)
    for name, source in (("w", "w"), ("same", "w"), ("b", "b")):
        model.graph.initializer.append(slot_tensor(name, 1, arrays[source].shape, Slot(0, source)))
    if is_input:
        model.graph.input.append(onnx.helper.make_tensor_value_info("same", 1, (2048, 512)))
    tensors = Bundle(
        {name: job.store.put(array.tobytes()) for name, array in arrays.items()},
        {name: {"dtype": array.dtype.name, "shape": array.shape} for name, array in arrays.items()},
    )
    slots = Bundle(data={name: {"tensor": name, "casts": ["float32"]} for name in arrays})
    args = LinkArgs(graph=Graph(model).save(job.store), weights=[WeightTable(slots=slots, tensors=tensors)])
    return [stage(job, args)["model"] for stage in (link.run, link.run_narrow)]


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_it_is_half_the_size_and_gives_the_very_same_results(job, dtype):
    wide, narrow = both(job, dtype)
    assert narrow.size < 0.51 * wide.size
    assert narrow.data["operators"]["Cast"] == 2
    expected, actual = (run(in_place(job, model), **FEEDS) for model in (wide, narrow))
    for name in "yz":
        np.testing.assert_array_equal(actual[name], expected[name], strict=True)
    assert "Transpose" not in [
        node.op_type for node in onnx.load(in_place(job, narrow), load_external_data=False).graph.node
    ]


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        (np.float32, {}),
        (np.float64, {}),
        (ml_dtypes.bfloat16, {"opset": 12}),
        (np.float16, {"is_input": True}),
    ],
)
def test_any_other_model_is_the_one_that_is_published(job, dtype, options):
    wide, narrow = both(job, dtype, **options)
    assert wide.encode() == narrow.encode()
