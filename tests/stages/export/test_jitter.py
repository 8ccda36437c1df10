import numpy as np
import psutil
import pytest
import torch

from modelmake.stages.torch import jitter
from modelmake.stages.verify.noise import Jitter


def moved(module, folder):
    with jitter.jittered(module, Jitter(np.random.default_rng(0), 1), folder):
        return {name: tensor.clone() for name, tensor in module.state_dict().items()}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_a_large_model_is_moved_as_a_small_one_is_and_put_back(tmp_path, monkeypatch, dtype):
    layers = [
        torch.nn.Linear(7, 301),
        torch.nn.Conv2d(3, 5, 3),
        torch.nn.Conv2d(3, 5, 3),
        torch.nn.BatchNorm1d(3),
    ]
    layers[2].to(memory_format=torch.channels_last)
    module = torch.nn.Sequential(*layers).to(dtype)
    module.register_buffer("empty", torch.zeros(0, 3))
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    in_memory = moved(module, tmp_path)
    monkeypatch.setattr(jitter, "_MAPPED_FROM", 0)
    monkeypatch.setattr(jitter, "_VALUES_AT_A_TIME", 100)
    torch.testing.assert_close(moved(module, tmp_path), in_memory, rtol=0, atol=0)
    torch.testing.assert_close(dict(module.state_dict()), before, rtol=0, atol=0)
    assert not torch.equal(in_memory["0.weight"], before["0.weight"])
    assert not list(tmp_path.iterdir())


def test_the_moved_weights_of_a_large_model_are_in_a_file(tmp_path, monkeypatch):
    def mapped():
        return sum(m.size for m in psutil.Process().memory_maps() if m.path.startswith(str(tmp_path)))

    monkeypatch.setattr(jitter, "_MAPPED_FROM", 0)
    module = torch.nn.Linear(1024, 1024)
    with jitter.jittered(module, Jitter(np.random.default_rng(0), 1), tmp_path):
        assert mapped() == module.weight.nbytes
    assert mapped() == 0
