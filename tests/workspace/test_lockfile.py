"""`modelmake.lock`: what it keeps of a URL, and what a damaged one says."""

import json

import pytest

from modelmake.core.base.errors import UsageError
from modelmake.core.base.urls import public_url
from modelmake.workspace.lockfile import LockFile
from tests.stages.download.server import serving, sha256

S3 = "X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-Credential=KEY%2F1&X-Amz-Expires=60&X-Amz-Signature={}"


@pytest.fixture
def server(project):
    project.write("x.py", "def copy(out, data): (out / 'f').write_text(data.read_text())")
    with serving() as server:
        server.files["/data.txt"] = b"data"
        yield server


def download(project, url):
    project.rules(f'custom("web", "x.py:copy", inputs={{"data": "{url}"}})')


def pins(project):
    return json.loads((project / "modelmake.lock").read_text())["pins"]


def files_with(secret, *folders):
    paths = (path for folder in folders for path in folder.rglob("*") if "rules" not in path.parts)
    return [path for path in paths if path.is_file() and secret.encode() in path.read_bytes()]


def test_a_signature_is_sent_but_kept_nowhere(project, server, tmp_path, monkeypatch):
    monkeypatch.setenv("MODELMAKE_REMOTE", str(tmp_path / "remote"))
    download(project, f"{server.url}/data.txt?v=2&{S3.format('hush-1')}")
    said = project.compile("build", "--json", "-v")
    project.compile("report")
    assert server.queries == [f"v=2&{S3.format('hush-1')}"]
    assert pins(project) == {f"{server.url}/data.txt?v=2": f"sha256:{sha256(b'data')}"}
    assert project.manifest("web")["sources"]["downloads"] == pins(project)

    project.edit("rules/main.py", "hush-1", "hush-2")
    assert project.compile_json("--locked").ran() == []
    project.edit("rules/main.py", "data.txt", "gone.txt")
    failed = project.compile("build", "-v", status=1)
    assert (
        "404" in failed.stderr and "hush" not in f"{said.stdout}{said.stderr}{failed.stdout}{failed.stderr}"
    )
    assert files_with("hush", tmp_path) == []


def test_a_lock_file_with_a_signature_keeps_its_pin_and_loses_the_signature(project, server):
    url = f"{server.url}/data.txt"
    download(project, f"{url}?{S3.format('hush-2')}")
    old = json.dumps({"format": 1, "pins": {f"{url}?{S3.format('hush-1')}": f"sha256:{sha256(b'data')}"}})
    project.write("modelmake.lock", old)
    server.files["/data.txt"] = b"changed"
    assert "has changed since it was pinned" in project.failure()
    server.files["/data.txt"] = b"data"
    project.clone(share_store=False).build()
    project.compile("build", "--locked")
    assert (project / "modelmake.lock").read_text() == old
    project.build(force=True)
    assert pins(project) == {url: f"sha256:{sha256(b'data')}"}


@pytest.mark.parametrize(
    ("query", "kept"),
    [
        (f"versionId=7&{S3}&X-Amz-Security-Token={{0}}&x-id=GetObject", "?versionId=7"),
        ("AWSAccessKeyId=A{0}&Expires=1{0}&Signature={0}", ""),
        ("X-Goog-Date={0}&X-Goog-Signature={0}&generation=3", "?generation=3"),
        ("sv=2024&sp=r&se={0}&sr=b&skoid={0}&sig={0}&snapshot=1", "?snapshot=1"),
        ("Policy={0}&Key-Pair-Id=K&Signature={0}#sha256=ab", "#sha256=ab"),
        ("temp_url_sig={0}&temp_url_expires=1{0}&exp=run2", "?exp=run2"),
        ("token={0}&download=true", "?download=true"),
        ("private_token={0}&ref=main&api_key={0}", "?ref=main"),
    ],
)
def test_what_only_grants_access_is_dropped(query, kept):
    url = "https://example.com/net.onnx"
    assert public_url(f"{url}?{query.replace('{}', '{0}').format('hush')}") == url + kept


@pytest.mark.parametrize(
    "url",
    [
        "https://example.com/download?token={}",
        "https://example.com/get.php?token={}",
        "https://example.com/net.onnx?rlkey={}",
        "https://example.com/net.onnx?md5={}&expires=2147483647",
        "https://example.com/net.onnx?s={}&e=1",
        "https://example.com/net.onnx?verify=1484063787-{}",
        "https://example.com/net.onnx?v=1;token={}",
        "https://example.com/get?from=https%3A%2F%2Fa.b%2Fc%3Fsig%3D{}",
        "https://example.com/uc?id=1A2b3C4d5E6f7G8h{}",
        "https://example.com/net.onnx?1A2b3C4d5E6f7G8h{}",
    ],
)
def test_what_may_also_choose_the_file_is_hashed(url):
    first, second = public_url(url.format("hush1")), public_url(url.format("hush2"))
    assert first != second and "hush" not in first and public_url(first) == first


@pytest.mark.parametrize("location", ["https://example.com/get?id=1&se=2&policy=a", "hf://a/b@v1", "a?sig=1"])
def test_other_locations_stay_as_they_are(location):
    assert public_url(location) == location


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": "1", "pins": {}}', '"format" must be a whole number such as 1, not "1"'),
        ('{"format": true, "pins": {}}', "not true"),
        ('{"pins": {}}', "not null"),
        ('{"format": 2}', "Upgrade modelmake"),
        ('{"format": 1, "pins": []}', '"pins" must be an object'),
        ('{"format": 1, "pins": {"hf://a/b": 5}}', "the pin of hf://a/b must be text, not 5"),
        ("[1]", "not a JSON object"),
        pytest.param("[" * 100_000, "nested too deeply", id="nested"),
    ],
)
def test_a_field_of_the_wrong_type_is_named(project, server, text, message):
    download(project, f"{server.url}/data.txt")
    project.write("modelmake.lock", text)
    with pytest.raises(UsageError, match=message):
        project.attempt()
    assert (project / "modelmake.lock").read_text() == text


def test_the_pin_of_a_models_code_grows_and_is_absent_while_empty(tmp_path):
    location, (a, b, c) = "code of models/net", (letter * 40 for letter in "abc")
    assert LockFile(tmp_path, tmp_path, locked=True).add(location, "none") == "none"
    assert not (tmp_path / "modelmake.lock").exists()
    lock_file = LockFile(tmp_path, tmp_path)
    lock_file.add(location, f"{a} x/one")
    assert lock_file.add(location, f"{c} x/one, {b} x/two") == f"{a} x/one, {b} x/two"
    lock_file.release([location])
    assert lock_file.get(location) is None and lock_file.add(location, "none") == "none"
    assert LockFile(tmp_path, tmp_path).pins == {}
