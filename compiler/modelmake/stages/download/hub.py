"""Downloads from the Hugging Face hub. `pin` settles a revision's commit once, for all its files."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import tqdm

from modelmake.core.base.errors import StageError, suggest
from modelmake.core.settings.context import OFFLINE
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.stage_args.download import HubFileArgs, HubPinArgs, HubSnapshotArgs
from modelmake.stages.download.contents import shards, store_download
from modelmake.stages.download.progress import Progress
from modelmake.stages.file_checks.sha256 import sha256_of
from modelmake.stages.torch.checkpoint import USUAL_NAMES

_COMMIT = re.compile(r"[0-9a-f]{40}")
_COMPANION = re.compile(r"[^/]*(\.(json|txt|model|spm|tiktoken|jinja|py|codes|bpe|vocab))")


def pin(job: Job, args: HubPinArgs) -> Outputs:
    repository, revision, pinned = args.repository, args.revision, args.pinned
    commit = pinned or revision or ""
    if not _COMMIT.fullmatch(commit):
        if pinned:
            raise StageError(
                f'modelmake.lock pins hf://{repository} to "{pinned}", which is not a commit.\n'
                "Run `compile update`."
            )
        with _explained(repository, revision):
            name, api = repository.removeprefix("datasets/"), hub.HfApi()
            commit = (api.model_info if name == repository else api.dataset_info)(name, revision=revision).sha
    return {"pin": Bundle(data={"pin": commit})}


def file(job: Job, args: HubFileArgs) -> Outputs:
    source = _Repository(job, args.repository, args.commit.data["pin"])
    folder, base = posixpath.split(args.name)
    files = store_download(
        job.store,
        source.fetch(args.name),
        base,
        f"hf://{args.repository}/{args.name}",
        lambda sibling: source.fetch(posixpath.join(folder, sibling)),
        is_onnx=args.is_onnx,
    )
    return {"files": files}


def snapshot(job: Job, args: HubSnapshotArgs) -> Outputs:
    """Download the files that `from_pretrained` needs, with one set of weights."""
    repository = args.repository
    source = _Repository(job, repository, args.commit.data["pin"])
    weights = next((name for name in USUAL_NAMES if name in source.listing), None)
    if weights is None:
        models = [name for name in source.listing if name.endswith(".onnx")]
        remedy = (
            f'\nIt has an ONNX model: use onnx_file() with "hf://{repository}/{models[0]}".' if models else ""
        )
        raise StageError(
            f"hf://{repository} has no PyTorch weights: none of {', '.join(USUAL_NAMES)}.{remedy}"
        )
    names = {
        name for name in source.listing if _COMPANION.fullmatch(name) and not name.endswith(".index.json")
    }
    names.add(weights)
    if weights.endswith(".index.json"):
        names.update(shards(source.fetch(weights), f"hf://{repository}/{weights}"))
    return {"files": Bundle({name: job.store.put_file(source.fetch(name)) for name in sorted(names)})}


class _Repository:
    def __init__(self, job: Job, name: str, commit: str) -> None:
        self._job, self._name, self._commit = job, name, commit

    @cached_property
    def listing(self) -> Mapping[str, str | None]:
        """The repository's files, with the SHA-256 of the large ones."""
        with _explained(self._name, self._commit):
            if constants.HF_HUB_OFFLINE:
                return {
                    e.path: e.lfs and e.lfs.sha256
                    for e in hub.get_cached_repo_tree(self._name, revision=self._commit)
                }
            info = hub.HfApi().model_info(self._name, revision=self._commit, files_metadata=True)
            return {entry.rfilename: entry.lfs and entry.lfs.sha256 for entry in info.siblings or ()}

    def fetch(self, name: str) -> Path:
        # Offline, the hub's cache may have a file and no listing.
        listing = {name: None} if constants.HF_HUB_OFFLINE else self.listing
        if name not in listing:
            raise StageError(f'hf://{self._name} has no file "{name}".{suggest(name, listing)}')
        # The hub's client checks only the size, and trusts whatever its cache holds.
        for again in (False, True):
            with _explained(self._name, self._commit):
                path = hub.hf_hub_download(
                    self._name,
                    name,
                    revision=self._commit,
                    force_download=again,
                    tqdm_class=_bar(Progress(self._job, name)),
                )
            if listing[name] is None or listing[name] == sha256_of(Path(path)):
                return Path(path)
        raise StageError(
            f"hf://{self._name}/{name} arrived twice without the SHA-256 that the hub lists for it.\n"
            "Check the proxy or the mirror (HF_ENDPOINT)."
        )


def _bar(progress: Progress) -> type:
    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(total=options.get("total"), initial=options.get("initial", 0), disable=True)

        def update(self, n: float = 1) -> None:
            self.n += n
            progress.report(self.n, self.total)

    return Bar


@contextmanager
def _explained(repository: str, revision: str | None) -> Iterator[None]:
    where = f"hf://{repository}"
    login = "log in with `hf auth login`, or set HF_TOKEN"
    try:
        yield
    except errors.GatedRepoError as error:
        raise StageError(f"{where} is gated.\nAccept its terms on the hub, and {login}.") from error
    except errors.RevisionNotFoundError as error:
        raise StageError(
            f'{where} has no revision "{revision}".\nCheck the name. If it is a pin, run `compile update`.'
        ) from error
    except errors.RepositoryNotFoundError as error:
        local = ", and the project has no such path" if repository.startswith("datasets/") else ""
        raise StageError(
            f"{where} was not found{local}.\nCheck the name. If it is private, {login}."
        ) from error
    except Exception as error:
        # The client lets the errors of its HTTP library through, and has changed that library before.
        if constants.HF_HUB_OFFLINE:
            cause = "--offline was given" if OFFLINE in os.environ else "HF_HUB_OFFLINE is set"
            raise StageError(f"{where} must be downloaded, but {cause}.\nBuild once without it.") from error
        raise StageError(
            f"cannot download {where}: {error}\nCheck the name and the network. If it is private, {login}."
        ) from error
