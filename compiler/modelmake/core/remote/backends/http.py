"""A remote that is an HTTP server which takes GET, HEAD and PUT."""

from typing import NamedTuple
from urllib.parse import urlsplit

from urllib3 import BaseHTTPResponse
from urllib3.exceptions import HTTPError

from modelmake.core.base import http
from modelmake.core.base.hashing import CHUNK
from modelmake.core.remote.backends.interface import BackendError, read_up_to
from modelmake.core.remote.backends.retries import CONNECTIONS, with_retries
from modelmake.core.settings.remote import RemoteSettings

_ABSENT = (404, 410)
_LOGIN = "A login page may be in the way. Check MODELMAKE_REMOTE_TOKEN"


class _Answer(NamedTuple):
    response: BaseHTTPResponse
    body: bytes
    is_redirected: bool


class HttpBackend:
    def __init__(self, settings: RemoteSettings) -> None:
        self._settings = settings
        login = settings.address.partition("://")[2].partition("/")[0].rpartition("@")[0]
        self._auth = f"Bearer {settings.token}" if settings.token else http.basic_auth(login)
        self._client = http.Client(2 * settings.timeout, CONNECTIONS)

    def get(self, name: str, limit: int) -> bytes | None:
        answer = self._request("GET", name, limit=limit)
        return None if answer.response.status in _ABSENT else answer.body

    def has(self, name: str, size: int) -> bool:
        response = self._request("HEAD", name).response
        return response.status not in _ABSENT and response.headers.get("Content-Length") in (None, str(size))

    def put(self, name: str, data: bytes) -> None:
        answer = self._request("PUT", name, data)
        # Whatever a redirect ends at may answer 200, and so may a gateway that shows a page of its own.
        is_in_doubt = answer.response.status != 201 and (answer.is_redirected or answer.body)
        if is_in_doubt and self.get(name, len(data)) != data:
            raise BackendError(f"it takes an upload, but does not give it back. {_LOGIN}")

    def _request(self, method: str, name: str, data: bytes | None = None, limit: int = 0) -> _Answer:
        url = f"{self._settings.label}/{name}"

        def send() -> _Answer:
            with self._client.request(method, url, auth=self._auth, body=data) as response:
                body = read_up_to(response.stream(CHUNK), max(limit, CHUNK))
            if response.status in _ABSENT and method != "PUT":
                return _Answer(response, b"", response.url != url)
            if not 200 <= response.status < 300:
                raise http.StatusError.of(response)
            if method != "PUT" and _is_other_page(response, name):
                raise BackendError(f"it redirects to a web page. {_LOGIN}")
            return _Answer(response, body, response.url != url)

        try:
            return with_retries(send, self._settings.timeout)
        except HTTPError as error:
            raise BackendError(_explain(method, error)) from error


def _is_other_page(response: BaseHTTPResponse, name: str) -> bool:
    """Whether a request for the object `name` has ended at an HTML page of another name."""
    is_html = response.headers.get("Content-Type", "").lower().startswith("text/html")
    return is_html and not urlsplit(response.url or "").path.endswith(name.rpartition("/")[2])


def _explain(method: str, error: HTTPError) -> str:
    if not isinstance(error, http.StatusError):
        return http.explain(error)
    message = f"it answered {method} with {error}"
    if error.status in (401, 403):
        message += ". Check MODELMAKE_REMOTE_TOKEN"
    if error.status in (401, 403, 405) and method == "PUT":
        message += ". To only read from it, set MODELMAKE_REMOTE_MODE=read"
    if error.status == 407:
        message += ". Give the proxy's user and password in HTTP_PROXY, or list the host in NO_PROXY"
    if error.status == 413:
        message += ". Let it take bodies of 64 MB"
    return message
