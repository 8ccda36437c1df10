"""Declares the downloads behind URLs and `hf://` locations, each pinned in the lock file."""

import re
from typing import TypeGuard

from modelmake.core.base.paths import shareable_path
from modelmake.core.base.urls import public_url
from modelmake.core.graph.action import Action, Extracted, Label, Output, Pin, StageArgs
from modelmake.core.settings import code_pins
from modelmake.rules.base import preload
from modelmake.rules.base.rule import Rule
from modelmake.rules.inputs.hub_location import HubLocation, parse_hub
from modelmake.stage_args.download import (
    HubCodeArgs,
    HubCodePinArgs,
    HubFileArgs,
    HubModelArgs,
    HubPinArgs,
    HubSnapshotArgs,
    WebFileArgs,
)
from modelmake.stage_args.wrappers import DatasetNameArgs

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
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


def hub_snapshot(rule: Rule, location: str, commit: Output | None = None) -> Output:
    """Declare the download of a model's config, tokenizer, preprocessor, code and PyTorch weights."""
    commit = commit or model_commit(rule, location)
    args = HubSnapshotArgs(repository=_model(rule, location).repository, commit=commit.arg)
    return rule.action("download", args, preload=preload.ONNX)["files"]


def hub_model(rule: Rule, location: str, *, with_weights: bool) -> Output:
    """Declare the download of a model with its sentence-transformers modules, or of all that but weights."""
    commit = model_commit(rule, location)
    args = HubModelArgs(
        repository=_model(rule, location).repository, commit=commit.arg, with_weights=with_weights
    )
    return rule.action("download", args, preload=preload.ONNX)["files"]


def model_commit(rule: Rule, location: str) -> Output:
    """Declare the action that resolves the location of a model on the hub to its pinned commit."""
    found = _model(rule, location)
    return hub_commit(rule, found.repository, found.revision)


def hub_commit(rule: Rule, repository: str, revision: str | None, *, doubt: str | None = None) -> Output:
    """Declare the action that resolves a revision on the hub to its pinned commit.

    For a name that may have been meant as a path, an error starts with `doubt`.
    """
    rule.require("hf", "huggingface_hub")
    pinned = Pin(f"hf://{repository}@{revision}" if revision else f"hf://{repository}")
    args: StageArgs = HubPinArgs(repository=repository, revision=revision, pinned=pinned.arg)
    if doubt:
        args = DatasetNameArgs(inner=args, doubt=Label(doubt).arg)
        if not rule.is_installed("huggingface_hub"):
            rule.unmet = f"{doubt}\nAs a data set on the hub, {rule.unmet}"
    return rule.action("download", args, preload=preload.ONNX)["pin"]


def with_remote_code(rule: Rule, files: Action, label: str) -> Output:
    """Declare the download of the code that a model takes from other repositories. Returns its architecture.

    `files` is the model's `architecture` action, and `label` names the model in the lock file.
    """
    pinned = Pin(code_pins.PREFIX + shareable_path(label))
    pinning = HubCodePinArgs(repositories=files["repositories"].arg, pinned=pinned.arg)
    commits = rule.action("download", pinning, preload=preload.ONNX)["pin"]
    args = HubCodeArgs(architecture=files["architecture"].arg, commits=commits.arg)
    return rule.action("download", args, preload=preload.ONNX)["architecture"]


def is_repository(location: str) -> bool:
    """Whether `location` names a whole repository on the hub, and not a file in one."""
    if found := parse_hub(location):
        return not found.path
    return location.lower().startswith("hf://") and location.partition("@")[0].rstrip("/").count("/") <= 3


def file_name(location: str) -> str:
    """The last part of a path or a download's location, without a revision or a query."""
    if found := parse_hub(location):
        location = found.path or found.repository
    elif is_remote(location):
        from urllib.parse import unquote

        location = unquote(re.sub(r"^[^/]*//[^/?#]*|[?#].*", "", location))
    return location.rpartition("/")[2]


def _model(rule: Rule, location: str) -> HubLocation:
    found = parse_hub(location)
    if not found or found.path:
        raise rule.error(
            f'a model on the hub is "hf://owner/name" or "hf://owner/name@revision", not "{location}".'
        )
    return found


def _hub_file(rule: Rule, keyword: str, location: str, is_onnx: bool) -> Extracted:
    found = parse_hub(location, is_file=True)
    if found and is_onnx and found.repository.partition("/")[0] in _KORNIA_FOLDERS:
        name = f"{found.repository}/{found.path}".rstrip("/").removesuffix(".onnx") + ".onnx"
        found = found._replace(repository=_KORNIA_REPOSITORY, path=name)
    if not found or not found.path:
        remedy = "\nFor a PyTorch model on the hub, declare an export() target." if is_onnx else ""
        form = "hf://[datasets/]owner/name[@revision]/path/file"
        raise rule.error(f'{keyword} must be like "{form}", not "{location}".{remedy}')
    commit = hub_commit(rule, found.repository, found.revision)
    args = HubFileArgs(repository=found.repository, commit=commit.arg, name=found.path, is_onnx=is_onnx)
    action = rule.action("download", args, preload=preload.ONNX)
    return Extracted(action["files"], found.path.rpartition("/")[2])


def _web_file(rule: Rule, keyword: str, url: str, is_onnx: bool, sha256: str | None) -> Extracted:
    from urllib.parse import urlsplit

    label = public_url(url)
    try:
        parts = urlsplit(url)
        if not parts.hostname or parts.port == 0:
            raise ValueError("it has no host")
    except ValueError as error:
        raise rule.error(f'{keyword} is not a valid URL, "{label}": {error}.') from error
    name = file_name(url).lstrip(".") or "download"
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
