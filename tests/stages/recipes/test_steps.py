"""The steps of recipes, against the libraries that they stand in for."""

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quant_utils
from onnxruntime.quantization.matmul_nbits_quantizer import (
    DefaultWeightOnlyQuantConfig,
    DefaultWeightOnlyQuantizer,
)

from modelmake.core.store.bundle import Bundle
from modelmake.stage_args.onnx import WeightTable
from modelmake.stages.onnx.slots import Slot
from modelmake.stages.recipes import sources, steps
from tests.stages.onnx.small_models import floats


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(steps, "_PIECE", 200)


def awkward(rows, columns):
    """Columns that are zero, equal, of one sign, tiny and huge."""
    matrix = floats(rows, columns)
    matrix[:, 0], matrix[:, 1], matrix[:, 2] = 0, 1, -np.abs(matrix[:, 2])
    matrix[:, 3] *= 1e-20
    matrix[:, 4] *= 1e30
    return matrix


@pytest.mark.parametrize(("signed", "symmetric"), [(False, False), (False, True), (True, True)])
def test_bytes_are_those_of_onnx_runtimes_quantizer(signed, symmetric):
    kind = onnx.TensorProto.INT8 if signed else onnx.TensorProto.UINT8
    matrix = awkward(50, 30)
    integers, scales, zero_points = steps.round_to_bytes(matrix, signed=signed, symmetric=symmetric, axes=[1])
    for column in range(1, 30):
        zero_point, scale, expected = quant_utils.quantize_data(matrix[:, column], kind, symmetric)
        assert (zero_points[0, column], scales[0, column]) == (zero_point, scale)
        np.testing.assert_array_equal(integers[:, column], expected, strict=True)
    assert (integers[:, 0] == zero_points[0, 0]).all()

    whole = floats(4, 5, 30)
    zero_point, scale, expected = quant_utils.quantize_data(whole, kind, symmetric)
    integers, scales, zero_points = steps.round_to_bytes(whole, signed=signed, symmetric=symmetric)
    assert (zero_points.item(), scales.item()) == (zero_point, scale)
    np.testing.assert_array_equal(integers, expected)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(("rows", "block_size"), [(64, 32), (96, 32), (512, 16), (75, 32), (5, 16)])
def test_blocks_are_those_of_onnx_runtimes_quantizer(bits, symmetric, rows, block_size):
    matrix = awkward(rows, 13)
    config = DefaultWeightOnlyQuantConfig(block_size=block_size, is_symmetric=symmetric, bits=bits)
    expected = DefaultWeightOnlyQuantizer(config).qbits_block_quant(matrix)
    settings = {"bits": bits, "block_size": block_size, "symmetric": symmetric}
    for given, transposed in ((matrix, False), (matrix.T.copy(), True)):
        for ours, theirs in zip(
            steps.round_to_blocks(given, transposed=transposed, **settings), expected, strict=True
        ):
            np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("most_in_memory", [0, 1 << 20])
def test_a_source_is_cast_alike_in_memory_and_by_way_of_the_store(job, monkeypatch, most_in_memory):
    monkeypatch.setattr(sources, "_CAST_IN_MEMORY", most_in_memory)
    saved = floats(200, 100).astype("bfloat16")
    tensors = Bundle({"w": job.store.put(saved.tobytes())}, {"w": {"dtype": "bfloat16"}})
    table = WeightTable(slots=Bundle(data={"w": {"tensor": "w", "casts": ["float32"]}}), tensors=tensors)
    like = onnx.TensorProto(data_type=onnx.TensorProto.FLOAT, dims=saved.shape)
    array = sources.slot_array(job.store, [table], Slot(0, "w"), like)
    np.testing.assert_array_equal(array, saved.astype(np.float32), strict=True)
    assert len(job.store.entries("blobs")) == (1 if most_in_memory else 2)


@pytest.mark.parametrize(("casts", "given"), [(["float32"], "bfloat16"), (["float16", "float32"], "float32")])
def test_a_step_that_widens_by_itself_gets_the_stored_weight_unless_that_is_rounded(job, casts, given):
    saved = (floats(200, 256) * 1e-5).astype("bfloat16")
    tensors = Bundle({"w": job.store.put(saved.tobytes())}, {"w": {"dtype": "bfloat16"}})
    table = WeightTable(slots=Bundle(data={"w": {"tensor": "w", "casts": casts}}), tensors=tensors)
    like = onnx.TensorProto(data_type=onnx.TensorProto.FLOAT, dims=saved.shape)
    narrow, wide = (
        sources.slot_array(job.store, [table], Slot(0, "w"), like, as_stored=s) for s in (True, False)
    )
    assert narrow.dtype == given
    settings = {"transposed": 0, "bits": 4, "block_size": 32, "symmetric": 0}
    for ours, expected in zip(*(steps.round_to_blocks(w, **settings) for w in (narrow, wide)), strict=True):
        np.testing.assert_array_equal(ours, expected, strict=True)
