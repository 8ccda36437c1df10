"""Small models of each kind, with the data that they learn from and the decisions that they make.

The data are scikit-learn's digits (see models/digits_data.py) and its diabetes records, which are from
"Least Angle Regression" by B. Efron, T. Hastie, I. Johnstone and R. Tibshirani (2004).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from sklearn.datasets import load_diabetes, load_digits
from torch import Tensor, nn
from torch.nn import functional as F

Data = tuple[np.ndarray, np.ndarray]
SIDE, CELLS, PIXELS = 24, 6, 640


@cache
def digits() -> Data:
    data = load_digits()
    return data.images[:, None].astype(np.float32) / 16, data.target


def tokens() -> Data:
    """Each digit as 16 words, one for each patch of 2×2 pixels."""
    images, labels = digits()
    patches = np.round(images * 2).astype(np.int64).reshape(-1, 4, 2, 4, 2).transpose(0, 1, 3, 2, 4)
    return patches.reshape(-1, 16, 4) @ 3 ** np.arange(4), labels


def tags() -> Data:
    images, labels = digits()
    flags = [labels % 2 == 0, labels > 4, labels % 3 == 0, np.isin(labels, (0, 6, 8, 9)), labels == 7]
    return images, np.stack(flags, 1).astype(np.float32)


@cache
def scenes() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each digit somewhere on a canvas, with its centre, and with a map of background, even and odd."""
    images, labels = digits()
    corners = np.random.default_rng(0).integers(0, SIDE - 8, (len(images), 2))
    canvases = np.zeros((len(images), 1, SIDE, SIDE), np.float32)
    for canvas, image, (x, y) in zip(canvases, images, corners, strict=True):
        canvas[:, y : y + 8, x : x + 8] = image
    maps = (canvases[:, 0] > 0.25) * (1 + labels % 2)[:, None, None]
    return canvases, ((corners + 4) / SIDE).astype(np.float32), maps


def patients() -> Data:
    data = load_diabetes()
    return (data.data * 20).astype(np.float32), (data.target[:, None] + 2000).astype(np.float32)


def trunk(width: int) -> nn.Sequential:
    convolutions = [nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, 2, 1), nn.LeakyReLU(0.1)]
    return nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(256, 48), nn.Tanh(), nn.Linear(48, width))


class Net(nn.Module):
    """`forward` is `finish` of what `body` gives, and the loss is taken before it."""

    def __init__(self, body: nn.Module, finish: Callable[[Tensor], object] = lambda y: y) -> None:
        super().__init__()
        self.body, self._finish = body, finish

    def forward(self, x: Tensor) -> object:
        return self._finish(self.body(x))


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.rows, self.lstm = nn.Linear(8, 24), nn.LSTM(24, 32, batch_first=True)
        self.head = nn.Linear(32, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.lstm(self.rows(x[:, 0]).tanh())[0][:, -1])


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(81, 32), nn.Parameter(torch.randn(16, 32))
        self.layer = nn.TransformerEncoderLayer(32, 2, 64, 0.0, batch_first=True)
        self.head = nn.Linear(32, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.layer(self.words(x) + self.places).mean(1))


def dense_net(stride: int, channels: int) -> nn.Sequential:
    first = [nn.Conv2d(1, 12, 5, stride, 2), nn.ReLU(), nn.Conv2d(12, 16, 5, stride, 2), nn.LeakyReLU(0.1)]
    return nn.Sequential(*first, nn.Conv2d(16, 16, 3, padding=1), nn.SiLU(), nn.Conv2d(16, channels, 1))


def boxes(maps: Tensor) -> Tensor:
    """For each cell, a box in pixels and a score."""
    cells = maps.flatten(2).transpose(1, 2).sigmoid()
    grid = torch.cartesian_prod(torch.arange(CELLS), torch.arange(CELLS)).flip(1)
    centres = (grid + cells[..., :2]) * (PIXELS / CELLS)
    return torch.cat([centres, cells[..., 2:4] * PIXELS, cells[..., 4:]], -1)


def detection_loss(maps: Tensor, centres: Tensor) -> Tensor:
    cells = maps.flatten(2).transpose(1, 2)
    column, row = (centres * CELLS).long().unbind(1)
    at = row * CELLS + column
    wanted = torch.cat([(centres * CELLS).frac(), 0.2 + centres / 4], 1)
    found = F.binary_cross_entropy_with_logits(
        cells[..., 4], F.one_hot(at, CELLS**2).float(), pos_weight=torch.tensor(3)
    )
    return found + 5 * F.mse_loss(cells[torch.arange(len(at)), at, :4].sigmoid(), wanted)


