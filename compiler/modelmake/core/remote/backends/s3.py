"""A remote in an S3 bucket. obstore finds the keys, the region and the endpoint in the `AWS_*` variables."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from obstore.exceptions import BaseError
from obstore.store import S3Store

from modelmake.core.remote.backends.interface import BackendError, PassingError, gather
from modelmake.core.settings.remote import RemoteSettings

_ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


class S3Backend:
    def __init__(self, settings: RemoteSettings) -> None:
        bucket, _, prefix = settings.address.removeprefix("s3://").partition("/")
        endpoint = next(filter(None, map(os.environ.get, _ENDPOINTS)), "")
        with _translated():
            self._store = S3Store(
                bucket,
                prefix=prefix or None,
                config={"endpoint": endpoint} if endpoint else {},
                client_options={
                    "allow_http": endpoint.lower().startswith("http://"),
                    "timeout": timedelta(seconds=max(30, 2 * settings.patience)),
                },
                retry_config={"max_retries": 0},
            )

    def get(self, name: str, limit: int) -> bytes | None:
        with _translated(), suppress(FileNotFoundError):
            return gather(map(memoryview, self._store.get(name).stream(1 << 20)), limit)
        return None

    def has(self, name: str, size: int) -> bool:
        with _translated(), suppress(FileNotFoundError):
            return self._store.head(name)["size"] == size
        return False

    def put(self, name: str, data: bytes) -> None:
        with _translated():
            self._store.put(name, data, use_multipart=False)


@contextmanager
def _translated() -> Iterator[None]:
    """obstore gives the status only in its text, along with a response that may name the access key."""
    try:
        yield
    except FileNotFoundError as error:
        raise BackendError("there is no such bucket") from error
    except (BaseError, OSError) as error:
        status = re.search(r"status code: ((\d{3})[A-Za-z ]*)", str(error))
        if status is None:
            said = str(error).partition("\n")[0].rpartition(" - ")[2]
            raise PassingError(f"{said}. Check the AWS_* variables") from error
        if status[2] in ("408", "429") or status[2].startswith("5"):
            raise PassingError(f"it answered {status[1]}") from error
        raise BackendError(f"it answered {status[1]}. Check the AWS_* variables") from error
