import torch
from torch import nn


class Embedding(nn.Module):
    """The first token's state, at unit length."""

    def forward(self, states: torch.Tensor) -> torch.Tensor:
        return nn.functional.normalize(states[:, 0], dim=-1)