def contrastive_loss(vectors: Tensor, labels: Tensor) -> Tensor:
    unit = F.normalize(vectors)
    return F.binary_cross_entropy_with_logits(8 * unit @ unit.T - 4, (labels[:, None] == labels).float())


def detected(outputs: list[np.ndarray], source: list[np.ndarray]) -> np.ndarray:
    """Whether the best box is kept, and whether it overlaps the source's best by an IoU of a half."""
    ours, theirs = (side[0][np.arange(len(side[0])), side[0][..., 4].argmax(1)] for side in (outputs, source))
    starts = np.maximum(*(rows[:, :2] - rows[:, 2:4] / 2 for rows in (ours, theirs)))
    ends = np.minimum(*(rows[:, :2] + rows[:, 2:4] / 2 for rows in (ours, theirs)))
    shared = (ends - starts).clip(min=0).prod(1)
    union = ours[:, 2:4].prod(1) + theirs[:, 2:4].prod(1) - shared
    return np.column_stack([ours[:, 4] > 0.5, shared >= union / 2])


def nearest(outputs: list[np.ndarray], source: list[np.ndarray]) -> np.ndarray:
    """Which of ten stored vectors, made by the source, each is nearest to."""
    return np.argmax(outputs[0] @ source[0][:10].T, 1)


def best_class(outputs: list[np.ndarray], _: list[np.ndarray]) -> np.ndarray:
    return outputs[0].argmax(1)


def segments(outputs: list[np.ndarray], source: list[np.ndarray]) -> np.ndarray:
    """The class of each pixel that the source does not take for background."""
    return outputs[0].argmax(1)[source[0].argmax(1) > 0]


@dataclass(frozen=True)
class Task:
    make: Callable[[], Net]
    data: Callable[[], Data]
    outputs: tuple[str, ...]
    loss: Callable[[Tensor, Tensor], Tensor] = F.cross_entropy
    decide: Callable[[list[np.ndarray], list[np.ndarray]], np.ndarray] = best_class
    """From an artifact's outputs and the source's, a row for each decision."""
    channel_axis: int = 1


def regressor() -> Net:
    layers = nn.Sequential(nn.Linear(10, 32), nn.ReLU(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1))
    return Net(layers, lambda y: y * 77 + 2152)


TASKS = {
    "classifier": Task(lambda: Net(trunk(10)), digits, ("logits",)),
    "softmax": Task(lambda: Net(trunk(10), lambda y: y.softmax(1)), digits, ("output",)),
    "top-3": Task(
        lambda: Net(trunk(10), lambda y: tuple(y.softmax(1).topk(3))),
        digits,
        ("scores", "labels"),
        decide=lambda outputs, _: outputs[1][:, 0],
    ),
    "tagger": Task(
        lambda: Net(trunk(5), torch.sigmoid),
        tags,
        ("tags",),
        F.binary_cross_entropy_with_logits,
        lambda outputs, _: outputs[0] > 0.5,
    ),
    "detector": Task(
        lambda: Net(dense_net(2, 5), boxes), lambda: scenes()[:2], ("boxes",), detection_loss, detected, 2
    ),
    "regressor": Task(
        regressor,
        patients,
        ("output",),
        lambda y, wanted: F.mse_loss(y, (wanted - 2152) / 77),
        lambda outputs, source: outputs[0] > np.median(source[0]),
    ),
    "embedding": Task(lambda: Net(trunk(32), F.normalize), digits, ("embedding",), contrastive_loss, nearest),
    "segmentation": Task(lambda: Net(dense_net(1, 3)), lambda: scenes()[::2], ("logits",), decide=segments),
    "recurrent": Task(lambda: Net(Recurrent()), digits, ("output",)),
    "transformer": Task(lambda: Net(Transformer()), tokens, ("logits",)),
}


def make(task: str) -> Net:
    return TASKS[task].make()


def split(task: str) -> tuple[Data, np.ndarray, np.ndarray]:
    """The data to train on; 64 other inputs, which are the rules' samples; and the held-out inputs."""
    inputs, targets = TASKS[task].data()
    order = np.random.default_rng(0).permutation(len(inputs))
    samples, held_out, training = np.split(order, [64, 64 + min(len(order) // 4, 400)])
    return (inputs[training], targets[training]), inputs[samples], inputs[held_out]


def train(task: str, steps: int = 400) -> Net:
    torch.manual_seed(0)
    net, (inputs, targets) = make(task), map(torch.from_numpy, split(task)[0])
    optimizer = torch.optim.AdamW(net.parameters(), 5e-3)
    for _ in range(steps):
        batch = torch.randint(len(inputs), (48,))
        optimizer.zero_grad()
        TASKS[task].loss(net.body(inputs[batch]), targets[batch]).backward()
        optimizer.step()
    return net
