"""Rows from the `datasets` library: a data set on the hub, or one in a folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from modelmake.core.base.errors import ModelmakeError, StageError, suggest
from modelmake.core.base.extras import importing_extra
from modelmake.core.settings.context import OFFLINE
from modelmake.core.worker.job import Job
from modelmake.stage_args.samples import DatasetSamples
from modelmake.stages.samples.row import Row
from modelmake.stages.samples.selection import Selection


def from_hub(job: Job, source: DatasetSamples, selection: Selection) -> Iterator[Row]:
    if OFFLINE in os.environ:
        # Its rows are streamed, so the hub's cache does not have them.
        raise StageError(
            f"{source.label} must be read from the hub, but --offline was given.\nBuild once without it."
        )
    with _library(job, source.label, selection) as datasets:
        from modelmake.stages import hub_client

        hub_client.prepare()
        name = source.repository.removeprefix("datasets/")
        loaded = datasets.load_dataset(
            name, selection.config, revision=source.commit.data["pin"], streaming=True
        )
        yield from islice(_rows(datasets, loaded, source.label, selection), selection.most_hub_rows)


def from_folder(job: Job, path: Path, label: str, selection: Selection, *, saved: bool) -> Iterator[Row]:
    """Read the rows of a data set in a folder. With `saved`, the folder was written by `save_to_disk`."""
    with _library(job, label, selection) as datasets:
        if saved:
            loaded = datasets.load_from_disk(str(path))
        else:
            loaded = datasets.load_dataset(str(path), selection.config, streaming=True)
        yield from _rows(datasets, loaded, label, selection)


@contextmanager
def _library(job: Job, label: str, selection: Selection) -> Iterator[Any]:
    with importing_extra(f"reading {label}", "datasets", "datasets"):
        import datasets
    datasets.disable_progress_bars()
    # The library's cache would be a hidden input.
    datasets.config.HF_DATASETS_CACHE = job.scratch / "datasets"
    # Download counts and Parquet exports would call hosts other than the hub.
    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = datasets.config.USE_PARQUET_EXPORT = False
    try:
        yield datasets
    except ModelmakeError:
        raise
    except Exception as error:  # The library lets the errors of Arrow and of its HTTP client through.
        is_config = "config" in str(error).lower()
        remedy = f"Name one with {selection.config_keyword}=." if is_config else "Check its files."
        reason = str(error).partition("Example of usage")[0].strip()
        raise StageError(f"cannot read the data set {label}: {reason}\n{remedy}") from error


def _rows(datasets: Any, loaded: Any, label: str, selection: Selection) -> Iterator[Row]:
    if isinstance(loaded, dict):
        names = [str(name) for name in loaded]
        only = names[0] if len(names) == 1 and not selection.split else selection.splits[0]
        split = next((name for name in selection.splits if name in names), only)
        if split not in names:
            raise StageError(
                f'{label} has no split "{split}".{suggest(split, names)}\n'
                f"Set {selection.split_keyword} to one of: {', '.join(names)}."
            )
        loaded = loaded[split]
    for column, feature in (loaded.features or {}).items():
        # Only the images and recordings that are chosen need decoding.
        if isinstance(feature, datasets.Image | datasets.Audio):
            loaded = loaded.cast_column(column, type(feature)(decode=False))
    features = (loaded.features or {}).items()
    classes = {
        column: feature.names for column, feature in features if isinstance(feature, datasets.ClassLabel)
    }
    for number, cells in enumerate(loaded, 1):
        if not (row := Row(label, f"{label}, row {number}", cells, names=classes)).is_empty:
            yield row
