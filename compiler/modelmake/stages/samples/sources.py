"""Finds the samples or the rows in what `samples` or `calibration` names."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from modelmake.core.base.errors import StageError
from modelmake.core.base.paths import files_under
from modelmake.core.worker.job import Job
from modelmake.stage_args.samples import (
    IMAGE_SUFFIXES,
    TABLE_SUFFIXES,
    DatasetSamples,
    FunctionSamples,
    SampleSource,
)
from modelmake.stages.samples import datasets
from modelmake.stages.samples.arrays import call_function, read_npz, stream_npz
from modelmake.stages.samples.row import Item, Row
from modelmake.stages.samples.selection import HELD_OUT, Selection
from modelmake.stages.samples.tables import read_table

_SAVED_DATASET = {"dataset_dict.json", "state.json"}
_PACKED = (".xlsx", ".xls", ".ods", ".zip", ".gz", ".tgz", ".tar", ".zst")
# In a folder, a .json or .txt file is more often a note or a config than the data.
_FOLDER_TABLES = tuple(suffix for suffix in TABLE_SUFFIXES if suffix not in (".json", ".txt"))


@dataclass(frozen=True)
class Sources:
    """Reads sources for one model. Without `takes_rows`, only arrays are accepted."""

    job: Job
    selection: Selection
    takes_rows: bool
    takes_texts: bool

    def items(self, sources: Iterable[SampleSource]) -> Iterator[Item]:
        for source in sources:
            is_empty = True
            for item in self._items(source):
                is_empty = False
                yield item
            if is_empty:
                raise StageError(f"{source.label or 'the glob'} gives no samples. At least one is needed.")

    def _items(self, source: SampleSource) -> Iterator[Item]:
        if isinstance(source, DatasetSamples):
            yield from datasets.from_hub(self.job, source, self.selection)
        elif isinstance(source, FunctionSamples):
            self._warn_unused(source.label)
            yield from call_function(source.code)
        else:
            if not any(path.is_dir() for path in source.paths):
                self._warn_unused(source.label or "the glob")
            # The images of a glob are labelled by their folders too.
            classes = sorted({path.parent.name for path in source.paths})
            for path in source.paths:
                name = source.label or os.path.relpath(path)
                items = self._folder(path, name) if path.is_dir() else self._file(path, name, source.label)
                yield from (
                    _in_class(items, path.parent.name, classes) if path.is_file() and classes[1:] else items
                )

    def _warn_unused(self, label: str) -> None:
        selection = self.selection
        options = {selection.split_keyword: selection.split, selection.config_keyword: selection.config}
        for keyword in filter(options.get, options):
            self.job.warn(f"{keyword} is for a data set or a folder, so all of {label} is used")

    def _file(self, path: Path, label: str, source: str | None) -> Iterator[Item]:
        suffix = path.suffix.lower()
        if self.takes_rows and suffix in _PACKED:
            raise StageError(
                f"{label} is a spreadsheet or an archive, which is not read.\n"
                "Save it as CSV, or unpack it and name the table or the folder."
            )
        if suffix not in (*TABLE_SUFFIXES, *IMAGE_SUFFIXES):
            yield label, (stream_npz if self.selection.is_for_metric else read_npz)(path, label)
        elif not self.takes_rows:
            raise StageError(
                f"{label} is no .npz file.\n"
                "Name texts and images in the rule itself, so that it can prepare them."
            )
        elif suffix in IMAGE_SUFFIXES:
            yield Row(source or "the glob", label, {"image": path})
        else:
            yield from read_table(self.job, path, label)

    def _folder(self, path: Path, label: str) -> Iterator[Item]:
        # macOS and notebooks leave hidden twins of files.
        names = [name for name in files_under(path) if not re.search(r"(^|/)(\.|__MACOSX)", name)]
        kinds: list[tuple[str, ...]] = [(".npz",)]
        if self.takes_rows:
            if self.selection.config or _SAVED_DATASET & set(names):
                saved = bool(_SAVED_DATASET & set(names))
                yield from datasets.from_folder(self.job, path, label, self.selection, saved=saved)
                return
            kinds += self._kinds_of_rows(path, names)
        found = ([name for name in names if name.lower().endswith(suffixes)] for suffixes in kinds)
        chosen = self._of_split(next(filter(None, found), []), label)
        folders = _class_folders(chosen, self.selection)
        classes = sorted(set(folders.values()))
        for name in chosen:
            items = self._file(path / name, f"{label}/{name}", label)
            yield from _in_class(items, folders[name], classes) if name in folders else items

    def _kinds_of_rows(self, path: Path, names: Sequence[str]) -> list[tuple[str, ...]]:
        """The first that the folder has is its data. A data set's logo is not, nor is a table of labels."""

        def size(suffixes: tuple[str, ...]) -> int:
            return sum((path / name).stat().st_size for name in names if name.lower().endswith(suffixes))

        if self.takes_texts:
            return [_FOLDER_TABLES]
        if (packed := size((".parquet",))) and packed > size(IMAGE_SUFFIXES):
            return [(".parquet",)]
        images = [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]
        folders = {os.path.dirname(name) for name in images}
        if self.selection.is_for_metric and (len(folders) < 2 or all(map(_is_split, folders))):
            return [_FOLDER_TABLES, IMAGE_SUFFIXES]  # No folder gives the labels, so a table must.
        return [IMAGE_SUFFIXES, _FOLDER_TABLES]

    def _of_split(self, names: Sequence[str], label: str) -> Sequence[str]:
        """A file belongs to a split if that is a word of its path, as in train/a.png or train-0.parquet."""
        selection, first = self.selection, names[0].lower() if names else ""
        if names and selection.is_for_metric and selection.split is None:
            return _held_out(names, label)
        if not names or not self.takes_rows or (selection.split is None and first.endswith(".npz")):
            return names
        word = re.compile(rf"(^|[/_.-]){re.escape(selection.splits[0])}[/_.-]", re.IGNORECASE)
        if selection.split is None and first.endswith(IMAGE_SUFFIXES):
            word = re.compile("^train/")  # Deeper down it may be a class of pictures.
        if inside := [name for name in names if word.search(name)]:
            return inside
        if selection.split:
            tops = ", ".join(sorted({name.partition("/")[0] for name in names})[:10])
            raise StageError(
                f'{label} has no split "{selection.split}". It holds: {tops}.\n'
                f"Correct {selection.split_keyword}."
            )
        return names


