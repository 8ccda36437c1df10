"""Casts from the store to the store."""

import numpy as np
import pytest
import torch

from modelmake.core.store.blobs import Store
from modelmake.stages.onnx.casts import stored_cast
from modelmake.stages.torch.tensors import raw_bytes, torch_dtype


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def every_value(dtype, count):
    bits = torch.from_numpy(np.resize(np.arange(1 << 16, dtype=np.uint16), count).view(np.int16))
    return bits.view(torch_dtype(dtype)).nan_to_num(0, torch.inf, -torch.inf)


@pytest.mark.parametrize("count", [1 << 16, (3 << 16) + 5])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_each_cast_of_a_tensor_gives_the_values_that_torch_does(store, dtype, count):
    tensor = every_value(dtype, count)
    file = store.put(raw_bytes(tensor))
    for later in (["float32"], ["float64"], ["bfloat16", "float16", "float32"]):
        expected = tensor
        for name in later:
            expected = expected.to(torch_dtype(name))
        assert store.read(stored_cast(store, file, [dtype, *later])) == raw_bytes(expected)


def test_a_large_tensor_is_cast_once(store):
    file = store.put(raw_bytes(every_value("bfloat16", 1 << 18)))
    first = stored_cast(store, file, ["bfloat16", "float32"])
    store.checked_path(file).unlink()
    assert stored_cast(Store(store.folder), file, ["bfloat16", "float32"]) == first


def test_a_damaged_result_is_cast_again(store):
    tensor = every_value("bfloat16", 1 << 18)
    file = store.put(raw_bytes(tensor))
    store.checked_path(stored_cast(store, file, ["bfloat16", "float32"])).write_bytes(bytes(1 << 20))
    assert store.read(stored_cast(store, file, ["bfloat16", "float32"])) == raw_bytes(tensor.float())
