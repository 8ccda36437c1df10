"""Declares the action that puts a model's config, tokenizer and preprocessor files beside it."""

import re
from collections.abc import Sequence

from modelmake.core.graph.action import Output
from modelmake.rules.base.models import Companions, OnnxModel
from modelmake.rules.base.rule import Rule
from modelmake.stage_args.companions import CompanionsArgs


def with_companions(rule: Rule, model: Output, companions: Companions) -> Output:
    """The model's files, followed by its `companions`. No check sees those, so they can change freely."""
    if not companions:
        return model
    # One model's files need no folder, so its part's name is in no key.
    named = {part if len(companions) > 1 else "": files.arg for part, files in companions.items()}
    return rule.action("link", CompanionsArgs(model=model.arg, companions=named))["model"]


def merged_companions(labels: Sequence[str], parts: Sequence[OnnxModel]) -> Companions:
    """The companions of a merge. Those of a part that comes twice are there once."""
    folders: dict[Output, str] = {}
    for label, part in zip(labels, parts, strict=True):
        for inner, files in part.inherited.companions.items():
            folder = re.sub(r"[^\w.-]+|^\.", "_", label) + (
                f"/{inner}" if len(part.inherited.companions) > 1 else ""
            )
            while folders.get(files) is None and folder in folders.values():
                folder += "_"
            folders.setdefault(files, folder)
    return {folder: files for files, folder in folders.items()}
