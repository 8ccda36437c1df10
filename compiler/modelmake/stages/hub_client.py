"""Sets up the Hugging Face client for a stage: its timeouts, retries and proxies, and its cache."""

import logging
import os
import re
import time
from contextlib import suppress
from math import ceil

import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import httpx

from modelmake.core.base import http
from modelmake.core.base.proxies import proxy_for
from modelmake.core.base.urls import without_secrets
from modelmake.core.tracking.tracker import Tracker

PAUSES = (0.25, 0.5, 1.0, 2.0)
"""The seconds between the attempts at one request."""
_LONGEST_TIMEOUT = 30
_LOOK_UP = re.compile(r"/api/(models|datasets|spaces)/")
_BROKEN = (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError)


def prepare() -> None:
    """Call it before a stage uses the hub, and only for a commit that is in the action's key."""
    hub.set_client_factory(lambda: httpx.Client(transport=_Transport(), follow_redirects=True, timeout=None))
    for handler in hub.utils.logging.get_logger().handlers:
        handler.addFilter(_hide_signatures)
    # The commit decides what is downloaded. So the cache is no input, even if it lies in the workspace.
    if tracker := Tracker.current:
        for folder in (constants.HF_HOME, constants.HF_HUB_CACHE, constants.HF_XET_CACHE):
            for spelled in {os.path.abspath(folder), os.path.realpath(folder)}:
                # HF_HOME may be the workspace, or hold it.
                if not tracker.root.is_relative_to(spelled):
                    tracker.own_folder(spelled)


class _Transport(httpx.BaseTransport):  # type: ignore[misc]
    """Adds what the hub's client lacks: a timeout and retries for look-ups, and retries for a file's 5xx.

    With a transport of our own, httpx also does not call `getproxies`, which is unsafe after a fork on macOS.
    """

    def __init__(self) -> None:
        self._by_proxy: dict[str | None, httpx.BaseTransport] = {}

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if constants.HF_HUB_OFFLINE:
            raise errors.OfflineModeIsEnabled("offline mode is enabled")
        is_look_up = _LOOK_UP.search(request.url.path) is not None
        if is_look_up:
            seconds = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_TIMEOUT)
            request.extensions["timeout"] = httpx.Timeout(seconds).as_dict()
        elif request.method != "GET":
            return self._send(request)
        for pause in PAUSES:
            asked = 0.0
            with suppress(*_BROKEN if is_look_up else ()):
                response = self._send(request)
                status = http.StatusError(response.status_code, response.headers.get("Retry-After"))
                if not (http.is_temporary(status) and (is_look_up or response.status_code >= 500)):
                    if is_look_up:
                        response.read()
                    return response
                response.close()
                asked = status.retry_after
            time.sleep(max(pause, asked))
        return self._send(request)

    def close(self) -> None:
        for transport in self._by_proxy.values():
            transport.close()

    def _send(self, request: httpx.Request) -> httpx.Response:
        proxy = proxy_for(str(request.url))
        if proxy not in self._by_proxy:
            self._by_proxy[proxy] = httpx.HTTPTransport(proxy=proxy)
        response = self._by_proxy[proxy].handle_request(request)
        # The client's own retries read this header only as a number, and wait for as long as it says.
        if asked := response.headers.get("Retry-After"):
            response.headers["Retry-After"] = str(ceil(min(http.seconds_to_wait(asked), http.LONGEST_PAUSE)))
        return response


def _hide_signatures(record: logging.LogRecord) -> bool:
    """The client's warnings quote the signed URLs that the hub redirects to."""
    record.msg, record.args = without_secrets(record.getMessage()), ()
    return True
