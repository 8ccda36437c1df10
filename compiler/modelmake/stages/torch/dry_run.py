"""Runs a model without its weights, to learn what it does and which shapes it gives."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from modelmake.stages import torch_private
from modelmake.stages.torch.tensors import registered_tensors


@contextmanager
def without_values(model: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """A copy of `model` whose weights have no values. Nor has any tensor that the block makes."""
    real = {id(tensor): tensor for tensor in registered_tensors(model).values()}
    mode = torch_private.fake_tensors()
    with mode:
        stand_ins = {key: _like(tensor) for key, tensor in real.items()}
    empty = copy.deepcopy(model, stand_ins)
    with mode, torch.no_grad():
        yield empty


def _like(tensor: torch.Tensor) -> torch.Tensor:
    empty = torch.empty(tensor.shape, dtype=tensor.dtype)
    return torch.nn.Parameter(empty, requires_grad=False) if isinstance(tensor, torch.nn.Parameter) else empty
