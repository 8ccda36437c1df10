"""HTTP requests for the remote cache and for downloads: logins, proxies, redirects, retries and messages.

Importing urllib3 is slow, so a no-op build must not import this module.
"""

import ssl
import string
import time
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.client import responses
from urllib.parse import quote, unquote, urljoin

from urllib3 import BaseHTTPResponse, PoolManager, ProxyManager, Retry, exceptions
from urllib3.exceptions import HTTPError, LocationValueError, ProxyError, ResponseError
from urllib3.util import parse_url

from modelmake.core.base.proxies import proxy_for

LONGEST_PAUSE = 60.0
_MOST_REDIRECTS = 10
_CHECK_PROXY = "Check HTTP_PROXY, HTTPS_PROXY, ALL_PROXY and NO_PROXY"


class StatusError(HTTPError):
    """The server answered with an error status. Its own text is left out, since it could echo a token."""

    def __init__(self, status: int, retry_after: str | None) -> None:
        super().__init__(f"{status} {responses.get(status, '')}".rstrip())
        self.status = status
        self.retry_after = seconds_to_wait(retry_after)

    @classmethod
    def of(cls, response: BaseHTTPResponse) -> "StatusError":
        return cls(response.status, response.headers.get("Retry-After"))


def seconds_to_wait(retry_after: str | None) -> float:
    """What a Retry-After header asks for, as a number or as a date. One that is neither asks for 0."""
    try:
        return Retry().parse_retry_after(retry_after) if retry_after else 0.0
    except (exceptions.InvalidHeader, OverflowError, ValueError):
        return 0.0


def basic_auth(login: str | None) -> str | None:
    """The value of an Authorization header for the "user:password" of a URL, if it has one."""
    user, _, password = (login or "").partition(":")
    return "Basic " + b64encode(unquote(f"{user}:{password}").encode()).decode() if login else None


class Client:
    """Sends requests over connections that it keeps, each through the proxy that the variables name."""

    def __init__(self, timeout: float, connections: int = 1) -> None:
        self._timeout = timeout
        self._connections = connections
        self._pools: dict[str | None, PoolManager] = {}

    @contextmanager
    def request(
        self,
        method: str,
        url: str,
        *,
        auth: str | None,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
    ) -> Iterator[BaseHTTPResponse]:
        """Send one request, follow its redirects, and yield the last response with its body unread.

        The response's `url` is where it came from. urllib3 could follow redirects itself, but after a 303
        it sends a GET, which would make a PUT that stored nothing look successful.
        """
        first = url
        for _ in range(_MOST_REDIRECTS + 1):
            login = {"Authorization": auth} if auth and may_share_login(first, url) else {}
            response = self._pool(proxy_for(url)).urlopen(
                method,
                parse_url(url)._replace(auth=None).url,  # A proxy is sent the whole URL.
                body=body,
                headers={**(headers or {}), **login},
                redirect=False,
                retries=False,
                preload_content=False,
            )
            try:
                if not (location := response.get_redirect_location()):
                    response.url = url
                    yield response
                    return
            finally:
                response.close()
                response.release_conn()
            try:
                url = urljoin(url, quote(location, safe=string.punctuation, encoding="latin-1"))
            except ValueError as error:
                raise LocationValueError from error
        raise ResponseError("it redirects without end")

    def _pool(self, proxy: str | None) -> PoolManager:
        if proxy not in self._pools:
            self._pools.setdefault(proxy, self._new_pool(proxy))
        return self._pools[proxy]

    def _new_pool(self, proxy: str | None) -> PoolManager:
        if proxy is None:
            return PoolManager(timeout=self._timeout, maxsize=self._connections)
        try:
            auth = basic_auth(parse_url(proxy).auth)
            login = {"Proxy-Authorization": auth} if auth else {}
            return ProxyManager(proxy, proxy_headers=login, timeout=self._timeout, maxsize=self._connections)
        except LocationValueError:
            raise ResponseError(f"the proxy is not a valid http(s):// address. {_CHECK_PROXY}") from None


def may_share_login(url: str, redirected: str) -> bool:
    """Whether a login for `url` may follow a redirect: to the same origin, or from port 80 to HTTPS there."""
    (scheme, host, port), target = _origin(url), _origin(redirected)
    return target == (scheme, host, port) or (
        (scheme, port) == ("http", 80) and target == ("https", host, 443)
    )


def back_off(retry: Retry, error: HTTPError) -> Retry | None:
    """Sleep before the next attempt, and return the retries that are left. None means to give up.

    Callers loop over this, since urllib3's own loop does not cover a failure while a body is streamed.
    """
    if not is_temporary(error):
        return None
    try:
        retry = retry.increment("GET", error=error)
    except exceptions.MaxRetryError:
        return None
    asked = error.retry_after if isinstance(error, StatusError) else 0.0
    time.sleep(max(retry.get_backoff_time(), min(asked, LONGEST_PAUSE)))
    return retry


def is_temporary(error: HTTPError) -> bool:
    """Whether the same request could succeed later."""
    if isinstance(error, StatusError):
        return error.status in (408, 425, 429) or (error.status >= 500 and error.status not in (501, 507))
    if isinstance(error, ProxyError):
        # A proxy that refuses a tunnel raises a plain OSError, with no errno.
        return isinstance(error.original_error, HTTPError | ConnectionError)
    return not (isinstance(error, LocationValueError | ResponseError) or _tls_fault(error))


def explain(error: HTTPError) -> str:
    """Why a request got no answer, as a clause about the server."""
    if isinstance(error, ProxyError):
        cause = error.original_error
        return (
            f"the proxy failed: {explain(cause) if isinstance(cause, HTTPError) else cause}. {_CHECK_PROXY}"
        )
    if isinstance(error, exceptions.ConnectTimeoutError):
        return f"cannot connect ({getattr(error.__cause__, 'strerror', None) or 'no answer'})"
    if isinstance(error, LocationValueError):
        return "its address, or one that it redirects to, is not valid"
    if isinstance(error, ResponseError):
        return str(error)
    if isinstance(error, exceptions.SSLError):
        return _tls_fault(error) or f"the connection broke ({error})"
    return "it timed out" if isinstance(error, exceptions.TimeoutError) else "the connection broke"


def _tls_fault(error: HTTPError) -> str | None:
    """The message for a TLS error that comes from how the server or this machine is set up."""
    cause = error.args[0] if error.args else None
    if isinstance(cause, ssl.SSLCertVerificationError):
        why = cause.verify_message.rstrip(".")
        return f"its certificate is not trusted ({why}). For a private authority, set SSL_CERT_FILE"
    if getattr(cause, "reason", None) == "WRONG_VERSION_NUMBER":
        return "it does not speak TLS. Check its port, or use http://"
    return None


def _origin(url: str) -> tuple[object, ...]:
    parts = parse_url(url)
    return parts.scheme, parts.host, parts.port or (443 if parts.scheme == "https" else 80)
