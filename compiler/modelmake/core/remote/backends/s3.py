"""A remote in an S3 bucket. obstore finds the keys, the region and the endpoint in the `AWS_*` variables."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from obstore.exceptions import BaseError
from obstore.store import S3Store

from modelmake.core.remote.backends.interface import RETRIES, BackendError, read_up_to
from modelmake.core.settings.remote import RemoteSettings

_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


class S3Backend:
    def __init__(self, settings: RemoteSettings) -> None:
        bucket, _, prefix = settings.address.removeprefix("s3://").partition("/")
        endpoint = next(filter(None, map(os.environ.get, _ENDPOINTS)), "")
        with _backend_errors():
            self._store = S3Store(
                bucket,
                prefix=prefix or None,
                config={"endpoint": endpoint} if endpoint else {},
                client_options={
                    "allow_http": endpoint.lower().startswith("http://"),
                    "timeout": timedelta(seconds=max(30, 2 * settings.timeout)),
                },
                retry_config={"max_retries": RETRIES, "backoff": {"init_backoff": timedelta(seconds=0.4)}},
            )

    def get(self, name: str, limit: int) -> bytes | None:
        with _backend_errors(), suppress(FileNotFoundError):
            return read_up_to(map(memoryview, self._store.get(name).stream(1 << 20)), limit)
        return None

    def has(self, name: str, size: int) -> bool:
        with _backend_errors(), suppress(FileNotFoundError):
            return self._store.head(name)["size"] == size
        return False

    def put(self, name: str, data: bytes) -> None:
        with _backend_errors():
            self._store.put(name, data, use_multipart=False)


@contextmanager
def _backend_errors() -> Iterator[None]:
    """Turn obstore's errors into BackendError. Their full text may name the access key, so it is cut."""
    try:
        yield
    except FileNotFoundError as error:
        raise BackendError("there is no such bucket") from error
    except (BaseError, OSError) as error:
        status = re.search(r"status code: (\d{3}[A-Za-z ]*)", str(error))
        if status is None:
            said = str(error).partition("\n")[0].rpartition(" - ")[2]
            raise BackendError(f"{said}. Check the AWS_* variables") from error
        is_busy = status[1].startswith(("408", "429", "5"))
        remedy = "" if is_busy else ". Check the AWS_* variables"
        raise BackendError(f"it answered {status[1]}{remedy}") from error
