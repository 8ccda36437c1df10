"""Turns the ways to name data (a path, a download, another target's file) into inputs of an action."""

import os

from modelmake.core.base.urls import public_url
from modelmake.core.graph.action import Extracted, File
from modelmake.rules.base.rule import Data, Rule, TargetFile
from modelmake.rules.inputs.download import download, is_remote


def data_input(rule: Rule, keyword: str, data: Data) -> File | Extracted:
    """The input for `data`, which reaches the stage as a `Path`. Call it from `plan`."""
    if isinstance(data, TargetFile):
        return Extracted(rule.artifact(data.target).files, data.name.removeprefix("./").rstrip("/"))
    if is_remote(data):
        return download(rule, keyword, data)
    if isinstance(data, str) and (mistake := target_as_path(rule, keyword, data)):
        rule.unmet = mistake
    return File(rule.path(keyword, data))


def target_as_path(rule: Rule, keyword: str, path: str) -> str | None:
    """The error for a path that does not exist, and that starts with the name of a target."""
    name, _, inner = path.partition("/")
    full_name = rule.scope.prefix + name
    if full_name == rule.name or full_name not in rule.scope.registry.declared:
        return None
    if os.path.lexists(rule.scope.root / rule.scope.project / name):
        return None
    if keyword.startswith("inputs[") and not inner:
        remedy = f'write "//{full_name}", or give what its rule returns'
    else:
        remedy = f'give what its rule returns, as target.file("{inner or "NAME"}")'
    return f'{keyword} is the path {path}, which does not exist.\nTo mean the target "{name}", {remedy}.'


def warn_if_from_step(rule: Rule, model: File | Extracted) -> None:
    """Warn if `model` is made by a `custom` or `command` step, whose own source no check compares it with."""
    if isinstance(model, Extracted) and (step := model.output.action).kind in ("custom", "command"):
        name = f"{step.target}/{model.member}".rstrip("/.")
        rule.unverified[name] = None
        rule.warn(
            f"{name} comes from a {step.kind} step, and nothing compared it with that step's own source"
        )


def data_label(rule: Rule, keyword: str, data: Data) -> str:
    """The name of `data` in messages."""
    if isinstance(data, TargetFile):
        return f"{data.target.name}/{data.name}"
    return public_url(data) if is_remote(data) else rule.path(keyword, data)
