"""The gates that the keyword `gates` takes. They only hold their keywords, which the rule checks."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

from modelmake.rules.base.rule import Data, Source


@dataclass(frozen=True)
class Metric:
    """A limit on a model's quality, as measured on `data`. With no limit, the figure is only reported.

    Args:
        name: "accuracy", "top5", "perplexity", "wer" or "file.py:fn". `fn(model, data)` gets what
            `modelmake.load` gives and a `Path`, and returns a number, for which higher is better.
        data: Any form that `calibration` takes. Labels are the array or column `label`, or the names of an
            image folder's subfolders.
        at_least: The lowest figure that passes.
        at_most: The highest figure that passes.
        max_drop: How much worse than the baseline's the figure may be: `0.01`, or "5%" of the baseline's.
        baseline: A target or a model file, such as the one last released. By default the target's source.
        label_key: The array or column of the labels.
        output: For "accuracy" and "top5", the output that holds the scores or the classes, if several fit.
        split: The split of a data set or a folder. By default the one for validation, or else for testing.
        config: The configuration of a data set.
        normalize: For "wer", ignore letter case and punctuation.
    """

    name: str
    data: Data | Sequence[Data]
    _: KW_ONLY
    at_least: float | str | None = None
    at_most: float | str | None = None
    max_drop: float | str | None = None
    baseline: Source | None = None
    label_key: str | None = None
    output: str | None = None
    split: str | None = None
    config: str | None = None
    normalize: bool = False


@dataclass(frozen=True, kw_only=True)
class Size:
    """A limit on the size of a target's files.

    Args:
        at_most: A size such as "30MB", a number of bytes, or a share of the source's size such as "30%".
    """

    at_most: int | str | None = None


@dataclass(frozen=True, kw_only=True)
class Latency:
    """A limit on the time of one call, on the machine that builds.

    Args:
        at_most: The longest time that passes, such as "20ms".
        min_speedup: How many times as fast as the baseline the model must be.
        baseline: A target or a model file. By default the target's source.
        shapes: Sizes of dynamic dimensions, as in `{"batch": 8}`, or the shapes of whole inputs. By default
            a batch of 1, and the example sizes.
        threads: The threads of each side.
    """

    at_most: str | None = None
    min_speedup: float | None = None
    baseline: Source | None = None
    shapes: Mapping[str, int | Sequence[int]] | None = None
    threads: int = 1


Gates: TypeAlias = Metric | Size | Latency | Sequence[Metric | Size | Latency] | None
