"""Turns the ways to name data (a path, a download, another target's file) into inputs of an action."""

from modelmake.core.base.urls import public_url
from modelmake.core.graph.action import Extracted, File
from modelmake.rules.base.rule import Data, Rule, TargetFile
from modelmake.rules.inputs.download import download, is_remote


def data_input(rule: Rule, keyword: str, data: Data) -> File | Extracted:
    """The input for `data`, which reaches the stage as a `Path`. Call it from `plan`."""
    if isinstance(data, TargetFile):
        return Extracted(rule.artifact(data.target).files, data.name.removeprefix("./").rstrip("/"))
    return download(rule, keyword, data) if is_remote(data) else File(rule.path(keyword, data))


def warn_if_from_step(rule: Rule, model: File | Extracted) -> None:
    """Warn if `model` is made by a `custom` or `command` step, whose own source no check compares it with."""
    if isinstance(model, Extracted) and (step := model.output.action).kind in ("custom", "command"):
        name = f"{step.target}/{model.member}".rstrip("/.")
        rule.warn(
            f"{name} comes from a {step.kind} step, and nothing compared it with that step's own source"
        )


def data_label(rule: Rule, keyword: str, data: Data) -> str:
    """The name of `data` in messages."""
    if isinstance(data, TargetFile):
        return f"{data.target.name}/{data.name}"
    return public_url(data) if is_remote(data) else rule.path(keyword, data)
