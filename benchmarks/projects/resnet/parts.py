"""The pipeline's parts, for the stock steps. Each imports only what it needs."""

import torch
from part import Part
from torch import nn


class Logits(nn.Module):
    def __init__(self, folder: str) -> None:
        from transformers import ResNetForImageClassification

        super().__init__()
        self.model = ResNetForImageClassification.from_pretrained(folder)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.model(pixels).logits


def pre() -> Part:
    from models.pre import Normalize

    seeded = torch.Generator().manual_seed(0)
    images = torch.randint(0, 256, (2, 3, 224, 224), dtype=torch.uint8, generator=seeded)
    return Part(Normalize(), {"input": images}, ["output"])


def net() -> Part:
    return Part(Logits("checkpoint"), {"pixel_values": torch.zeros(2, 3, 224, 224)}, ["logits"])


def head() -> Part:
    from models.head import TopK

    return Part(TopK(5), {"logits": torch.zeros(2, 1000)}, ["scores", "labels"])


PARTS = {"pre": pre, "net": net, "head": head}
