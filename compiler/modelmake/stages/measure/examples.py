"""Reads a metric's data as a stream of examples, each with its label."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from modelmake.core.base.errors import StageError, suggest
from modelmake.core.worker.job import Job
from modelmake.runtime import TensorSpec
from modelmake.runtime.generation import folder_of
from modelmake.runtime.tensors import Array
from modelmake.stage_args.measure import MetricArgs
from modelmake.stages.measure.feeds import sources_of
from modelmake.stages.measure.loading import Loaded
from modelmake.stages.samples.columns import find_column
from modelmake.stages.samples.preprocess import Preprocessor, takes_texts
from modelmake.stages.samples.reading import preprocessor_for
from modelmake.stages.samples.row import Row
from modelmake.stages.samples.selection import Selection
from modelmake.stages.samples.sources import Sources


class Example(NamedTuple):
    """One row of the data."""

    place: str
    """Its file, and its line or row."""
    arrays: Mapping[str, Array]
    """Its inputs, each as a batch of one."""
    label: Any
    classes: Sequence[str] = ()
    """If its label is the name of its folder, the names of all such folders, sorted."""
    names: Sequence[str] = ()
    """If its label is a data set's own number for a class, the names of that data set's classes."""


class Examples:
    """The examples of a metric, prepared for one model."""

    def __init__(self, job: Job, args: MetricArgs, loaded: Loaded) -> None:
        self._job, self._args, self._loaded = job, args, loaded
        self._inputs = list(loaded.interface.inputs)
        is_continued = args.metric in ("perplexity", "wer") and len(loaded.model.parts) == 1
        if is_continued or any(spec.name == "position_ids" for spec in self._inputs):
            self._inputs = [spec for spec in self._inputs if spec.name in ("input_ids", "attention_mask")]
        self._is_labelled = args.metric != "perplexity" or len(loaded.model.parts) > 1
        outputs = [spec.name for spec in loaded.model.outputs]
        reading = args.reading.replace(preprocessor=args.reading.preprocessor or folder_of(loaded.model.path))
        self.preprocessor: Preprocessor = preprocessor_for(job, reading, self._inputs, outputs)

    def __iter__(self) -> Iterator[Example]:
        reading = self._args.reading
        selection = Selection(reading.split, reading.config, is_for_metric=True)
        found = Sources(self._job, selection, takes_rows=True, takes_texts=takes_texts(self._inputs))
        for are_rows, group in groupby(found.items(self._args.sources), lambda item: isinstance(item, Row)):
            run: Any = group
            if are_rows:
                yield from self._of_rows(run)
            else:
                for label, arrays in run:
                    yield from self._of_arrays(label, arrays)

    def _of_rows(self, rows: Iterable[Row]) -> Iterator[Example]:
        # A text whose loss is measured is not cut to the model's length, but taken piece by piece.
        longest = None if not self._is_labelled else self._loaded.context or 0
        for row, arrays in self.preprocessor.each(map(self._with_target, rows), longest):
            yield Example(row.label, arrays, row.target, row.classes, next(iter(row.names.values()), ()))

    def _with_target(self, row: Row) -> Row:
        """The row with its label apart, so that the label is not taken for the model's text."""
        if row.classes or not self._is_labelled:
            return row
        key = self._args.label_key
        if row.beside is None and list(row.cells) == ["image"]:
            raise StageError(
                f"{row.label} has no label.\nPut each image in a folder that is named after its class."
            )
        column = find_column(row.cells, key)
        if column is None:
            raise StageError(
                f'{row.label} has no column "{key}".{suggest(key, row.cells)}\n'
                f"Add it, or set label_key to one of: {', '.join(row.cells)}."
            )
        cells = {name: value for name, value in row.cells.items() if name != column}
        return replace(row, cells=cells, target=row.cells[column], names={column: row.names.get(column, ())})

    def _of_arrays(self, source: str, arrays: Mapping[str, Any]) -> Iterator[Example]:
        key = self._args.label_key
        if self._is_labelled and key not in arrays:
            raise StageError(
                f'{source} has no array "{key}".{suggest(key, arrays)}\n'
                f"Add it, or set label_key to one of: {', '.join(arrays)}."
            )
        names = [name for name in arrays if name != key]
        taken = sources_of(self._inputs, names)
        specs = {taken[spec.name]: spec for spec in self._inputs if spec.name in taken}
        inputs = {name: arrays[name] for name in specs or names}
        if all(_lacks_batch(spec, inputs[name]) for name, spec in specs.items()) and specs:
            label = np.asarray(arrays[key]) if self._is_labelled else None
            yield Example(source, {name: np.asarray(array)[None] for name, array in inputs.items()}, label)
            return
        columns = inputs | ({key: arrays[key]} if self._is_labelled else {})
        columns = {name: array if array.shape else np.asarray(array)[None] for name, array in columns.items()}
        counts = {name: array.shape[0] for name, array in columns.items()}
        if len(set(counts.values())) != 1:
            listed = ", ".join(f'{count} of "{name}"' for name, count in counts.items()) or "none"
            raise StageError(
                f"{source} has rows that do not pair up: {listed}.\n"
                f"Give each array a row for each example. One lacks row {min(counts.values(), default=0)}."
            )
        for index, values in enumerate(zip(*columns.values(), strict=True)):
            row = dict(zip(columns, values, strict=True))
            label = row.pop(key) if self._is_labelled else None
            yield Example(
                f"{source}, row {index}", {name: np.asarray(v)[None] for name, v in row.items()}, label
            )


def _lacks_batch(spec: TensorSpec, array: Any) -> bool:
    return spec.shape is not None and len(array.shape) == len(spec.shape) - 1
