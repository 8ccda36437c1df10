"""The arguments of the stages that download files."""

from modelmake.core.graph.action import StageArgs
from modelmake.core.store.bundle import Bundle


class WebFileArgs(StageArgs):
    """Downloads a file from a URL."""

    stage = "modelmake.stages.download.web:run"
    contract = 1

    url: str
    label: str
    """The URL without its secrets."""
    name: str
    is_onnx: bool
    sha256: str | None
    pinned: str | None


class HubPinArgs(StageArgs):
    """Resolves a revision on the Hugging Face hub to a commit."""

    stage = "modelmake.stages.download.hub:pin"
    contract = 1

    repository: str
    revision: str | None
    pinned: str | None


class HubFileArgs(StageArgs):
    """Downloads one file from the hub."""

    stage = "modelmake.stages.download.hub:file"
    contract = 1

    repository: str
    commit: Bundle
    name: str
    is_onnx: bool


class HubSnapshotArgs(StageArgs):
    """Downloads the files that `from_pretrained` needs."""

    stage = "modelmake.stages.download.hub:snapshot"
    contract = 1

    repository: str
    commit: Bundle


class HubModelArgs(StageArgs):
    """Downloads a model with the folders of its sentence-transformers modules, or all of that but weights."""

    stage = "modelmake.stages.download.hub_model:run"
    contract = 1

    repository: str
    commit: Bundle
    with_weights: bool


class HubCodePinArgs(StageArgs):
    """Resolves each repository that a model takes code from to a commit."""

    stage = "modelmake.stages.download.hub_code:pin"
    contract = 1

    repositories: Bundle
    pinned: str | None


class HubCodeArgs(StageArgs):
    """Adds the code of other repositories to a model's architecture."""

    stage = "modelmake.stages.download.hub_code:add"
    contract = 1

    architecture: Bundle
    commits: Bundle
