"""Trains the digits model and writes models/digits.safetensors: `python -m models.train_digits`."""

from pathlib import Path

import torch
import yaml
from safetensors.torch import save_file

from models.digits import Digits
from models.digits_data import split

FOLDER = Path(__file__).parent


def main() -> None:
    torch.manual_seed(0)
    model = Digits(**yaml.safe_load((FOLDER / "digits.yaml").read_text()))
    images, labels = map(torch.from_numpy, split(held_out=False))
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    for _ in range(20):
        for batch in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()

    images, labels = map(torch.from_numpy, split(held_out=True))
    accuracy = (model.eval()(images).argmax(dim=1) == labels).float().mean()
    print(f"{accuracy:.1%} right on {len(labels)} held-out images")
    save_file(model.state_dict(), FOLDER / "digits.safetensors")


if __name__ == "__main__":
    main()
