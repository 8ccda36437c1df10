"""A remote in an S3 bucket. botocore finds credentials, region and endpoint, as the AWS CLI does."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeVar

import botocore.session
from botocore import exceptions
from botocore.config import Config
from urllib3.exceptions import HTTPError, ProtocolError

from modelmake.core.base import http
from modelmake.core.base.hashing import CHUNK
from modelmake.core.base.urls import without_secrets
from modelmake.core.remote.backends.interface import BackendError, read_up_to
from modelmake.core.remote.backends.retries import CONNECTIONS, with_retries
from modelmake.core.settings.remote import RemoteSettings

T = TypeVar("T")

_CHECK = "Check the AWS_* variables, or the profile"
_SIGN_IN_ERRORS = (exceptions.SSOError, exceptions.TokenRetrievalError)
# botocore lets the others through from a profile's `credential_process`, its token file or expired keys.
_SETUP_ERRORS = (exceptions.BotoCoreError, AttributeError, KeyError, OSError, RuntimeError, ValueError)


class _RefusedError(http.StatusError):
    """An error status with S3's name for its cause, such as ExpiredToken."""

    def __init__(self, status: int, retry_after: str | None, code: str) -> None:
        super().__init__(status, retry_after)
        self.code = code


class S3Backend:
    def __init__(self, settings: RemoteSettings) -> None:
        self._bucket, _, prefix = settings.address.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""
        self._timeout = settings.timeout
        try:
            self._client = _client(max(30, 2 * settings.timeout))
        except _SETUP_ERRORS as error:
            raise _setup_error(error) from error
        # botocore would try the other region itself, and on each new command again.
        self._client.meta.events.register_first("needs-retry.s3", self._refuse_other_region)

    def get(self, name: str, limit: int) -> bytes | None:
        def send() -> bytes:
            with closing(self._client.get_object(**self._object(name))["Body"]) as body:
                return read_up_to(body.iter_chunks(CHUNK), limit)

        return self._request(send, may_miss=True)

    def has(self, name: str, size: int) -> bool:
        answer = self._request(lambda: self._client.head_object(**self._object(name)), may_miss=True)
        return answer is not None and answer.get("ContentLength") == size

    def put(self, name: str, data: bytes) -> None:
        answer = self._request(lambda: self._client.put_object(**self._object(name), Body=data))
        if not (answer and answer.get("ETag")):
            raise BackendError("it answered PUT with no ETag, as a login page would. Check its endpoint")

    def _object(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    def _request(self, send: Callable[[], T], *, may_miss: bool = False) -> T | None:
        def attempt() -> T:
            with _as_http_errors():
                return send()

        try:
            return with_retries(attempt, self._timeout)
        except http.StatusError as error:
            if may_miss and error.status == 404:
                return None
            remedy = "" if http.is_temporary(error) else f". {_CHECK}"
            code = f" ({error.code})" if isinstance(error, _RefusedError) else ""
            raise BackendError(f"it answered {error}{code}{remedy}") from error
        except HTTPError as error:
            raise BackendError(http.explain(error)) from error

    def _refuse_other_region(self, response: tuple[Any, dict[str, Any]] | None, **_: object) -> None:
        if response is None or (status := response[0].status_code) < 300:
            return
        ours = self._client.meta.region_name
        theirs = response[0].headers.get("x-amz-bucket-region") or response[1].get("Error", {}).get("Region")
        if status in (301, 307, 400) and theirs not in (None, ours):
            raise BackendError(f"the bucket is in the region {theirs}, not {ours}. Set AWS_REGION={theirs}")
        if status == 301:
            raise BackendError(f"the bucket is not in the region {ours}. Set AWS_REGION to its own")
        # botocore would ask for the bucket's region, and again for each redirect that answers that.
        if status < 400:
            raise BackendError("it redirects, as it would to a login page. Check its endpoint")


def _client(timeout: float) -> Any:
    session = botocore.session.Session()
    # botocore does not read these three, which other S3 clients do.
    region, endpoint, metadata = (
        os.environ.get(f"AWS_{name}") or None for name in ("REGION", "ENDPOINT", "METADATA_ENDPOINT")
    )
    session.set_config_variable("region", region or session.get_config_variable("region") or "us-east-1")
    if metadata:
        session.set_config_variable("ec2_metadata_service_endpoint", metadata)
    if {"AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"} & os.environ.keys():
        endpoint = None
    config = Config(
        connect_timeout=timeout,
        read_timeout=timeout,
        max_pool_connections=CONNECTIONS,
        # Its own retries know nothing of Retry-After or of a body that breaks off, and pause for up to 20 s.
        retries={"mode": "standard", "total_max_attempts": 1},
        # Other vendors refuse the newer checksums, and every object carries a hash of ours.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return session.create_client("s3", endpoint_url=endpoint, config=config)


@contextmanager
def _as_http_errors() -> Iterator[None]:
    """Turn botocore's errors into urllib3's, or into BackendError. A server's own text may name the key."""
    try:
        yield
    except exceptions.ClientError as error:
        code, answer = error.response.get("Error", {}).get("Code"), error.response["ResponseMetadata"]
        if code == "NoSuchBucket":
            raise BackendError("there is no such bucket") from error
        if not error.operation_name.endswith("Object"):
            raise BackendError(f"AWS refused {error.operation_name} with {code}. {_CHECK}") from error
        # S3 sends RequestTimeout, for an upload that stalled, with the status 400.
        status = 408 if code == "RequestTimeout" else answer["HTTPStatusCode"]
        retry_after = answer["HTTPHeaders"].get("retry-after")
        if re.fullmatch(r"[A-Za-z]{1,50}", code or ""):
            raise _RefusedError(status, retry_after, code) from error
        raise http.StatusError(status, retry_after) from error
    except (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError) as error:
        cause = error.kwargs.get("error") or error.__context__
        if isinstance(cause, HTTPError):
            raise cause from cause.__cause__
        raise ProtocolError from error
    except _SETUP_ERRORS as error:
        raise _setup_error(error) from error


def _setup_error(error: Exception) -> BackendError:
    said = without_secrets(str(error)).partition("\n")[0].rstrip(". ")
    return BackendError(f"{said}. {'Run `aws sso login`' if isinstance(error, _SIGN_IN_ERRORS) else _CHECK}")
