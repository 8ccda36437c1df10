"""Fetches one URL. A broken transfer is tried again, and goes on where it stopped, in a later build too."""

import os
import re
import shutil
import ssl
import time
from base64 import b64encode
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse, IncompleteRead, InvalidURL
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urlsplit
from urllib.request import Request, urlopen

from modelmake.core.base.errors import StageError
from modelmake.core.base.hashing import CHUNK, hash_bytes
from modelmake.core.base.locks import locked
from modelmake.core.settings.context import OFFLINE
from modelmake.core.worker.job import Job
from modelmake.stages.download.progress import Progress

PAUSES = (0.25, 0.5, 1.0, 2.0)
"""Seconds before each new attempt. An attempt that gets further than any before it starts the list anew."""
_TIMEOUT = 30.0
_LONGEST_PAUSE = 60.0
_PASSING = {408, 425, 429, 500, 502, 503, 504}


def fetch(job: Job, url: str, label: str, destination: Path) -> None:
    if OFFLINE in os.environ:
        raise StageError(f"{label} must be downloaded, but --offline was given.\nBuild once without it.")
    partial = job.store.root / "partial" / hash_bytes(url.encode())
    partial.parent.mkdir(parents=True, exist_ok=True)
    with locked(partial.with_suffix(".lock")):
        failures, furthest = 0, _size(partial)
        while True:
            try:
                _attempt(url, partial, Progress(job, destination.name))
                break
            except (URLError, HTTPException, ConnectionError, TimeoutError, ssl.SSLError) as error:
                if _size(partial) > furthest:
                    failures, furthest = 0, _size(partial)
                if failures == len(PAUSES) or not _may_pass(error):
                    raise StageError(f"cannot download {label}: {_explain(error)}") from error
                job.progress(f"{destination.name}: trying again")
                time.sleep(max(PAUSES[failures], _asked_pause(error)))
                failures += 1
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(partial, destination)
        partial.with_suffix(".version").unlink(missing_ok=True)


def _attempt(url: str, partial: Path, progress: Progress) -> None:
    version_file = partial.with_suffix(".version")
    # Without the server's word that it is the same file, two halves could be of different versions.
    version = version_file.read_text() if version_file.exists() else ""
    start = _size(partial) if version else 0
    request = _request(url)
    if start:
        request.add_header("Range", f"bytes={start}-")
        request.add_header("If-Range", version)
    try:
        response: HTTPResponse = urlopen(request, timeout=_TIMEOUT)
    except HTTPError as error:
        error.close()
        if not start or error.code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            raise
        partial.unlink()
        return _attempt(url, partial, progress)
    with response:
        total = response.length
        if response.status == HTTPStatus.PARTIAL_CONTENT:
            sent = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
            if not sent or int(sent[1]) != start or _version(response) not in ("", version):
                partial.unlink(missing_ok=True)
                raise HTTPException("the server sent another part of the file than was asked for")
            total = int(sent[2])
        else:
            partial.write_bytes(b"")
            version_file.write_text(_version(response))
        with partial.open("ab") as file:
            while chunk := response.read1(CHUNK):
                file.write(chunk)
                progress.report(file.tell(), total)
    if total is not None and _size(partial) != total:
        raise IncompleteRead(b"")
    return None


def _request(url: str) -> Request:
    parts = urlsplit(url)
    plain = parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="").geturl()
    request = Request(quote(plain, safe="%/:=&?~+!$,;'@()*[]"), headers={"User-Agent": "modelmake"})
    if parts.username:
        secret = b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {secret}")
    return request


def _version(response: HTTPResponse) -> str:
    tag = response.headers.get("ETag", "")
    return tag if tag.startswith('"') else response.headers.get("Last-Modified", "")


def _size(partial: Path) -> int:
    return partial.stat().st_size if partial.exists() else 0


def _may_pass(error: Exception) -> bool:
    if isinstance(error, HTTPError):
        return error.code in _PASSING
    return not isinstance(getattr(error, "reason", error), ssl.SSLCertVerificationError | InvalidURL)


def _asked_pause(error: Exception) -> float:
    asked = error.headers.get("Retry-After", "") if isinstance(error, HTTPError) else ""
    return min(float(asked), _LONGEST_PAUSE) if asked.isdecimal() else 0.0


def _explain(error: Exception) -> str:
    if isinstance(error, HTTPError):
        remedy = "Try again later." if _may_pass(error) else "Check the address, and that it needs no login."
        return f"the server answered {error.code} {error.reason}.\n{remedy}"
    if isinstance(error, IncompleteRead):
        return "the transfer was truncated each time.\nBuild again to go on with it."
    return f"{error.reason if isinstance(error, URLError) else error}.\nCheck the address and the network."
