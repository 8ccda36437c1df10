"""Downloads one URL. A broken transfer is retried and resumed, in a later build too."""

import os
import re
import shutil
from http import HTTPStatus
from http import client as http_client
from pathlib import Path

from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import HTTPError, IncompleteRead, ProxyError
from urllib3.util import parse_url

from modelmake.core.base import http
from modelmake.core.base.errors import StageError
from modelmake.core.base.hashing import CHUNK, hash_bytes
from modelmake.core.base.locks import locked
from modelmake.core.base.urls import public_url
from modelmake.core.settings.context import OFFLINE
from modelmake.core.worker.job import Job
from modelmake.stages.download.progress import Progress

RETRY = Retry(total=4, backoff_factor=0.25)
"""The count starts again after an attempt that gets further than any before it."""
_TIMEOUT = 30.0


class _WrongRangeError(HTTPError):
    """The server's answer does not continue the partial file."""


def fetch(job: Job, url: str, label: str, destination: Path) -> None:
    if OFFLINE in os.environ:
        raise StageError(f"{label} must be downloaded, but --offline was given.\nBuild once without it.")
    partial = job.store.root / "partial" / hash_bytes(public_url(url).encode())
    partial.parent.mkdir(parents=True, exist_ok=True)
    with locked(partial.with_suffix(".lock")):
        retry, furthest = RETRY, _size(partial)
        while True:
            try:
                _attempt(url, partial, Progress(job, destination.name))
                break
            except HTTPError as error:
                if _size(partial) > furthest:
                    retry, furthest = RETRY, _size(partial)
                if http.is_temporary(error):
                    job.progress(f"{destination.name}: trying again")
                if not (left := http.back_off(retry, error)):
                    # The cause would go into the log, and may quote a signed URL.
                    raise StageError(f"cannot download {label}: {_explain(error)}") from None
                retry = left
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(partial, destination)
        partial.with_suffix(".version").unlink(missing_ok=True)


def _attempt(url: str, partial: Path, progress: Progress) -> None:
    version_file = partial.with_suffix(".version")
    # Resume only with an ETag or a date to check. Otherwise the two halves could be of different versions.
    version = version_file.read_text() if version_file.exists() else ""
    start = _size(partial) if version else 0
    headers = {"User-Agent": "modelmake"}
    if start:
        headers |= {"Range": f"bytes={start}-", "If-Range": version}
    auth = http.basic_auth(parse_url(url).auth)
    with http.Client(_TIMEOUT).request("GET", url, auth=auth, headers=headers) as response:
        if start and response.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            partial.unlink()
            return _attempt(url, partial, progress)
        if not 200 <= response.status < 300:
            raise http.StatusError.of(response)
        total = response.length_remaining
        if response.status == HTTPStatus.PARTIAL_CONTENT:
            sent = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
            if not sent or int(sent[1]) != start or _version(response) not in ("", version):
                partial.unlink(missing_ok=True)
                raise _WrongRangeError
            total = int(sent[2])
        else:
            partial.write_bytes(b"")
            version_file.write_text(_version(response))
        with partial.open("ab") as file:
            # The pin is of the bytes as they were sent, even with a Content-Encoding.
            while chunk := response.read1(CHUNK, decode_content=False):
                file.write(chunk)
                progress.report(file.tell(), total)
    if total is not None and _size(partial) != total:
        raise IncompleteRead(_size(partial), total - _size(partial))
    return None


def _version(response: BaseHTTPResponse) -> str:
    tag = response.headers.get("ETag", "")
    return tag if tag.startswith('"') else response.headers.get("Last-Modified", "")


def _size(partial: Path) -> int:
    return partial.stat().st_size if partial.exists() else 0


def _explain(error: HTTPError) -> str:
    if isinstance(error, http.StatusError):
        if http.is_temporary(error):
            return f"the server answered {error}.\nTry again later."
        return f"the server answered {error}.\nCheck the address, and that its login or signature is valid."
    if isinstance(error, ProxyError):
        return f"{http.explain(error)}."
    if isinstance(error, _WrongRangeError):
        return "the server sent another part of the file than was asked for.\nTry again later."
    if any(isinstance(cause, http_client.IncompleteRead) for cause in (error, error.__cause__)):
        return "the transfer was truncated each time.\nBuild again to go on with it."
    return f"{http.explain(error)}.\nCheck the address and the network."
