"""A remote that is an HTTP server which takes GET, HEAD and PUT."""

import ssl
from http.client import responses
from urllib.parse import unquote, urljoin

import urllib3
from urllib3 import exceptions
from urllib3.util import parse_url

from modelmake.core.base.hashing import CHUNK
from modelmake.core.remote.backends.interface import BackendError, PassingError, gather
from modelmake.core.settings.remote import RemoteSettings

_MOST_REDIRECTS = 5
_CONNECTIONS = 16
_ABSENT = (404, 410)
_NO_SPACE = 507
_INVALID = "its address, or one that it redirects to, is not valid"


class HttpBackend:
    def __init__(self, settings: RemoteSettings) -> None:
        self._base = settings.label
        self._credentials: dict[str, str] = {}
        if settings.token:
            self._credentials = {"Authorization": f"Bearer {settings.token}"}
        elif settings.address != settings.label:
            login = settings.address.partition("://")[2].rpartition("@")[0]
            self._credentials = urllib3.make_headers(basic_auth=unquote(login), basic_auth_encoding="utf-8")
        self._pool = urllib3.PoolManager(maxsize=_CONNECTIONS, retries=False, timeout=2 * settings.patience)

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
    ) -> tuple[urllib3.BaseHTTPResponse, bytes]:
        url = f"{self._base}/{name}"
        for _ in range(_MOST_REDIRECTS + 1):
            response, body = self._exchange(method, url, data, limit)
            # urllib3 would follow a 303 with a GET, and so make a PUT that stored nothing look done.
            if not (location := response.get_redirect_location()):
                self._check(method, response)
                return response, body
            try:
                url = urljoin(url, location)
            except ValueError as error:
                raise BackendError(_INVALID) from error
        raise BackendError("it redirects without end")

    def _exchange(
        self, method: str, url: str, data: bytes | None, limit: int
    ) -> tuple[urllib3.BaseHTTPResponse, bytes]:
        try:
            headers = self._credentials if _origin(url) == _origin(self._base) else {}
            response = self._pool.urlopen(
                method, url, body=data, headers=headers, redirect=False, preload_content=False
            )
            try:
                return response, gather(response.stream(CHUNK), max(limit, CHUNK))
            finally:
                response.close()
                response.release_conn()
        except exceptions.NewConnectionError as error:
            reason = getattr(error.__cause__, "strerror", None) or "no answer"
            raise BackendError(f"cannot connect ({reason})") from error
        except exceptions.SSLError as error:
            raise _tls_failure(error.args[0]) from error
        except exceptions.LocationValueError as error:
            raise BackendError(_INVALID) from error
        except exceptions.HTTPError as error:
            raise PassingError("the connection broke") from error

    def _check(self, method: str, response: urllib3.BaseHTTPResponse) -> None:
        status = response.status
        if 200 <= status < 300 or (status in _ABSENT and method != "PUT"):
            return
        # The server's own words could echo the token.
        message = f"it answered {method} with {status} {responses.get(status, '')}".rstrip()
        if status in (408, 429) or (status >= 500 and status != _NO_SPACE):
            pause = response.headers.get("Retry-After", "")
            raise PassingError(message, float(pause) if pause.isdecimal() else 0.0)
        if status in (401, 403):
            message += ". Check MODELMAKE_REMOTE_TOKEN"
        if status in (401, 403, 405) and method == "PUT":
            message += ". To only read from it, set MODELMAKE_REMOTE_MODE=read"
        if status == 413:
            message += ". Let it take bodies of 64 MB"
        raise BackendError(message)


def _tls_failure(cause: object) -> BackendError:
    if isinstance(cause, ssl.SSLCertVerificationError):
        return BackendError(
            f"its certificate is not trusted ({cause.verify_message.rstrip('.')}). "
            "For a private authority, set SSL_CERT_FILE"
        )
    if getattr(cause, "reason", None) == "WRONG_VERSION_NUMBER":
        return BackendError("it does not speak TLS. Check its port, or use http://")
    return PassingError(f"the connection broke ({cause})")


def _origin(url: str) -> tuple[object, ...]:
    parts = parse_url(url)
    return parts.scheme, parts.host, parts.port or (443 if parts.scheme == "https" else 80)
