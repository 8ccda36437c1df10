"""Repeats a backend's request after a 429, a 5xx or a broken connection."""

import time
from collections.abc import Callable
from typing import TypeVar

from urllib3 import Retry
from urllib3.exceptions import HTTPError

from modelmake.core.base import http

T = TypeVar("T")

CONNECTIONS = 16
_RETRY = Retry(total=6, connect=0, backoff_factor=0.1, backoff_jitter=0.1)


def with_retries(send: Callable[[], T], seconds: float) -> T:
    """Call `send` until it succeeds, or raise its last error. Retry-After is obeyed up to `seconds`."""
    retry, deadline = _RETRY, time.monotonic() + seconds
    while True:
        try:
            return send()
        except HTTPError as error:
            too_late = isinstance(error, http.StatusError) and time.monotonic() + error.retry_after > deadline
            if too_late or not (left := http.back_off(retry, error)):
                raise
            retry = left
