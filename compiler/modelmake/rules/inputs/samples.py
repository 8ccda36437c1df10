"""The `samples` and `calibration` keywords: real inputs, read once into the store."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypedDict

from modelmake.core.base.errors import suggest
from modelmake.core.graph.action import Action, Extracted, Glob, Memory, Output, optional_arg, output_of
from modelmake.core.store.bundle import Bundle
from modelmake.rules.base import preload
from modelmake.rules.base.keyword_checker import as_list
from modelmake.rules.base.rule import Rule, TargetFile
from modelmake.rules.inputs.data import data_input, data_label, target_as_path
from modelmake.rules.inputs.download import file_name, hub_commit, hub_snapshot, is_remote, is_repository
from modelmake.rules.inputs.hub_location import HubLocation, parse_hub
from modelmake.rules.keywords.image_transform import image_transform
from modelmake.stage_args.export import ArchitectureArgs
from modelmake.stage_args.samples import (
    IMAGE_SUFFIXES,
    TABLE_SUFFIXES,
    DatasetSamples,
    FileSamples,
    FunctionSamples,
    ImageTransform,
    Reading,
    SamplesArgs,
    SampleSource,
)

_CODE = re.compile(r".+\.py:[\w.]+|[\w.]+:[\w.]+", re.IGNORECASE)
_DATASET_NAME = re.compile(r"\w[\w-]*(?:/[\w-]+(?:\.\d[\w-]*)*)?")
_COLUMN_KEYS = ("primary_key", "secondary_key", "question_key", "context_key", "image_key")
_DEFAULT_COUNT = 200
_ROWS = (*IMAGE_SUFFIXES, *TABLE_SUFFIXES)


class CalibrationOptions(TypedDict, total=False):
    """The keywords that say how to read `calibration`."""

    num_calibration_samples: int | None
    """How many to use, chosen with a fixed seed. By default 200."""
    calibration_split: str | None
    """The split of a data set. By default "train", or the only one."""
    calibration_dataset_config_name: str | None
    """The configuration of a data set, such as "sst2" of "nyu-mll/glue"."""


def own_samples(rule: Rule, graph: Output | None) -> Output | None:
    """The samples of the rule's own keyword. The first call declares their action. Call it from `plan`.

    Texts and images are made into the inputs of `graph`. Without one, only arrays are read.
    """
    given = rule.options.get("samples")
    if rule.samples is None and given is not None:
        if not has_row_samples(rule):
            rule.samples = samples_input(rule, "samples", given)
        elif graph:
            reading = reading_for(rule, graph, graph=graph).replace(count=_DEFAULT_COUNT)
            rule.samples = samples_input(rule, "samples", given, reading)
    return rule.samples


def has_row_samples(rule: Rule) -> bool:
    """Whether the rule's own `samples` are texts or images, which a model's preprocessor has to read."""
    given = rule.options.get("samples")
    return given is not None and any(_has_rows(rule, entry) for entry in as_list(given))


def _has_rows(rule: Rule, entry: object, arrays: str = "**/*.npz") -> bool:
    """Whether an entry of `samples` names texts or images. Arrays are read with no regard to the model.

    A folder holds arrays if the pattern `arrays` matches something in it.
    """
    if isinstance(entry, str) and "/" in entry and _dataset(rule, entry):
        return True
    if not isinstance(entry, str | os.PathLike | TargetFile) or _is_function(entry):
        return False
    label = data_label(rule, "samples", entry)
    if label.lower().endswith(".npz"):
        return False
    if isinstance(entry, TargetFile) or is_remote(entry):
        return file_name(label).lower().endswith(_ROWS)
    path = rule.scope.root / label
    found = [path] if path.exists() else [rule.scope.root / name for name in _matches(rule, label)]
    if any(next(folder.glob(arrays), None) for folder in found if folder.is_dir()):
        return False
    return any(path.is_dir() or path.name.lower().endswith(_ROWS) for path in found)


def samples_input(rule: Rule, keyword: str, value: Any, reading: Reading | None = None) -> Output:
    """Declare the action that reads samples. Texts and images need a `reading`. Call it from `plan`."""
    sources = sample_sources(rule, keyword, value, takes_datasets=reading is not None)
    args = SamplesArgs(sources=sources, reading=reading)
    memory = Memory(500 << 20) if reading else Memory()
    source = output_of(reading.preprocessor) if reading else None
    modules = preload_for_data(rule, value, source, preload.ONNX)
    return rule.action("samples", args, preload=modules, memory=memory)["samples"]


def preload_for_data(rule: Rule, data: Any, model: Output | None, least: tuple[str, ...]) -> tuple[str, ...]:
    """The preload of an action that reads `data` for `model`, whose tokenizer may need transformers."""
    if least != preload.ONNX or not (model and pretrained_files(model)):
        return least
    # A wrong guess costs only an import, so a folder of many images is not walked.
    return preload.TRANSFORMERS if any(_has_rows(rule, entry, "*.npz") for entry in as_list(data)) else least


def sample_sources(rule: Rule, keyword: str, value: Any, *, takes_datasets: bool) -> list[SampleSource]:
    """The files, functions and data sets that `value` names. Call it from `plan`."""
    if not (entries := as_list(value)):
        raise rule.error(f"{keyword} is an empty list. Name at least one .npz file, or leave it out.")
    return [_source(rule, keyword, entry, takes_datasets=takes_datasets) for entry in entries]


def calibration_input(
    rule: Rule, value: Any, model: Output, *, graph: Output | None = None, interface: Output | None = None
) -> Output | None:
    """Declare the action that reads calibration data. The last three arguments are as for `reading_for`."""
    if value is None:
        for keyword in CalibrationOptions.__annotations__:
            if rule.options.get(keyword) is not None:
                raise rule.error(f"{keyword} says how to read calibration, which is not given.")
        return None
    count = rule.expect(
        "num_calibration_samples", rule.options.get("num_calibration_samples"), int, "a count"
    )
    count = rule.positive("num_calibration_samples", count) or _DEFAULT_COUNT
    split, config = _name(rule, "calibration_split"), _name(rule, "calibration_dataset_config_name")
    reading = reading_for(rule, model, graph=graph, interface=interface)
    return samples_input(rule, "calibration", value, reading.replace(count=count, split=split, config=config))


def reading_for(
    rule: Rule,
    model: Output,
    *,
    graph: Output | None = None,
    interface: Output | None = None,
    options: Mapping[str, Any] | None = None,
) -> Reading:
    """How to turn texts and images into arrays for `model`, whose inputs `graph` or `interface` lists.

    It goes by `options`, or else by the rule's keywords.
    """
    options = rule.options if options is None else options
    keys = {key: name for key in _COLUMN_KEYS if (name := rule.expect(key, options.get(key), str, "a name"))}
    if ("question_key" in keys) != ("context_key" in keys):
        raise rule.error("question_key and context_key go together. Give both.")
    if "question_key" in keys and keys.keys() & {"primary_key", "secondary_key"}:
        raise rule.error(
            "question_key and context_key stand for primary_key and secondary_key. Give one pair."
        )
    given = options.get("preprocessor")
    preprocessor: Bundle | Path | ImageTransform | None
    is_composite = False
    if given is None:
        preprocessor = optional_arg(pretrained_files(model))
        is_composite = any(ancestor.kind == "merge" for ancestor in _ancestors(model.action))
    elif transform := image_transform(rule, given):
        preprocessor = transform
    elif is_remote(given) and is_repository(given):
        preprocessor = Extracted(hub_snapshot(rule, given)).arg
    else:
        preprocessor = data_input(rule, "preprocessor", given).arg
    return Reading(
        graph=optional_arg(graph),
        interface=optional_arg(interface),
        keys=keys,
        preprocessor=preprocessor,
        is_composite=is_composite,
    )


def inherited_options(rule: Rule) -> dict[str, Any]:
    """The columns and the preprocessor of a rule, or else of the nearest of its sources that names them."""
    columns: dict[str, Any] = {}
    preprocessor = None
    giver: Rule | None = rule
    while giver:
        columns = columns or {key: giver.options[key] for key in _COLUMN_KEYS if giver.options.get(key)}
        if preprocessor is None and (preprocessor := giver.options.get("preprocessor")) is not None:
            is_path = isinstance(preprocessor, str | os.PathLike) and not is_remote(preprocessor)
            preprocessor = (
                giver.scope.root / giver.path("preprocessor", preprocessor) if is_path else preprocessor
            )
        giver = giver.source_rule
    return columns if preprocessor is None else columns | {"preprocessor": preprocessor}


def pretrained_files(model: Output) -> Output | None:
    """The config and tokenizer of the transformers model that `model` comes from, if there is just one."""
    pretrained = [action for action in _ancestors(model.action) if isinstance(action.args, ArchitectureArgs)]
    return pretrained[0]["companions"] if len(pretrained) == 1 else None


def _ancestors(action: Action) -> set[Action]:
    """The action, and all the actions upstream of it. A baseline that was measured is not among them."""
    ancestors, pending = {action}, [action]
    while pending:
        new = {source for source in pending.pop().upstream if source.kind != "measure"} - ancestors
        ancestors |= new
        pending += new
    return ancestors


def _name(rule: Rule, keyword: str) -> str | None:
    name: str | None = rule.expect(keyword, rule.options.get(keyword), str, "a name")
    return name


def _dataset(rule: Rule, entry: str) -> HubLocation | None:
    """The data set on the hub that `entry` names, if any. A path in the project wins over a bare name."""
    if found := parse_hub(entry):
        return found if found.repository.startswith("datasets/") and not found.path else None
    if (
        not _DATASET_NAME.fullmatch(entry)
        or (rule.scope.root / rule.scope.project / entry.partition("/")[0]).exists()
        or target_as_path(rule, "", entry)
    ):
        return None
    return HubLocation(f"datasets/{entry}", None, "")


def _source(rule: Rule, keyword: str, entry: Any, *, takes_datasets: bool) -> SampleSource:
    if _is_function(entry):
        return FunctionSamples(label=entry, code=rule.code(keyword, entry).arg)
    if takes_datasets and isinstance(entry, str) and (dataset := _dataset(rule, entry)):
        commit = hub_commit(rule, dataset.repository, dataset.revision, doubt=_no_path(rule, keyword, entry))
        return DatasetSamples(label=entry, repository=dataset.repository, commit=commit.arg)
    label = data_label(rule, keyword, entry)
    if isinstance(entry, TargetFile) or "://" in label:
        return FileSamples(label=label, paths=[data_input(rule, keyword, entry).arg])
    if label.lower().endswith(".py"):
        raise rule.error(f'{keyword} must name a function of that file: "{entry}:function".')
    if re.search(r"[*?[]", label) and not (rule.scope.root / label).exists():
        if not any(_matches(rule, label)):
            raise rule.error(f'{keyword}: no file matches "{entry}". Paths are relative to the project.')
        return FileSamples(label=None, paths=Glob(label).arg)
    return FileSamples(label=label, paths=[data_input(rule, keyword, entry).arg])


def _no_path(rule: Rule, keyword: str, entry: str) -> str | None:
    """The start of the error for a data set's bare name, which may be a mistaken path."""
    if is_remote(entry):
        return None
    names = os.listdir(rule.scope.root / rule.scope.project)
    hint = suggest(entry.partition("/")[0], names) or " Paths are relative to the project's folder."
    return f"{keyword}: there is no file or folder {entry}.{hint}"


def _is_function(entry: object) -> bool:
    is_local = isinstance(entry, str) and not is_remote(entry)
    return is_local and bool(_CODE.fullmatch(str(entry))) and not str(entry).lower().endswith(".npz")


def _matches(rule: Rule, pattern: str) -> Iterator[str]:
    from glob import iglob

    return iglob(pattern, root_dir=rule.scope.root, recursive=True)
