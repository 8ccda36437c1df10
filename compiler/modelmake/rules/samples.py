"""The `samples` and `calibration` keywords: real inputs, read once into the store."""

import re
from typing import Any

from modelmake.core.action import Glob, Output
from modelmake.rules import preload
from modelmake.rules.data import data_input, data_label
from modelmake.rules.declaration import Rule
from modelmake.rules.target import TargetFile

_CODE = re.compile(r".+\.py:[\w.]+|[\w.]+:[\w.]+", re.IGNORECASE)


def samples_input(rule: Rule, keyword: str, value: Any) -> Output | None:
    """Declare the action that reads the samples. Call it from `plan`."""
    if value is None:
        return None
    entries = list(value) if isinstance(value, list | tuple) else [value]
    if not entries:
        raise rule.error(f"{keyword} is an empty list. Name at least one .npz file, or leave it out.")
    args = {"sources": [_source(rule, keyword, entry) for entry in entries]}
    return rule.action("samples", "samples:run", args, preload=preload.ONNX)["samples"]


def _source(rule: Rule, keyword: str, entry: Any) -> dict[str, Any]:
    if isinstance(entry, str) and _CODE.fullmatch(entry) and not entry.lower().endswith(".npz"):
        return {"label": entry, "code": rule.code(keyword, entry)}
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
