"""Whether a tool's output is that of the present sources, by running it against eager torch."""

from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime

from benchmarks.harness import BenchError, run
from benchmarks.results import Verdict
from modelmake.core.base.hashing import hash_file

Arrays = Sequence[np.ndarray]


def arrays(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as saved:
        return dict(saved)


def session(path: Path, threads: int = 0) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def agree(actual: Arrays, expected: Arrays) -> bool:
    return all(
        a.shape == e.shape and np.allclose(a, e, rtol=2e-3, atol=1e-4 * np.abs(e).max())
        for a, e in zip(actual, expected, strict=True)
    )


def example(model: onnxruntime.InferenceSession) -> dict[str, np.ndarray]:
    """One seeded image, or one text of 128 tokens."""
    rng = np.random.default_rng(0)
    image, text = rng.integers(0, 256, (1, 3, 224, 224)), rng.integers(1, 30000, (1, 128))
    values = {
        "input": image.astype(np.uint8),
        "pixel_values": (image / 128 - 1).astype(np.float32),
        "input_ids": text,
        "attention_mask": np.ones_like(text),
        "token_type_ids": np.zeros_like(text),
    }
    return {entry.name: values[entry.name.rpartition("/")[2]] for entry in model.get_inputs()}


def require_same(*models: onnxruntime.InferenceSession) -> None:
    if not agree(*(model.run(None, example(model))[:1] for model in models)):
        raise BenchError("our model and the stock one give different results")


def verdict(
    outputs: Arrays, references: Mapping[Hashable, Arrays], present: Hashable, *, int8: bool
) -> Verdict:
    """Stale if the scores and labels are those of other sources, and wrong if they are those of none."""
    if int8:
        nearest = min(references, key=lambda state: _distance(outputs, references[state]))
        matches = [nearest] if _distance(outputs, references[nearest]) < 3 else []
    else:
        matches = [state for state, expected in references.items() if agree(outputs, expected)]
    return "right" if present in matches else "stale" if matches else "wrong"


def _distance(actual: Arrays, expected: Arrays) -> float:
    """1 for a score that is off by a factor of e, or for a best label that is not among the expected ones."""
    (scores, labels), (true_scores, true_labels) = actual, expected
    strangers = ~(labels[:, :1] == true_labels).any(axis=1)
    return float(np.abs(np.log((scores + 1e-9) / (true_scores + 1e-9))).max(axis=1).mean() + strangers.mean())


class Judge:
    def __init__(self, projects: Mapping[Hashable, Path]) -> None:
        """`projects` has a folder for each state that the sources will be in."""
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda folder: run(folder, "python", "reference.py"), projects.values()))
        self._references = {
            state: list(arrays(folder / "expected.npz").values()) for state, folder in projects.items()
        }
        (self._images,) = arrays(next(iter(projects.values())) / "inputs.npz").values()
        self._outputs: dict[str, Arrays] = {}

    def __call__(self, path: Path, present: Hashable, *, int8: bool) -> Verdict:
        if (content := hash_file(path)) not in self._outputs:
            model = session(path)
            self._outputs[content] = model.run(None, {model.get_inputs()[0].name: self._images})
        return verdict(self._outputs[content], self._references, present, int8=int8)
