"""Signatures, secrets, and entries that are well-formed but must not be believed."""

import hashlib
import json
import os

import pytest

from modelmake.core.base.hashing import encode, hash_bytes
from modelmake.core.remote.record_format import encode_document
from tests.servers import Server, nginx

KEY, TOKEN = "the-signing-key", "the-bearer-token"


def rewrite(server, section, change):
    """Alter each document as someone without the key can: its check is right, and its signature is not."""
    for path in server.paths(section):
        document = json.loads(server.objects[path])
        change(document["body"])
        rehashed = json.loads(encode_document(section, os.path.basename(path), document["body"], ""))
        server.objects[path] = encode(document | rehashed)


def plant(server, data):
    name = hash_bytes(data)
    server.objects[f"/cache/remote-v1/data/{name[:2]}/{name}"] = data
    return [name, len(data)]


def replace_output(body, server, file_name="loud"):
    blob = plant(server, b"forged")
    bundle = encode({"files": {file_name: {"pieces": [blob]}}, "data": {}})
    body.update(outputs={"files": hash_bytes(bundle)}, bundles=[bundle.decode()], crates=[[[blob], [blob]]])


def test_signed_entries_are_shared_and_name_their_blobs_by_sha256(chain, server, monkeypatch):
    monkeypatch.setenv("MODELMAKE_REMOTE_KEY", KEY)
    chain.build()
    names = {os.path.basename(path): server.objects[path] for path in server.paths("data")}
    assert names and all(name == hashlib.sha256(data).hexdigest() for name, data in names.items())
    assert chain.clone(share_store=False).build().ran() == []
    monkeypatch.delenv("MODELMAKE_REMOTE_KEY")
    assert chain.clone(share_store=False).build().ran() == []


@pytest.mark.parametrize("case", ["unsigned", "other key", "altered", "swapped"])
def test_with_a_key_any_other_entry_is_a_miss_with_a_warning(chain, server, case, monkeypatch, caplog):
    monkeypatch.setenv("MODELMAKE_REMOTE_KEY", {"unsigned": "", "other key": "another"}.get(case, KEY))
    chain.build()
    if case == "altered":
        rewrite(server, "records", lambda body: replace_output(body, server))
    if case == "swapped":
        one, other = server.paths("records")
        server.objects[one], server.objects[other] = server.objects[other], server.objects[one]
        rewrite(server, "records", lambda body: None)
    monkeypatch.setenv("MODELMAKE_REMOTE_KEY", KEY)
    clone = chain.clone(share_store=False)
    assert len(clone.build().ran()) == 2 and clone.output("loud") == chain.output("loud")
    assert len(caplog.records) == 1 and "not signed with MODELMAKE_REMOTE_KEY" in caplog.text
    assert chain.clone(share_store=False).build().ran() == []


@pytest.mark.parametrize(("name", "believed"), [("loud", True), ("../../escaped", False), ("a\0", False)])
def test_without_a_key_an_entry_can_write_only_inside_its_folder(chain, server, name, believed):
    chain.build("base")
    rewrite(server, "records", lambda body: replace_output(body, server, name))
    clone = chain.clone(share_store=False)
    assert clone.build("base").ran() == ([] if believed else ["base:custom"])
    assert not (clone / "escaped").exists()


def add_read(server, read):
    def change(body):
        for listed in body:
            digest = listed[1][0]
            read_set = json.loads(server.objects[f"/cache/remote-v1/data/{digest[:2]}/{digest}"])
            listed[1] = plant(server, encode(read_set | {read: "x"}))

    rewrite(server, "reads", change)


def test_an_altered_read_set_gets_nothing_about_this_machine_sent(chain, server, monkeypatch):
    chain.build("base")
    add_read(server, "env:PIN_CODE")
    monkeypatch.setenv("MODELMAKE_REMOTE_MODE", "read")
    asked = []
    for code in ("1234", "9876"):
        monkeypatch.setenv("PIN_CODE", code)
        server.take()
        assert chain.clone(share_store=False).build("base").ran() == ["base:custom"]
        asked.append({request.path for request in server.take()})
    assert asked[0] == asked[1]


@pytest.mark.parametrize(
    "read", ["module:pipe", "file:pipe", "config:pipe", "matches:**", "twin:[", "import:[1,2]", "file:\0"]
)
def test_a_read_that_could_hang_or_crash_the_build_is_only_a_miss(chain, server, read):
    chain.build("base")
    add_read(server, read)
    clone = chain.clone(share_store=False)
    os.mkfifo(clone / "pipe")
    assert clone.build("base").ran() == ["base:custom"]


def test_the_token_is_not_sent_on_to_another_port(chain, server, monkeypatch):
    def redirect(request):
        if request.path.startswith("/cache/"):
            return request.answer(307, Location=f"/moved{request.path}")
        return request.answer(307, Location=f"{storage.url}{request.path}")

    monkeypatch.setenv("MODELMAKE_REMOTE_TOKEN", f"{TOKEN}\n")
    with Server() as storage:
        server.fault = redirect
        chain.build()
        assert chain.clone(share_store=False).build().ran() == []
    assert {request.headers["Authorization"] for request in server.requests} == {f"Bearer {TOKEN}"}
    assert {request.headers["Authorization"] for request in storage.requests} == {None}


def test_an_at_sign_in_the_path_is_no_login(chain, server, monkeypatch):
    with Server() as other:
        path = f"/npm/@{other.url.removeprefix('http://')}"
        monkeypatch.setenv("MODELMAKE_REMOTE", server.url + path)
        chain.build()
    assert other.requests == [] and server.objects
    assert all(r.path.startswith(path) and "Authorization" not in r.headers for r in server.requests)


def test_https_is_used_only_with_a_certificate_that_is_trusted(chain, tmp_path, monkeypatch, caplog):
    with nginx(tmp_path / "nginx", tls=True) as address:
        monkeypatch.setenv("MODELMAKE_REMOTE", address)
        chain.build()
        assert len(caplog.records) == 1 and "certificate is not trusted" in caplog.text
        assert (tmp_path / "nginx/access.log").read_text() == ""
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "nginx/cert.pem"))
        chain.build(require_remote=True)
        assert chain.clone(share_store=False).build().ran() == []


def test_secrets_reach_no_stage_no_file_and_no_entry(chain, server, tmp_path):
    chain.rules('custom("seen", "steps.py:environment")')
    done = chain.compile("build", "-v", "--json", MODELMAKE_REMOTE_KEY=KEY, MODELMAKE_REMOTE_TOKEN=TOKEN)
    names = chain.output("seen")["names"]
    assert b"PATH" in names and b"MODELMAKE_" not in names
    files = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    everything = b"".join([*files, *server.objects.values(), (done.stdout + done.stderr).encode()])
    assert KEY.encode() not in everything and TOKEN.encode() not in everything
