"""Accuracy and top-5 accuracy, as scikit-learn defines them. Its functions do not stream."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice

import numpy as np

from modelmake.core.base.errors import StageError, suggest
from modelmake.runtime.tensors import Array, Values, describe, is_float
from modelmake.stage_args.measure import MetricArgs
from modelmake.stages.measure.classes import OWN_FUNCTION, Classes, label_of
from modelmake.stages.measure.examples import Example
from modelmake.stages.measure.feeds import fitted
from modelmake.stages.measure.loading import Loaded
from modelmake.stages.measure.score import Score, blaming
from modelmake.stages.verify.sizes import Dimensions


def scores(loaded: Loaded, examples: Iterable[Example], args: MetricArgs) -> Iterator[Score]:
    classes, best = Classes(loaded, args.names), 5 if args.metric == "top5" else 1
    name = args.output
    for example, outputs in outputs_of(loaded, examples):
        name = name or _guessed(outputs, best)
        if name not in outputs:
            raise StageError(
                f'there is no output "{name}".{suggest(name, outputs)}\n'
                f"Set output to one of: {', '.join(outputs)}."
            )
        values = _row(name, outputs[name], best)
        if values.dtype.kind in "OUS":
            label, chosen = str(label_of(example)), [str(value) for value in values[:best]]
            yield Score(example.place, float(label not in chosen), 1, label, chosen[0])
            continue
        number = classes.number(example, len(values) if is_float(values.dtype) else None)
        ranked = _ranked(values, best) if is_float(values.dtype) else values[:best].astype(int).tolist()
        actual = classes.name(ranked[0]) if ranked else None
        yield Score(example.place, float(number not in ranked), 1, classes.name(number), actual)


def _ranked(values: Array, best: int) -> list[int]:
    """The best classes. Ties fall as in `argmax` for one, and as in `top_k_accuracy_score` for five."""
    values = values.astype(np.float64)
    if np.isnan(values).any():
        return []
    return (
        [int(values.argmax())] if best == 1 else list(np.argsort(values, kind="stable")[::-1][:best].tolist())
    )


def _row(name: str, output: Array, best: int) -> Array:
    """One example's scores for all classes, or its best classes in order."""
    values, are_scores = output.ravel(), is_float(output.dtype)
    if values.size != max(output.shape, default=1) or (are_scores and values.size < 2):
        raise StageError(
            f'output "{name}" is {describe(output)} for one example, and no score for each class.\n'
            f"Name another with output=, or {OWN_FUNCTION}."
        )
    if best > 1 and values.size < best + are_scores:
        raise StageError(
            f'top5 says nothing here: output "{name}" has {values.size} classes.\nUse "accuracy".'
        )
    return values


def _guessed(outputs: Values, best: int) -> str:
    """The output that is the model's answer: its logits, the classes that it picks, or its only scores."""
    rows = {name: value for name, value in outputs.items() if value.size == max(value.shape, default=1)}
    picks = [name for name, value in rows.items() if not is_float(value.dtype)]
    floats = [name for name, value in rows.items() if is_float(value.dtype)]
    # The scores beside a TopK's classes are only those of the best few.
    whole = [name for name in floats if all(rows[name].size != rows[pick].size for pick in picks)]
    enough = [name for name in picks if rows[name].size >= best]
    for fitting in (
        [name for name in floats if name.endswith("logits")],
        enough,
        whole,
        picks,
        list(outputs),
    ):
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            break
    raise StageError(
        f"several outputs may hold the model's answer.\n"
        f"Give Metric one of them as output=: {', '.join(outputs)}."
    )


def outputs_of(loaded: Loaded, examples: Iterable[Example]) -> Iterator[tuple[Example, dict[str, Array]]]:
    """Each example with its outputs.

    Batches are as small as the model allows, since dynamic quantization makes a row depend on its neighbours.
    """
    inputs = loaded.interface.inputs
    size = (inputs[0].shape or (1,))[0] if inputs else 1
    if not isinstance(size, int):
        size = Dimensions(loaded.interface).bounded(inputs[0].dimension_names()[0], 1)

    def with_feeds(example: Example) -> tuple[Example, dict[str, Array]]:
        with blaming(example):
            return example, fitted(inputs, example.arrays)

    for _, alike in groupby(map(with_feeds, examples), lambda pair: [a.shape for a in pair[1].values()]):
        while batch := list(islice(alike, size)):
            rows = [batch[index % len(batch)][1] for index in range(size)]
            with blaming(batch[0][0]):
                outputs = loaded.model.run(
                    {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}
                )
            arrays = {
                n: v for n, v in outputs.items() if isinstance(v, np.ndarray) and v.shape[:1] == (size,)
            }
            if not arrays:
                raise StageError(f"no output has a row for each example.\nYou can {OWN_FUNCTION}.")
            for index, (example, _) in enumerate(batch):
                yield example, {name: np.asarray(value[index]) for name, value in arrays.items()}
