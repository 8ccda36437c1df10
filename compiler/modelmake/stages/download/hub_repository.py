"""A repository on the Hugging Face hub. The hub is asked only for what the client's cache lacks."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import httpx, tqdm

from modelmake.core.base.errors import StageError, suggest
from modelmake.core.base.urls import without_secrets
from modelmake.core.settings.context import OFFLINE
from modelmake.core.worker.job import Job
from modelmake.stages import hub_client
from modelmake.stages.download.hub_cache import HubCache, Listing, is_intact
from modelmake.stages.download.progress import Progress
from modelmake.stages.download.untracked import ignore_workspace

_COMMIT = re.compile(r"[0-9a-f]{40}")
_KINDS = {"datasets": "dataset", "spaces": "space"}
_LOGIN = "log in with `hf auth login`, or set HF_TOKEN"


class Repository:
    """`location` is "owner/name", or that after "datasets/" or "spaces/"."""

    def __init__(self, job: Job, location: str) -> None:
        ignore_workspace()
        hub_client.prepare()
        prefix, _, rest = location.partition("/")
        self.label = f"hf://{location}"
        self._job = job
        self._name, self._kind = (rest, _KINDS[prefix]) if prefix in _KINDS else (location, "model")
        with self._explained(None):
            hub.utils.validate_repo_id(self._name)
        self._cache = HubCache(self._name, self._kind)

    def commit(self, revision: str | None, pinned: str | None) -> str:
        """The commit of a revision: the pinned one, or else the present one."""
        if _COMMIT.fullmatch(commit := pinned or revision or ""):
            return commit
        if pinned:
            raise StageError(
                f'modelmake.lock pins {self.label} to "{pinned}", which is not a commit.\n'
                "Run `compile update`."
            )
        branch = revision or constants.DEFAULT_REVISION
        if constants.HF_HUB_OFFLINE and _COMMIT.fullmatch(commit := self._cache.commit(branch) or ""):
            self._job.notice(f"{self.label} is pinned to the commit that the hub's cache has for {branch}")
            return commit
        with self._explained(revision):
            commit = hub.HfApi().repo_info(self._name, repo_type=self._kind, revision=revision).sha or ""
            if not _COMMIT.fullmatch(commit):
                raise ValueError("the answer names no commit")
        self._cache.save_commit(branch, commit)
        return commit

    def files(self, commit: str, pattern: re.Pattern[str]) -> list[str]:
        """The files whose names match. Offline they are those in the cache, which may not be all."""
        listed = sorted(filter(pattern.fullmatch, self.listing(commit)))
        if not constants.HF_HUB_OFFLINE:
            return listed
        cached = [name for name in listed if self._cache.path(commit, name)]
        if cached != listed or self._cache.listing(commit) is None:
            self._job.do_not_cache(f"the hub's cache may hold only a part of {self.label}")
        return cached

    def listing(self, commit: str) -> Listing:
        """All the files of a commit. Offline, and with no listing in the cache, those that it holds."""
        if (listing := self._cache.listing(commit)) is not None:
            return listing
        if constants.HF_HUB_OFFLINE and (names := self._cache.files(commit)):
            return dict.fromkeys(names)
        with self._explained(commit):
            info = hub.HfApi().repo_info(
                self._name, repo_type=self._kind, revision=commit, files_metadata=True
            )
        listing = {entry.rfilename: entry.lfs and entry.lfs.sha256 for entry in info.siblings or ()}
        self._cache.save_listing(commit, listing)
        return listing

    def fetch(self, commit: str, name: str) -> Path:
        """The path of an intact copy of a file, in the client's cache."""
        cached = self._cache.path(commit, name)
        if cached and is_intact(cached, (self._cache.listing(commit) or {}).get(name)):
            return cached
        if constants.HF_HUB_OFFLINE:
            raise self.offline_error(f"/{name} is damaged in the hub's cache and" if cached else f"/{name}")
        listing = self.listing(commit)
        if inside := sorted(path for path in listing if path.startswith(f"{name}/")):
            raise StageError(f'{self.label}/{name} is a folder.\nName a file in it, such as "{inside[0]}".')
        for again in (cached is not None, True):
            with self._explained(commit):
                try:
                    path = self._download(commit, name, again)
                except errors.RemoteEntryNotFoundError:
                    raise StageError(f'{self.label} has no file "{name}".{suggest(name, listing)}') from None
            # Only a listed hash can condemn a new download, since a mirror may name its blobs in its own way.
            if not listing.get(name) or is_intact(path, listing[name]):
                return path
        raise StageError(
            f"{self.label}/{name} arrived twice without the SHA-256 that the hub lists for it.\n"
            "Check the proxy or the mirror (HF_ENDPOINT)."
        )

    def offline_error(self, what: str = "") -> StageError:
        cause = "--offline was given" if OFFLINE in os.environ else "HF_HUB_OFFLINE is set"
        return StageError(f"{self.label}{what} must be downloaded, but {cause}.\nBuild once without it.")

    def _download(self, commit: str, name: str, again: bool) -> Path:
        bar = _bar(Progress(self._job, name))
        return Path(
            hub.hf_hub_download(
                self._name, name, repo_type=self._kind, revision=commit, force_download=again, tqdm_class=bar
            )
        )

    @contextmanager
    def _explained(self, revision: str | None) -> Iterator[None]:
        """Turn the client's errors into ours. They are not chained, since they may quote a signed URL."""
        try:
            yield
        except StageError:
            raise
        except Exception as error:  # The client lets the errors of httpx and of hf_xet through.
            raise self._error(error, revision) from None

    def _error(self, error: BaseException, revision: str | None) -> StageError:
        match error:
            case errors.GatedRepoError():
                return StageError(f"{self.label} is gated.\nAccept its terms on the hub, and {_LOGIN}.")
            case errors.RevisionNotFoundError():
                remedy = "Check the name. If it is a pin, run `compile update`."
                return StageError(f'{self.label} has no revision "{revision}".\n{remedy}')
            case errors.RepositoryNotFoundError():
                local = ", and the project has no such path" if self._kind == "dataset" else ""
                return StageError(
                    f"{self.label} was not found{local}.\nCheck the name. If it is private, {_LOGIN}."
                )
            case errors.OfflineModeIsEnabled():
                return self.offline_error()
            case errors.LocalEntryNotFoundError() if error.__cause__:
                return self._error(error.__cause__, revision)
        reason = "the hub did not answer in time" if isinstance(error, httpx.TimeoutException) else str(error)
        return StageError(
            f"cannot download {self.label}: {without_secrets(reason).strip()}\n"
            f"Check the name and the network. If it is private, {_LOGIN}."
        )


def _bar(progress: Progress) -> type:
    class Bar(tqdm):  # type: ignore[misc]
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(total=options.get("total"), initial=options.get("initial", 0), disable=True)

        def update(self, n: float = 1) -> None:
            self.n += n
            progress.report(self.n, self.total)

        def update_transfer(self, n: float = 1) -> None:
            """Without this method, a Xet download makes a second bar, for its compressed bytes."""

        def set_postfix_str(self, *args: Any, **options: Any) -> None:
            """The rate is not shown."""

        set_transfer_postfix_str = set_postfix_str

    return Bar
