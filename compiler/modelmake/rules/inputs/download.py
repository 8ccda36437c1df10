"""Declares the downloads behind URLs and `hf://` locations, each pinned in the lock file."""

import re
from typing import TypeGuard

from modelmake.core.base.urls import public_url
from modelmake.core.graph.action import Extracted, Label, Output, Pin
from modelmake.rules.base import preload
from modelmake.rules.base.rule import Rule
from modelmake.stage_args.download import HubFileArgs, HubPinArgs, HubSnapshotArgs, WebFileArgs

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_HUB = re.compile(r"(?i:hf)://([\w.-]+)/([\w.-]+)((?:/[^/@]+)*)/?(?:@(.+))?")
_KORNIA_REPOSITORY = "kornia/ONNX_models"
_KORNIA_FOLDERS = ("operators", "models")


def is_remote(data: object) -> TypeGuard[str]:
    return isinstance(data, str) and _SCHEME.match(data) is not None


def download(
    rule: Rule, keyword: str, location: str, *, is_onnx: bool = False, sha256: str | None = None
) -> Extracted:
    """Declare the download of one file. A model's external data and an index's shards arrive beside it."""
    scheme = location.partition(":")[0].lower()
    if scheme == "hf":
        return _hub_file(rule, keyword, location, is_onnx)
    if scheme in ("http", "https"):
        return _web_file(rule, keyword, location, is_onnx, sha256)
    raise rule.error(
        f'{keyword} cannot be read from "{scheme}://".\nUse a path, an http(s):// URL or hf://owner/name/file.'
    )


def hub_snapshot(rule: Rule, location: str) -> Output:
    """Declare the download of a model's config, tokenizer, preprocessor, code and PyTorch weights."""
    match = _HUB.fullmatch(location)
    if not match or match[3]:
        raise rule.error(
            f'a model on the hub is "hf://owner/name" or "hf://owner/name@revision", not "{location}".'
        )
    repository = f"{match[1]}/{match[2]}"
    args = HubSnapshotArgs(repository=repository, commit=hub_commit(rule, repository, match[4]).arg)
    return rule.action("download", args, preload=preload.ONNX)["files"]


def hub_commit(rule: Rule, repository: str, revision: str | None) -> Output:
    """Declare the action that resolves a revision on the hub to its pinned commit."""
    rule.require("hf", "huggingface_hub")
    pinned = Pin(f"hf://{repository}@{revision}" if revision else f"hf://{repository}")
    args = HubPinArgs(repository=repository, revision=revision, pinned=pinned.arg)
    return rule.action("download", args, preload=preload.ONNX)["pin"]


def is_repository(location: str) -> bool:
    """Whether `location` names a whole repository on the hub, and not a file in one."""
    return location.lower().startswith("hf://") and location.partition("@")[0].rstrip("/").count("/") <= 3


def _hub_file(rule: Rule, keyword: str, location: str, is_onnx: bool) -> Extracted:
    match = _HUB.fullmatch(location)
    repository, name = (f"{match[1]}/{match[2]}", match[3][1:]) if match else ("", "")
    if match and is_onnx and match[1] in _KORNIA_FOLDERS:
        repository, name = _KORNIA_REPOSITORY, f"{repository}{match[3]}".removesuffix(".onnx") + ".onnx"
    if not match or not name or not {".", ".."}.isdisjoint(name.split("/")):
        remedy = "\nFor a PyTorch model on the hub, declare an export() target." if is_onnx else ""
        raise rule.error(
            f'{keyword} must be like "hf://owner/name/path/file[@revision]", not "{location}".{remedy}'
        )
    commit = hub_commit(rule, repository, match[4])
    args = HubFileArgs(repository=repository, commit=commit.arg, name=name, is_onnx=is_onnx)
    action = rule.action("download", args, preload=preload.ONNX)
    return Extracted(action["files"], name.rpartition("/")[2])


def _web_file(rule: Rule, keyword: str, url: str, is_onnx: bool, sha256: str | None) -> Extracted:
    from urllib.parse import unquote, urlsplit

    label = public_url(url)
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0:
            raise ValueError("it has no host")
    except ValueError as error:
        raise rule.error(f'{keyword} is not a valid URL, "{label}": {error}.') from error
    name = unquote(parts.path).rpartition("/")[2].lstrip(".") or "download"
    args = WebFileArgs(
        url=Label(url).arg,  # Its secrets may change, and must not appear in an explanation.
        label=label,
        name=name,
        is_onnx=is_onnx,
        sha256=sha256,
        # The pin's name has the digest, so a new sha256= in the rule is not compared with the old pin.
        pinned=Pin(f"{label}#sha256={sha256}" if sha256 else label).arg,
    )
    return Extracted(rule.action("download", args, preload=preload.ONNX)["files"], name)
