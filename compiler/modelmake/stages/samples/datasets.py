"""Rows from the `datasets` library: a data set on the hub, or one in a folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from modelmake.core.base.errors import ModelmakeError, StageError, suggest
from modelmake.core.settings.context import OFFLINE
from modelmake.core.worker.job import Job
from modelmake.stage_args.samples import DatasetSamples
from modelmake.stages.samples.row import Row

# One on the hub may have terabytes, so its samples are chosen from these first rows.
_HUB_ROWS = 10_000


def from_hub(job: Job, source: DatasetSamples, split: str | None, config: str | None) -> Iterator[Row]:
    if OFFLINE in os.environ:
        # Its rows are streamed, so the hub's cache does not have them.
        raise StageError(
            f"{source.label} must be read from the hub, but --offline was given.\nBuild once without it."
        )
    with _library(job, source.label) as datasets:
        from modelmake.stages import hub_client

        hub_client.prepare()
        name = source.repository.removeprefix("datasets/")
        loaded = datasets.load_dataset(name, config, revision=source.commit.data["pin"], streaming=True)
        yield from islice(_rows(datasets, loaded, source.label, split), _HUB_ROWS)


def from_folder(
    job: Job, path: Path, label: str, split: str | None, config: str | None, *, saved: bool
) -> Iterator[Row]:
    """Read the rows of a data set in a folder. With `saved`, the folder was written by `save_to_disk`."""
    with _library(job, label) as datasets:
        if saved:
            loaded = datasets.load_from_disk(str(path))
        else:
            loaded = datasets.load_dataset(str(path), config, streaming=True)
        yield from _rows(datasets, loaded, label, split)


@contextmanager
def _library(job: Job, label: str) -> Iterator[Any]:
    try:
        import datasets
    except ImportError as error:
        raise StageError(
            f'reading {label} needs datasets, from the extra "datasets".\n'
            'In a clone of modelmake, run: pip install ".[datasets]"'
        ) from error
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
        remedy = "Name one with calibration_dataset_config_name=." if is_config else "Check its files."
        reason = str(error).partition("Example of usage")[0].strip()
        raise StageError(f"cannot read the data set {label}: {reason}\n{remedy}") from error


def _rows(datasets: Any, loaded: Any, label: str, split: str | None) -> Iterator[Row]:
    if isinstance(loaded, dict):
        names = [str(name) for name in loaded]
        split = split or (names[0] if len(names) == 1 else "train")
        if split not in names:
            raise StageError(
                f'{label} has no split "{split}".{suggest(split, names)}\n'
                f"Set calibration_split to one of: {', '.join(names)}."
            )
        loaded = loaded[split]
    for column, feature in (loaded.features or {}).items():
        # Only the images that are chosen need decoding.
        if isinstance(feature, datasets.Image):
            loaded = loaded.cast_column(column, datasets.Image(decode=False))
    for number, cells in enumerate(loaded, 1):
        if not (row := Row(label, f"{label}, row {number}", cells)).is_empty:
            yield row
