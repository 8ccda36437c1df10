"""A CNN for 8×8 images of digits, whose pixels run from 0 to 16."""

import torch
from torch import nn


class QuickGelu(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * torch.sigmoid(1.702 * x)


class Digits(nn.Module):
    def __init__(self, width: int, mean: float, std: float) -> None:
        super().__init__()
        self.mean, self.std = mean, std
        self.layers = nn.Sequential(
            nn.Conv2d(1, width, 3, padding=1),
            nn.BatchNorm2d(width),
            QuickGelu(),
            nn.Conv2d(width, 2 * width, 3, padding=1),
            nn.BatchNorm2d(2 * width),
            QuickGelu(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Dropout(0.3),
            nn.Linear(2 * width * 16, 10),
        )

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.layers((image - self.mean) / self.std)
