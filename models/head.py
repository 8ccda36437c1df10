"""Post-processing for classifiers."""

import torch
from torch import nn


class TopK(nn.Module):
    """The `k` likeliest classes, with their probabilities."""

    def __init__(self, k: int) -> None:
        super().__init__()
        self.k = k

    def forward(self, logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        scores, labels = logits.softmax(dim=-1).topk(self.k)
        return scores, labels
