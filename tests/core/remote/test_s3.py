"""S3's own ways to sign in and to fail, against a server on loopback that answers as AWS does."""

import hashlib
import json
import os

import pytest

from tests import servers
from tests.core.remote.test_failures import warnings

SSO_PROFILE = """
    [profile team]
    region = eu-north-1
    sso_session = company
    sso_account_id = 111122223333
    sso_role_name = Builder

    [sso-session company]
    sso_region = eu-north-1
    sso_start_url = {url}/start
"""
ROLE_PROFILE = """
    [profile team]
    role_arn = arn:aws:iam::111122223333:role/builder
    source_profile = me

    [profile me]
    aws_access_key_id = own-key
    aws_secret_access_key = own-secret
"""


@pytest.fixture
def bucket(server, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in (servers.s3_variables(server.url) | {"MODELMAKE_REMOTE": "s3://models/ci"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return server


@pytest.fixture
def profile(chain, bucket, tmp_path, monkeypatch):
    """Gives a function that writes the profile "team", and returns the variables that select it."""
    for name in (*servers.KEYS, "AWS_REGION"):
        monkeypatch.delenv(name)

    def write(text):
        config = chain.write(tmp_path / "home/.aws/config", text)
        return {"AWS_PROFILE": "team", "AWS_CONFIG_FILE": str(config), "HOME": str(tmp_path / "home")}

    return write


def refuse(request, status, code, more="", **headers):
    body = f"<Error><Code>{code}</Code><Message>said to tester</Message>{more}</Error>"
    return request.answer(status, body.encode(), **headers)


def signers(server):
    """The key and the region that the uploads were signed with."""
    scopes = (request.headers["Authorization"].split("=")[1].split("/") for request in server.take("PUT"))
    return {(scope[0], scope[2]) for scope in scopes}


def test_keys_and_region_come_from_a_profile(chain, bucket, profile):
    text = "[profile team]\nregion = eu-west-3\naws_access_key_id = team-key\naws_secret_access_key = s"
    chain.compile("build", "--require-remote", **profile(text))
    assert signers(bucket) == {("team-key", "eu-west-3")}
    assert all(path.startswith("/models/ci/remote-v1/") for path in bucket.objects)
    said = chain.compile("build", "--require-remote", status=1, **profile("[profile other]")).stderr
    assert "profile (team) could not be found" in said and "Traceback" not in said


def test_the_bucket_is_reached_through_the_proxy(chain, bucket):
    with servers.Server() as proxy:
        chain.compile("build", "--require-remote", http_proxy=proxy.url, no_proxy="", NO_PROXY="")
    assert bucket.requests == [] and proxy.objects
    assert all(path.startswith(f"{bucket.url}/models/ci/") for path in proxy.objects)
    chain.compile("build", "--require-remote", http_proxy=proxy.url, no_proxy="127.0.0.1")
    assert bucket.objects


def test_an_sso_profile_trades_its_token_for_keys(chain, bucket, profile, tmp_path):
    def portal(request):
        if request.path.startswith("/federation/credentials"):
            assert request.headers["x-amz-sso_bearer_token"] == "signed-in"
            keys = {"accessKeyId": "sso-key", "secretAccessKey": "s", "sessionToken": "t", "expiration": 4e12}
            return request.answer(200, json.dumps({"roleCredentials": keys}).encode())
        return False

    bucket.fault, variables = portal, profile(SSO_PROFILE.format(url=bucket.url))
    said = chain.compile("build", **variables).stderr
    assert said.count("warning:") == 1 and "aws sso login" in said
    token = json.dumps({"accessToken": "signed-in", "expiresAt": "2099-01-01T00:00:00Z"})
    chain.write(tmp_path / f"home/.aws/sso/cache/{hashlib.sha1(b'company').hexdigest()}.json", token)
    chain.compile("build", "--require-remote", **variables)
    assert signers(bucket) == {("sso-key", "eu-north-1")}


def test_a_role_that_cannot_be_assumed_is_named_as_the_cause(chain, bucket, profile):
    refusal = b"<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>"
    bucket.fault = lambda request: request.answer(403, refusal)
    said = chain.compile("build", **profile(ROLE_PROFILE)).stderr
    assert said.count("warning:") == 1 and "refused AssumeRole with AccessDenied" in said


@pytest.mark.parametrize("mode", ["read", "readwrite"])
def test_a_missing_bucket_is_a_warning(chain, bucket, mode, caplog, monkeypatch):
    monkeypatch.setenv("MODELMAKE_REMOTE_MODE", mode)
    bucket.fault = lambda request: refuse(request, 404, "NoSuchBucket")
    chain.build()
    (warning,) = warnings(caplog)
    assert "there is no such bucket" in warning
    assert "there is no such bucket" in chain.failure(require_remote=True)


WRONG_REGIONS = {
    "header": lambda r: refuse(r, 301, "PermanentRedirect", **{"x-amz-bucket-region": "eu-west-1"}),
    "body": lambda r: refuse(r, 400, "AuthorizationHeaderMalformed", "<Region>eu-west-1</Region>"),
}


@pytest.mark.parametrize("named_in", WRONG_REGIONS)
def test_a_wrong_region_fails_once_and_by_name(chain, bucket, named_in, caplog):
    bucket.fault = WRONG_REGIONS[named_in]
    chain.build("base")
    (warning,) = warnings(caplog)
    assert "in the region eu-west-1, not us-east-1. Set AWS_REGION=eu-west-1" in warning
    assert len(bucket.requests) == 1


def test_an_upload_that_timed_out_is_sent_again(chain, bucket, caplog):
    stalls = [400, 400]
    bucket.fault = lambda r: r.method == "PUT" and stalls and refuse(r, stalls.pop(), "RequestTimeout")
    chain.build(require_remote=True)
    assert stalls == [] and chain.clone(share_store=False).build().ran() == [] and warnings(caplog) == []


def test_a_refusal_is_not_retried_and_does_not_quote_the_server(chain, bucket, caplog):
    bucket.fault = lambda request: refuse(request, 403, "InvalidAccessKeyId")
    chain.build("base")
    (warning,) = warnings(caplog)
    assert (
        "403 Forbidden (InvalidAccessKeyId)" in warning
        and "tester" not in warning
        and len(bucket.requests) == 1
    )


@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_to_a_login_page_is_a_warning(chain, bucket, caplog, status):
    bucket.fault = lambda request: request.answer(status, Location="/login")
    chain.build("base")
    (warning,) = warnings(caplog)
    assert "login page" in warning and len(bucket.requests) == 1


EXPIRED = {"Version": 1, "AccessKeyId": "k", "SecretAccessKey": "s", "Expiration": "2001-01-01T00:00:00Z"}


@pytest.mark.parametrize(
    "setting",
    [
        "credential_process = /absent/program",
        "credential_process = echo []",
        f"credential_process = echo '{json.dumps(EXPIRED)}'",
        "role_arn = arn:aws:iam::111122223333:role/builder\nweb_identity_token_file = /absent/token",
    ],
    ids=["no program", "no keys", "expired keys", "no token"],
)
def test_a_profile_that_gives_no_keys_is_a_warning(chain, bucket, profile, setting):
    said = chain.compile("build", "base", **profile(f"[profile team]\n{setting}")).stderr
    assert said.count("warning:") == 1 and "or the profile" in said


def test_an_endpoint_that_is_down_is_a_warning(chain, bucket, caplog, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{servers.free_ports()[0]}")
    chain.build("base")
    (warning,) = warnings(caplog)
    assert "cannot connect (Connection refused)" in warning
