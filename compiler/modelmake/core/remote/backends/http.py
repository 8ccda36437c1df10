"""A remote that is an HTTP server which takes GET, HEAD and PUT."""

import time

from urllib3 import BaseHTTPResponse, PoolManager, Retry
from urllib3.exceptions import HTTPError

from modelmake.core.base import http
from modelmake.core.base.hashing import CHUNK
from modelmake.core.remote.backends.interface import RETRIES, BackendError, read_up_to
from modelmake.core.settings.remote import RemoteSettings

_RETRY = Retry(total=RETRIES, connect=0, backoff_factor=0.1, backoff_jitter=0.1)
_CONNECTIONS = 16
_ABSENT = (404, 410)


class HttpBackend:
    def __init__(self, settings: RemoteSettings) -> None:
        self._settings = settings
        login = settings.address.partition("://")[2].partition("/")[0].rpartition("@")[0]
        self._auth = f"Bearer {settings.token}" if settings.token else http.basic_auth(login)
        self._pool = PoolManager(maxsize=_CONNECTIONS, timeout=2 * settings.timeout)

    def get(self, name: str, limit: int) -> bytes | None:
        response, body = self._request("GET", name, limit=limit)
        return None if response.status in _ABSENT else body

    def has(self, name: str, size: int) -> bool:
        response, _ = self._request("HEAD", name)
        return response.status not in _ABSENT and response.headers.get("Content-Length") in (None, str(size))

    def put(self, name: str, data: bytes) -> None:
        self._request("PUT", name, data)

    def _request(
        self, method: str, name: str, data: bytes | None = None, limit: int = 0
    ) -> tuple[BaseHTTPResponse, bytes]:
        url, retry = f"{self._settings.label}/{name}", _RETRY
        deadline = time.monotonic() + self._settings.timeout
        while True:
            try:
                with http.request(lambda _: self._pool, method, url, auth=self._auth, body=data) as response:
                    body = read_up_to(response.stream(CHUNK), max(limit, CHUNK))
                if 200 <= response.status < 300 or (response.status in _ABSENT and method != "PUT"):
                    return response, body
                raise http.StatusError(response)
            except HTTPError as error:
                too_late = (
                    isinstance(error, http.StatusError) and time.monotonic() + error.retry_after > deadline
                )
                if too_late or not (left := http.back_off(retry, error)):
                    raise BackendError(_explain(method, error)) from error
                retry = left


def _explain(method: str, error: HTTPError) -> str:
    if not isinstance(error, http.StatusError):
        return http.explain(error)
    message = f"it answered {method} with {error}"
    if error.status in (401, 403):
        message += ". Check MODELMAKE_REMOTE_TOKEN"
    if error.status in (401, 403, 405) and method == "PUT":
        message += ". To only read from it, set MODELMAKE_REMOTE_MODE=read"
    if error.status == 413:
        message += ". Let it take bodies of 64 MB"
    return message
