"""Twelve unrelated parts, for the stock steps."""

from functools import partial

import torch
from nets import make
from part import Part


def part(number: int) -> Part:
    torch.manual_seed(0)
    return Part(make(number), {"input": torch.randn(2, 3, 32, 32)}, ["output"])


PARTS = {f"net{number}": partial(part, number) for number in range(12)}
