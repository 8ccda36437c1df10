"""Turns texts, images and recordings into a model's inputs, with its own tokenizer or processor."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

import numpy as np

from modelmake.core.base.errors import StageError
from modelmake.core.base.extras import importing_extra
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job
from modelmake.runtime.tensors import Array, TensorSpec
from modelmake.stage_args.samples import PROCESSORS, TOKEN_INPUTS, VOCABULARIES, ImageTransform
from modelmake.stages.samples.arrays import Sample
from modelmake.stages.samples.audio import read_audio
from modelmake.stages.samples.columns import audio_column, cell, image_column, text_columns
from modelmake.stages.samples.fitting import batch_label, batches
from modelmake.stages.samples.images import normalized, read_image, resized_and_cropped
from modelmake.stages.samples.row import Row

_ROWS_INSPECTED = 32
_SPEECH = ("input_features", "input_values")
_LONGEST_TEXT = 512
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_OTHERWISE = 'Or prepare the arrays yourself in "file.py:fn", which yields a dict of them for each sample.'
_REMEDY = (
    'Name one with preprocessor="hf://owner/name" or a folder, or for images as in '
    f'{{"resize": 256, "crop": 224, "mean": [...], "std": [...]}}. {_OTHERWISE}'
)


def takes_texts(inputs: Sequence[TensorSpec]) -> bool:
    names = {spec.name for spec in inputs}
    return "input_ids" in names and names <= TOKEN_INPUTS and len(inputs[0].shape or ()) > 1


class Preprocessor:
    """Makes rows into `inputs`. `files` holds the tokenizer or processor, `keys` the columns."""

    def __init__(
        self,
        job: Job,
        inputs: Sequence[TensorSpec],
        outputs: Sequence[str],
        files: Bundle | Path | ImageTransform | None,
        keys: Mapping[str, str],
    ) -> None:
        self._job, self._inputs, self._outputs, self._files, self._keys = job, inputs, outputs, files, keys

    def samples(self, rows: Iterable[Row]) -> Iterator[Sample]:
        """The rows in batches of the model's size. A row without a text is left out."""
        shape, is_text = self._inputs[0].shape or () if self._inputs else (), takes_texts(self._inputs)
        filled = self._values(rows, keeps_empty=False)
        # Rows fill every axis before the text's own: the batch, and the choices of a multiple choice.
        leading = [size if isinstance(size, int) else 1 for size in (shape[:-1] if is_text else shape[:1])]
        for batch in batches(filled, math.prod(leading)):
            values = [value for _, value in batch]
            arrays = (
                self._tokenized(values, _LONGEST_TEXT)
                if is_text
                else {self._inputs[0].name: np.stack(values)}
            )
            yield (
                batch_label([row.label for row, _ in batch]),
                {
                    spec.name: arrays[spec.name]
                    .reshape(*leading, *arrays[spec.name].shape[1:])
                    .astype(spec.dtype)
                    for spec in self._inputs
                },
            )

    def each(self, rows: Iterable[Row], longest: int | None) -> Iterator[tuple[Row, dict[str, Array]]]:
        """Each row as a batch of one.

        A text is cut at `longest` tokens, or with 0 where its tokenizer says. With None it is left whole.
        """
        for row, value in self._values(rows, keeps_empty=longest is not None):
            if not takes_texts(self._inputs):
                yield row, {self._inputs[0].name: value[None].astype(self._inputs[0].dtype)}
            elif longest is None:
                yield (
                    row,
                    {"input_ids": np.array([self.tokenizer(*value, verbose=False)["input_ids"]], np.int64)},
                )
            else:
                yield row, self._tokenized([value], longest or _LONGEST_TEXT)

    def _values(self, rows: Iterable[Row], *, keeps_empty: bool) -> Iterator[tuple[Row, Any]]:
        """Each row with its texts, its pixels, or the features of its recording."""
        if takes_texts(self._inputs):
            return self._texts(rows, keeps_empty)
        if len(self._inputs) == 1 and self._inputs[0].name in _SPEECH:
            return self._recordings(rows)
        if len(self._inputs) == 1 and len(self._inputs[0].shape or ()) == 4:
            return self._images(rows)
        takes = ", ".join(f"{spec.name}: {spec}" for spec in self._inputs)
        raise StageError(
            f"{next(iter(rows)).source} cannot be made into the model's inputs, {takes}.\n"
            "Texts need input_ids, and images one input of rank 4. Give .npz files. " + _OTHERWISE
        )

    def _texts(self, rows: Iterable[Row], keeps_empty: bool) -> Iterator[tuple[Row, list[str]]]:
        for head, every in _by_source(rows):
            columns = text_columns(head, self._keys, answers_questions="start_logits" in self._outputs)
            count = 0
            for row in every:
                texts = [_text(row, column) for column in columns]
                count += bool(texts[0])
                if texts[0] or keeps_empty:
                    yield row, texts
            if not count:
                raise StageError(f'column "{columns[0]}" of {head[0].source} is empty.\nName another.')

    def _tokenized(self, texts: Sequence[list[str]], longest: int) -> dict[str, Array]:
        tokenizer = self.tokenizer
        length = (self._inputs[0].shape or ())[-1]
        encoded = tokenizer(
            *map(list, zip(*texts, strict=False)),
            padding="max_length" if isinstance(length, int) else "longest",
            max_length=length if isinstance(length, int) else min(tokenizer.model_max_length, longest),
            truncation=True,
            return_attention_mask=True,
            return_tensors="np",
        )
        return {"token_type_ids": np.zeros_like(encoded["input_ids"]), **encoded}

    @cached_property
    def tokenizer(self) -> Any:
        # With no vocabulary, transformers makes a tokenizer that knows no word, and says nothing.
        tokenizer = self._loaded("AutoTokenizer", "tokenizer", VOCABULARIES)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token or tokenizer.unk_token
        return tokenizer

    def _recordings(self, rows: Iterable[Row]) -> Iterator[tuple[Row, Array]]:
        for head, every in _by_source(rows):
            column = audio_column(head)
            extractor = self._loaded("AutoFeatureExtractor", "feature extractor", (PROCESSORS,))
            rate, seconds = extractor.sampling_rate, getattr(extractor, "chunk_length", None)
            for row in every:
                file, label = self._file(row, cell(row, column), "recording", "")
                wave = read_audio(file, label, rate)
                if seconds and len(wave) > seconds * rate:
                    self._job.warn(f"the model hears only the first {seconds} s of {label}")
                features = extractor(wave, sampling_rate=rate, return_tensors="np")
                yield row, features[self._inputs[0].name][0]

    def _images(self, rows: Iterable[Row]) -> Iterator[tuple[Row, Array]]:
        for head, every in _by_source(rows):
            column = image_column(head, self._keys)
            for row in every:
                yield row, self._pixels(row, cell(row, column))

    def _file(self, row: Row, value: Any, what: str, otherwise: str) -> tuple[Path | bytes, str]:
        """The file that a cell names or holds, and its name in messages."""
        value = value["bytes"] or value["path"] if isinstance(value, dict) and "bytes" in value else value
        label = row.label
        if isinstance(value, str) and value:
            label = f'"{value}" in {row.label}'
            value = self._job.sibling(row.beside, value.replace("\\", "/")) if row.beside else Path(value)
        if not isinstance(value, Path | bytes):
            raise StageError(f"{label} has no {what}.\nCorrect that row{otherwise}.")
        return value, label

    def _pixels(self, row: Row, value: Any) -> Array:
        from PIL import Image

        spec = self._inputs[0]
        sizes = list((spec.shape or ())[1:])
        is_last = sizes[2] in _MODES and sizes[0] not in _MODES
        channels, height, width = (sizes[2], *sizes[:2]) if is_last else sizes
        file, label = self._file(row, value, "image", ", or set image_key to another column")
        image = read_image(file, label, _MODES.get(channels if isinstance(channels, int) else 3, "RGB"))
        if transform := self._transform:
            image = resized_and_cropped(image, transform)
        if transform or spec.dtype == "uint8":
            planes = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
            if transform and spec.dtype != "uint8":
                planes = normalized(planes, transform)
        else:
            plain = np.atleast_3d(np.asarray(image))
            processed = self._image_processor(plain, return_tensors="np", input_data_format="channels_last")
            planes = processed["pixel_values"][0].astype(np.float32)
        wanted = [
            n if isinstance(n, int) else own for n, own in zip((height, width), planes.shape[1:], strict=True)
        ]
        if wanted != list(planes.shape[1:]):
            size = (wanted[1], wanted[0])
            resized = (Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR) for plane in planes)
            planes = np.stack([np.asarray(plane) for plane in resized])
        return np.asarray(planes.transpose(1, 2, 0) if is_last else planes)

    @cached_property
    def _transform(self) -> ImageTransform | None:
        """The transform that the rule gives, or that a timm model's config does."""
        if isinstance(self._files, ImageTransform):
            return self._files
        path = self._folder / "config.json"
        if not path.is_file() or any(self._folder.glob(PROCESSORS)):
            return None
        try:
            settings = dict(json.loads(path.read_bytes())).get("pretrained_cfg")
        except (ValueError, TypeError) as error:
            raise StageError(
                f"cannot read the preprocessor's config.json: {error}.\n{self._remedy}"
            ) from error
        return ImageTransform.of_timm(settings) if settings else None

    @cached_property
    def _folder(self) -> Path:
        folder = self._files if isinstance(self._files, Path) else self._job.scratch / "preprocessor"
        if isinstance(self._files, Bundle):
            self._job.store.extract(self._files.files, folder)
        return folder

    @cached_property
    def _image_processor(self) -> Any:
        # Pillow's backend needs no torchvision, and so gives the same pixels with and without it.
        return self._loaded("AutoImageProcessor", "image processor", (PROCESSORS,), backend="pil")

    @property
    def _is_given(self) -> bool:
        """Whether the rule names a preprocessor. A model's own files come as a bundle."""
        return isinstance(self._files, Path | ImageTransform)

    @property
    def _remedy(self) -> str:
        if not self._is_given:
            return _REMEDY
        return f"Name the folder or repository of a transformers or timm model that has it. {_OTHERWISE}"

    def _loaded(self, kind: str, what: str, patterns: Sequence[str], **options: str) -> Any:
        folder = self._folder
        if not any(any(folder.glob(pattern)) for pattern in patterns):
            owner = "the preprocessor that was given" if self._is_given else "the model"
            raise StageError(f"{owner} has no {what} to prepare this data with.\n{self._remedy}")
        with importing_extra(f"the {what}", "transformers", "hf"):
            import transformers
        try:
            return getattr(transformers, kind).from_pretrained(folder, trust_remote_code=False, **options)
        except (OSError, ValueError, ImportError) as error:
            raise StageError(
                f"cannot load the model's {what}: {str(error).strip()}\n{self._remedy}"
            ) from error


def _by_source(rows: Iterable[Row]) -> Iterator[tuple[list[Row], Iterator[Row]]]:
    """For each source, its first few rows, and all of them."""
    for _, group in groupby(rows, lambda row: row.source):
        head = list(islice(group, _ROWS_INSPECTED))
        yield head, chain(head, group)  # noqa: B031


def _text(row: Row, column: str) -> str:
    value = cell(row, column)
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        return " ".join(value)  # Data for tagging comes in words.
    if isinstance(value, list | dict | bytes | Path):
        raise StageError(f'"{column}" in {row.label} is no text.\nName a column of texts.')
    return "" if value is None else str(value).strip()
