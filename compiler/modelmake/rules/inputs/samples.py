"""The `samples` and `calibration` keywords: real inputs, read once into the store."""

import re
from collections.abc import Mapping
from typing import Any, TypedDict

from modelmake.core.graph.action import Action, Extracted, Glob, Memory, Output
from modelmake.rules.base import preload
from modelmake.rules.base.rule import Data, Rule, TargetFile
from modelmake.rules.inputs.data import data_input, data_label
from modelmake.rules.inputs.download import hub_dataset, hub_snapshot, is_remote, is_repository

_CODE = re.compile(r".+\.py:[\w.]+|[\w.]+:[\w.]+", re.IGNORECASE)
_DATASET = re.compile(r"(?i:hf://datasets/)([\w.-]+/[\w.-]+(?:@.+)?)|(\w[\w-]*(?:/[\w-]+(?:\.\d[\w-]*)*)?)")
_COLUMN_KEYS = ("primary_key", "secondary_key", "question_key", "context_key", "image_key")
_DEFAULT_COUNT = 200


class CalibrationOptions(TypedDict, total=False):
    """The keywords that say how to read `calibration`."""

    num_calibration_samples: int | None
    """How many to use, chosen with a fixed seed. By default 200."""
    calibration_split: str | None
    """The split of a data set. By default "train", or the only one."""
    calibration_dataset_config_name: str | None
    """The configuration of a data set, such as "sst2" of "nyu-mll/glue"."""
    primary_key: str | None
    """The column of the text. It is guessed if only one fits."""
    secondary_key: str | None
    """The column of a pair's second text."""
    question_key: str | None
    """The column of the question, for question answering."""
    context_key: str | None
    """The column of the text that holds the answer."""
    image_key: str | None
    """The column of the image, or of its path. It is guessed if only one fits."""
    preprocessor: Data | None
    """"hf://owner/name" or a folder, with a tokenizer or an image processor. By default the model's own."""


def samples_input(
    rule: Rule, keyword: str, value: Any, reading: Mapping[str, Any] | None = None
) -> Output | None:
    """Declare the action that reads the samples. Call it from `plan`.

    Texts and images can be read only with a `reading`, which has the fields of the stage's `Reading`.
    """
    if value is None:
        return None
    entries = list(value) if isinstance(value, list | tuple) else [value]
    if not entries:
        raise rule.error(f"{keyword} is an empty list. Name at least one .npz file, or leave it out.")
    args: dict[str, Any] = {"sources": [_source(rule, keyword, entry, bool(reading)) for entry in entries]}
    if reading is None:
        return rule.action("samples", "samples:run", args, preload=preload.ONNX)["samples"]
    args["reading"] = dict(reading)
    return rule.action("samples", "samples:run", args, preload=preload.ONNX, memory=Memory(500 << 20))[
        "samples"
    ]


def calibration_input(rule: Rule, value: Any, inputs: Mapping[str, Output], model: Output) -> Output | None:
    """Like `samples_input`, for a rule that takes `CalibrationOptions`. The rest is as for `reading_for`."""
    if value is None:
        for keyword in ("num_calibration_samples", "calibration_split", "calibration_dataset_config_name"):
            if rule.options.get(keyword) is not None:
                raise rule.error(f"{keyword} says how to read calibration, which is not given.")
        return None
    count = rule.expect(
        "num_calibration_samples", rule.options.get("num_calibration_samples"), int, "a count"
    )
    choosing = {
        "count": rule.positive("num_calibration_samples", count) or _DEFAULT_COUNT,
        "split": _name(rule, "calibration_split"),
        "config": _name(rule, "calibration_dataset_config_name"),
    }
    return samples_input(rule, "calibration", value, reading_for(rule, inputs, model) | choosing)


def reading_for(rule: Rule, inputs: Mapping[str, Output], model: Output) -> dict[str, Any]:
    """How to make arrays for `model`. `inputs` has its "graph", or a converter's "interface"."""
    keys = {key: name for key in _COLUMN_KEYS if (name := _name(rule, key))}
    if ("question_key" in keys) != ("context_key" in keys):
        raise rule.error("question_key and context_key go together. Give both.")
    if "question_key" in keys and keys.keys() & {"primary_key", "secondary_key"}:
        raise rule.error(
            "question_key and context_key stand for primary_key and secondary_key. Give one pair."
        )
    given = rule.options.get("preprocessor")
    if given is None:
        return {**inputs, "keys": keys, **_own_preprocessor(model.action)}
    if is_remote(given) and is_repository(given):
        files = Extracted(hub_snapshot(rule, given))
        return {**inputs, "keys": keys, "preprocessor": files}
    return {**inputs, "keys": keys, "preprocessor": data_input(rule, "preprocessor", given)}


def _own_preprocessor(action: Action) -> dict[str, Any]:
    """The files that came with the transformers model that `action` descends from, if there is just one."""
    ancestors, pending = {action}, [action]
    while pending:
        new = set(pending.pop().upstream) - ancestors
        ancestors |= new
        pending += new
    found = [ancestor for ancestor in ancestors if ancestor.kind == "architecture"]
    return {
        "preprocessor": found[0]["companions"] if len(found) == 1 else None,
        "is_composite": any(ancestor.kind == "merge" for ancestor in ancestors),
    }


def _name(rule: Rule, keyword: str) -> str | None:
    name: str | None = rule.expect(keyword, rule.options.get(keyword), str, "a name")
    return name


def _dataset_name(rule: Rule, entry: Any) -> str | None:
    """A bare name is the hub's only if nothing in the project starts like it."""
    match = _DATASET.fullmatch(entry) if isinstance(entry, str) else None
    if match is None or match[1]:
        return match and match[1]
    is_local = (rule.scope.root / rule.scope.project / match[2].partition("/")[0]).exists()
    return None if is_local else match[2]


def _source(rule: Rule, keyword: str, entry: Any, takes_datasets: bool) -> dict[str, Any]:
    if isinstance(entry, str) and _CODE.fullmatch(entry) and not entry.lower().endswith(".npz"):
        return {"label": entry, "code": rule.code(keyword, entry)}
    if takes_datasets and (name := _dataset_name(rule, entry)):
        return {"label": entry, "dataset": hub_dataset(rule, name)}
    label = data_label(rule, keyword, entry)
    if isinstance(entry, TargetFile) or "://" in label:
        return {"label": label, "paths": [data_input(rule, keyword, entry)]}
    if label.lower().endswith(".py"):
        raise rule.error(f'{keyword} must name a function of that file: "{entry}:function".')
    if re.search(r"[*?[]", label) and not (rule.scope.root / label).exists():
        if not _matches(rule, label):
            raise rule.error(f'{keyword}: no file matches "{entry}". Paths are relative to the project.')
        return {"label": None, "paths": Glob(label)}
    return {"label": label, "paths": [data_input(rule, keyword, entry)]}


def _matches(rule: Rule, pattern: str) -> bool:
    from glob import iglob

    return any(iglob(pattern, root_dir=rule.scope.root, recursive=True))