def _is_split(folder: str) -> bool:
    return folder.lower() in ("train", *HELD_OUT)


def _held_out(names: Sequence[str], label: str) -> Sequence[str]:
    """The files to measure a metric on: all, unless they are divided into splits."""
    # A folder that holds images is a class, even if it is called "train".
    word = r"^({})/[^/]+/" if names[0].lower().endswith(IMAGE_SUFFIXES) else r"(?:^|[/_.-])({})[/_.-]"
    pattern = re.compile(word.format("|".join(("train", *HELD_OUT))), re.IGNORECASE)
    splits = {name: found[1].lower() if (found := pattern.search(name)) else "" for name in names}
    present = set(splits.values())
    if len(present) == 1 or ("train" not in present and "" in present):
        return names
    if (split := next((split for split in HELD_OUT if split in present), None)) is None:
        other = next(name for name in names if not splits[name])
        raise StageError(
            f"{label} holds training data beside other files, such as {other}.\n"
            "Name the held-out files or their folder, or give Metric a split."
        )
    return [name for name in names if splits[name] == split]


def _class_folders(names: Sequence[str], selection: Selection) -> dict[str, str]:
    """The class of each file: the first folder of its path below those that all share, such as a split."""
    if not selection.is_for_metric or not names:
        return {}
    shared = os.path.commonpath([os.path.dirname(name) for name in names])
    # With one class, that is shared too.
    if shared and os.path.basename(shared) != selection.split and not _is_split(os.path.basename(shared)):
        has_subfolders = any(os.path.dirname(name) != shared for name in names)
        shared = shared if has_subfolders else os.path.dirname(shared)
    parts = {name: name[len(shared) :].lstrip("/").split("/") for name in names}
    return {name: rest[0] for name, rest in parts.items() if len(rest) > 1}


def _in_class(items: Iterator[Item], name: str, classes: Sequence[str]) -> Iterator[Item]:
    """Label an image by its folder. The rows of a table have their own labels."""
    for item in items:
        if isinstance(item, Row) and item.beside is None:
            item = replace(item, target=name, classes=classes)
        yield item
