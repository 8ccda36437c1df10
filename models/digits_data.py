"""The digits that come with scikit-learn, split into images to train on and images held out.

They are from "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak (1998), UCI
Machine Learning Repository, CC BY 4.0.
"""

from collections.abc import Iterator

import numpy as np
from sklearn.datasets import load_digits


def split(*, held_out: bool) -> tuple[np.ndarray, np.ndarray]:
    """Images as float32[n,1,8,8], and their labels. Every fifth one is held out."""
    data = load_digits()
    chosen = (np.arange(len(data.target)) % 5 == 0) == held_out
    return data.images[chosen, None].astype(np.float32), data.target[chosen]


def training_images() -> Iterator[dict[str, np.ndarray]]:
    return ({"input": image[None]} for image in split(held_out=False)[0])


def held_out_images() -> Iterator[dict[str, np.ndarray]]:
    images, labels = split(held_out=True)
    yield {"input": images, "label": labels}
