"""Finds the base model of an adapter's folder."""

import json
import re
from pathlib import Path

from modelmake.rules.base.rule import Rule

_CONFIG = "adapter_config.json"


def base_of(rule: Rule, folder: Path) -> str | None:
    """The location of the model that the adapter in `folder` was trained on. None if it holds no adapter."""
    if not (folder / _CONFIG).is_file() or (folder / "config.json").exists():
        return None
    remedy = "Give that model as model=, and this folder as adapter=."
    try:
        config = dict(json.loads((folder / _CONFIG).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise rule.error(f"{folder.name}/{_CONFIG} cannot be read: {error}.\nSave it again.") from error
    base, revision = config.get("base_model_name_or_path"), config.get("revision")
    if not base or not isinstance(base, str):
        raise rule.error(f"{folder.name} is an adapter that does not name its base model.\n{remedy}")
    if (rule.scope.root / rule.path("model", base)).is_dir():
        return base
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", base):
        raise rule.error(
            f'{folder.name} is an adapter of "{base}", which is neither a folder here nor "owner/name".\n'
            f"{remedy}"
        )
    return f"hf://{base}@{revision}" if revision else f"hf://{base}"
