"""Small networks of three kinds, which all take a batch of 3×32×32 images."""

from torch import nn


def make(number: int) -> nn.Module:
    width = 8 + 4 * number
    match number % 3:
        case 0:
            body = [nn.Flatten(), nn.Linear(3 * 32 * 32, width), nn.LayerNorm(width), nn.GELU()]
        case 1:
            body = [nn.Conv2d(3, width, 3), nn.BatchNorm2d(width), nn.ReLU(), nn.AvgPool2d(30), nn.Flatten()]
        case _:
            body = [nn.Flatten(2), nn.Conv1d(3, width, 5), nn.SiLU(), nn.MaxPool1d(1020), nn.Flatten()]
    return nn.Sequential(*body, nn.Linear(width, 10))
