"""The pipeline for Olive, which cannot merge models, so its parts are joined in torch."""

import torch
from head import TopK
from pre import Normalize
from torch import nn
from transformers import ResNetForImageClassification


class Pipeline(nn.Module):
    def __init__(self, folder: str) -> None:
        super().__init__()
        self.pre = Normalize()
        self.net = ResNetForImageClassification.from_pretrained(folder)
        self.head = TopK(5)

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.head(self.net(self.pre(image)).logits)


def load(folder: str) -> nn.Module:
    return Pipeline(folder).eval()


def example(_: object) -> torch.Tensor:
    return torch.zeros(2, 3, 224, 224, dtype=torch.uint8)
