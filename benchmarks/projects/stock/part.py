"""What the stock steps need to know of a module. Each project's `parts.py` lists its own."""

from typing import NamedTuple

import torch


class Part(NamedTuple):
    module: torch.nn.Module
    inputs: dict[str, torch.Tensor]
    outputs: list[str]
    dynamic: tuple[str, ...] = ("batch",)
    """The names of every input's first axes."""
