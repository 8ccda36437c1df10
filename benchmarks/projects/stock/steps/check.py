"""Compare a model with torch, once: `python -m steps.check MODEL MARKER`."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from part import Part
from parts import PARTS


def eager(parts: Sequence[Part]) -> list[np.ndarray]:
    """The parts run in turn, on the first one's example."""
    values = tuple(parts[0].inputs.values())
    with torch.no_grad():
        for part in parts:
            result = part.module.eval()(*values)
            values = result if isinstance(result, tuple) else (result,)
    return [value.numpy() for value in values]


def check(path: str, parts: Sequence[Part]) -> None:
    session = onnxruntime.InferenceSession(path)
    examples = zip(session.get_inputs(), parts[0].inputs.values(), strict=True)
    outputs = session.run(None, {entry.name: value.numpy() for entry, value in examples})
    for actual, expected in zip(outputs, eager(parts), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    check(sys.argv[1], [make() for make in PARTS.values()])
    Path(sys.argv[2]).write_text("passed\n")
