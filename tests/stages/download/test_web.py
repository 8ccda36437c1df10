import gzip
import json
import random
import time

import pytest
from urllib3 import Retry

from modelmake.core.base.errors import StageError
from modelmake.stage_args.download import WebFileArgs
from modelmake.stages.download import http, web
from tests import servers
from tests.stages.download.server import serving, sha256

CONTENT = random.Random(0).randbytes(100_000)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(http, "RETRY", Retry(total=2))


@pytest.fixture
def download(job, server):
    server.files["/w.bin"] = CONTENT

    def download(path="w.bin", *, base=server.url, sha256=None, pinned=None):
        name = path.rpartition("/")[2]
        options = {"is_onnx": name.endswith(".onnx"), "sha256": sha256, "pinned": pinned}
        outputs = web.run(job, WebFileArgs(url=f"{base}/{path}", label=path, name=name, **options))
        files = {name: job.store.read(file) for name, file in outputs["files"].files.items()}
        return files, outputs["pin"].data["pin"]

    return download


def ranges(server):
    return [headers["Range"] for _, headers in server.requests]


def test_a_file_is_stored_and_pinned_with_progress_shown(job, download):
    shown = []
    job.progress = shown.append
    assert download() == ({"w.bin": CONTENT}, f"sha256:{sha256(CONTENT)}")
    assert shown[-1] == "w.bin: 0.1 of 0.1 MB"


def test_a_temporary_fault_is_retried_and_a_permanent_one_is_not(server, download):
    server.faults = [503, 429]
    assert download()[0] == {"w.bin": CONTENT}
    server.requests.clear()
    with pytest.raises(StageError, match=r"cannot download nowhere\.bin: the server answered 404"):
        download("nowhere.bin")
    assert len(server.requests) == 1


def test_a_broken_transfer_goes_on_for_as_long_as_it_gets_further(server, download):
    server.faults = [("cut", 10_000)] * 4
    assert download()[0] == {"w.bin": CONTENT}
    assert ranges(server) == [None, "bytes=10000-", "bytes=20000-", "bytes=30000-", "bytes=40000-"]


@pytest.mark.parametrize("later", [CONTENT, CONTENT[::-1]], ids=["same", "changed"])
def test_a_later_build_resumes_unless_the_file_has_changed(server, download, later):
    server.faults = [("cut", 60_000), 500, 500]
    with pytest.raises(StageError, match="answered 500"):
        download()
    server.files["/w.bin"] = later
    assert download()[0] == {"w.bin": later}
    assert ranges(server)[-1] == "bytes=60000-"


def test_a_server_that_takes_no_ranges_is_asked_for_the_whole_file(server, download):
    server.takes_ranges = False
    server.faults = [("cut", 10_000)]
    assert download()[0] == {"w.bin": CONTENT}
    server.faults = [("cut", 10_000)] * 9
    with pytest.raises(StageError, match="truncated"):
        download()


def test_content_is_held_to_the_pin_and_to_sha256(download):
    other = sha256(b"other")
    with pytest.raises(StageError, match=r"(?s)has changed since it was pinned.*compile update"):
        download(pinned=f"sha256:{other}")
    with pytest.raises(StageError, match=f"expected {other}\n  found    {sha256(CONTENT)}"):
        download(sha256=other)


def test_external_data_comes_along_and_is_pinned_too(server, download, model_files):
    server.files |= {f"/my models/{name}": content for name, content in model_files.items()}
    files, pin = download("my models/net.onnx")
    assert files == model_files
    server.files["/my models/net.onnx_data"] = model_files["net.onnx_data"][::-1]
    with pytest.raises(StageError, match="has changed since it was pinned"):
        download("my models/net.onnx", pinned=pin, sha256=sha256(model_files["net.onnx"]))
    del server.files["/my models/net.onnx_data"]
    with pytest.raises(StageError, match=r'"net\.onnx_data", which my models/net\.onnx needs: .* 404'):
        download("my models/net.onnx")


def test_the_shards_of_an_index_come_along_from_its_own_folder_only(server, download):
    server.files["/m.index.json"] = json.dumps({"weight_map": {"a": "w.bin", "b": "w.bin"}}).encode()
    assert list(download("m.index.json")[0]) == ["m.index.json", "w.bin"]
    server.files["/m.index.json"] = json.dumps({"weight_map": {"a": "../w.bin"}}).encode()
    with pytest.raises(StageError, match="not a shard in its folder"):
        download("m.index.json")


@pytest.mark.parametrize("name", ["net.onnx", "net.safetensors"])
def test_an_error_page_is_never_pinned(server, download, name):
    server.files[f"/{name}"] = b"<html><body>Please sign in</body></html>"
    with pytest.raises(StageError, match="is an HTML page"):
        download(name)


def test_a_user_and_password_in_the_url_are_sent(server, download):
    download(base=server.url.replace("//", "//ann:p%40ss@"))
    assert server.requests[0][1]["Authorization"] == "Basic YW5uOnBAc3M="


def test_a_password_follows_a_redirect_only_within_its_origin(server, download):
    def redirect(request):
        if request.path == "/w.bin":
            return request.answer(302, Location="/moved")
        return request.answer(302, Location=f"{server.url}/my files/w.bin")

    server.files["/my files/w.bin"] = CONTENT
    with servers.Server() as front:
        front.fault = redirect
        assert download(base=front.url.replace("//", "//ann:p%40ss@"))[0] == {"w.bin": CONTENT}
    assert [request.headers["Authorization"] for request in front.requests] == ["Basic YW5uOnBAc3M="] * 2
    assert [headers["Authorization"] for _, headers in server.requests] == [None]


def test_the_proxy_variables_apply(server, download, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    with serving() as proxy:
        proxy.files["/w.bin"] = b"from the proxy"
        monkeypatch.setenv("http_proxy", proxy.url.replace("http://", "ann:p%40ss@"))
        assert download()[0] == {"w.bin": b"from the proxy"}
        assert proxy.requests[0][1]["Proxy-Authorization"] == "Basic YW5uOnBAc3M="
    with pytest.raises(StageError, match=r"the proxy failed: cannot connect \(Connection refused"):
        download()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert download()[0] == {"w.bin": CONTENT}


def test_https_needs_a_certificate_that_is_trusted(download, tmp_path, monkeypatch):
    with servers.nginx(tmp_path / "nginx", tls=True) as address:
        (tmp_path / "nginx/data/cache").mkdir()
        (tmp_path / "nginx/data/cache/w.bin").write_bytes(CONTENT)
        with pytest.raises(StageError, match=r"certificate is not trusted.*SSL_CERT_FILE"):
            download(base=address)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "nginx/cert.pem"))
        assert download(base=address)[0] == {"w.bin": CONTENT}


def test_a_retry_waits_as_long_as_retry_after_says(download):
    with servers.Server() as busy:
        busy.objects["/w.bin"] = CONTENT
        busy.fault = lambda request: len(busy.requests) == 1 and request.answer(429, **{"Retry-After": 1})
        started = time.monotonic()
        assert download(base=busy.url)[0] == {"w.bin": CONTENT}
    assert time.monotonic() - started >= 1


def test_a_content_encoding_is_not_undone(download):
    packed = gzip.compress(CONTENT)
    with servers.Server() as other:
        other.fault = lambda request: request.answer(200, packed, **{"Content-Encoding": "gzip"})
        assert download("w.gz", base=other.url)[0] == {"w.gz": packed}
