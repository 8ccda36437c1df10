"""An HTTP remote behind what companies put in front of one: a login, redirects, a proxy and a rate limit."""

import time
from base64 import b64encode
from email.utils import formatdate
from urllib.parse import urlsplit

import pytest

from modelmake.core.base.http import may_share_login, seconds_to_wait
from modelmake.core.base.proxies import proxy_for
from modelmake.core.settings.context import worker_environment
from tests import servers
from tests.core.remote.test_failures import connect, warnings

PAGE = {"body": b"<html>Please sign in</html>", "Content-Type": "text/html"}


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize("status", [302, 307, None], ids=["302", "307", "no redirect"])
def test_an_upload_that_ends_at_a_login_page_is_not_stored(chain, server, status, caplog):
    def login(request):
        if request.path == "/login" or (request.method == "PUT" and not status):
            return request.answer(200, **PAGE)
        return request.method == "PUT" and request.answer(status, Location="/login")

    server.fault = login
    chain.build()
    (warning,) = warnings(caplog)
    assert "does not give it back" in warning and "login page" in warning
    server.fault = lambda request: False
    chain.build()
    assert chain.clone(share_store=False).build().ran() == []


def test_a_remote_behind_a_login_fails_once(chain, server):
    server.fault = lambda request: (
        request.answer(200, **PAGE)
        if request.path.startswith("/login")
        else request.answer(302, Location=f"/login?next={request.path}")
    )
    said = chain.compile("build").stderr
    assert said.count("warning:") == 1 and "login page" in said and server.take("PUT") == []


def test_a_redirected_upload_that_can_be_read_back_is_stored(chain, server, caplog):
    def gateway(request):
        if not request.path.startswith("/bucket"):
            return request.answer(307, Location=f"{server.url}/bucket{request.path}")
        if request.method == "PUT":
            server.objects[request.path] = request.body
            return request.answer(200)
        return False

    server.fault = gateway
    chain.build()
    assert chain.clone(share_store=False).build().ran() == [] and warnings(caplog) == []


def test_a_password_follows_a_redirect_to_the_same_origin(server):
    server.fault = lambda r: r.path != "/moved" and r.answer(308, Location=f"{server.url}/moved")
    connect(server.url.replace("//", "//ann:pw@"), timeout=10)[0].has("data", "0" * 32, 1)
    login = "Basic " + b64encode(b"ann:pw").decode()
    assert [request.headers["Authorization"] for request in server.requests] == [login, login]


@pytest.mark.parametrize(
    ("url", "redirected", "shared"),
    [
        ("https://u:p@host/a", "https://HOST:443/b", True),
        ("http://host/a", "https://host/a", True),
        ("https://host/a", "http://host/a", False),
        ("http://host:8080/a", "https://host/a", False),
        ("https://host/a", "https://cdn.host/a", False),
    ],
)
def test_where_a_login_may_go(url, redirected, shared):
    assert may_share_login(url, redirected) == shared


def test_the_remote_is_reached_through_the_proxy(chain, server):
    with servers.Server() as proxy:
        address = proxy.url.replace("//", "//ann:hunter2@")
        assert "warning" not in chain.compile("build", http_proxy=address).stderr
    assert server.requests == [] and {urlsplit(path).port for path in proxy.objects} == {server.server_port}
    assert proxy.requests[0].headers["Proxy-Authorization"] == "Basic " + b64encode(b"ann:hunter2").decode()
    said = chain.compile("build", "--require-remote", status=1, http_proxy=address).stderr
    assert "the proxy failed" in said and "NO_PROXY" in said and "hunter2" not in said
    chain.compile("build", "--require-remote", http_proxy=address, no_proxy="127.0.0.1")
    assert server.objects


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"HTTPS_PROXY": "proxy:3128"}, "http://proxy:3128"),
        ({"HTTP_PROXY": "http://proxy"}, None),
        ({"ALL_PROXY": "http://proxy"}, "http://proxy"),
        ({"ALL_PROXY": "http://proxy", "NO_PROXY": "localhost, 10.0.0.0/8"}, None),
        ({"ALL_PROXY": "http://proxy", "NO_PROXY": "10.2.0.0/16"}, "http://proxy"),
    ],
)
def test_which_proxy_the_variables_choose(variables, expected, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert proxy_for("https://10.1.2.3:8443/cache") == expected


def test_on_macos_a_worker_always_has_a_proxy_variable(monkeypatch):
    """urllib asks the system only if it finds none."""
    monkeypatch.setattr("sys.platform", "darwin")
    assert worker_environment()["no_proxy"] == "*"
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy")
    assert "no_proxy" not in worker_environment()


def test_a_retry_waits_until_the_date_that_retry_after_names(server):
    opens = int(time.time()) + 2
    server.fault = lambda request: (
        time.time() < opens and request.answer(503, **{"Retry-After": formatdate(opens, usegmt=True)})
    )
    assert connect(server.url, timeout=10)[0].get("data", "0" * 32, 1) is None
    assert len(server.requests) <= 2


@pytest.mark.parametrize(
    "header", [None, "soon", "-1", "Sun, 06 Nov 1994 08:49:37 GMT", "1 Jan 99999 0:0 GMT"]
)
def test_a_retry_after_that_is_past_or_malformed_asks_for_no_pause(header):
    assert seconds_to_wait(header) == 0
