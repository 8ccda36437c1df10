import io
import json
import logging
import os
import time
from email.utils import formatdate
from pathlib import Path
from traceback import format_exception

import pytest
from huggingface_hub import constants, hf_hub_download, scan_cache_dir

from modelmake.core.base.errors import StageError
from modelmake.stage_args.download import HubFileArgs, HubModelArgs, HubPinArgs, HubSnapshotArgs
from modelmake.stages import hub_client
from modelmake.stages.download import hub, hub_model
from modelmake.stages.download.hub_cache import is_intact
from tests import servers
from tests.stages.download.server import serving


@pytest.fixture(autouse=True)
def hub_on_loopback(server, monkeypatch, tmp_path):
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(hub_client, "PAUSES", (0, 0, 0))


def pin(job, revision=None, pinned=None, repository="acme/net"):
    return hub.pin(job, HubPinArgs(repository=repository, revision=revision, pinned=pinned))["pin"]


def fetch(job, name, **options):
    commit = pin(job, **options)
    outputs = hub.file(
        job, HubFileArgs(repository="acme/net", commit=commit, name=name, is_onnx=name.endswith(".onnx"))
    )
    return {name: job.store.read(file) for name, file in outputs["files"].files.items()}


def snapshot(job):
    return list(hub.snapshot(job, HubSnapshotArgs(repository="acme/net", commit=pin(job)))["files"].files)


def test_a_pin_holds_while_the_branch_moves(job, server):
    first = server.commit("acme/net", {"w.bin": b"first"})
    assert pin(job).data == {"pin": first}
    server.commit("acme/net", {"w.bin": b"second"})
    server.commit("acme/net", {"w.bin": b"third"}, branch="next")
    assert fetch(job, "w.bin", pinned=first) == {"w.bin": b"first"}
    assert fetch(job, "w.bin") == {"w.bin": b"second"}
    assert fetch(job, "w.bin", revision="next") == {"w.bin": b"third"}


def test_a_model_comes_with_its_external_data(job, server, model_files):
    server.commit("acme/net", {f"onnx/{name}": content for name, content in model_files.items()})
    assert fetch(job, "onnx/net.onnx") == model_files


def test_damage_in_the_hub_cache_is_downloaded_again(job, server, tmp_path):
    server.commit("acme/net", {"w.bin": b"first"})
    fetch(job, "w.bin")
    next((tmp_path / "hub").glob("*/snapshots/*/w.bin")).write_bytes(b"worst")
    assert fetch(job, "w.bin") == {"w.bin": b"first"}


def test_offline_a_file_comes_from_the_hub_cache(job, server, monkeypatch):
    commit = server.commit("acme/net", {"w.bin": b"first", "v.bin": b"other"})
    fetch(job, "w.bin")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    server.requests.clear()
    assert fetch(job, "w.bin", pinned=commit) == {"w.bin": b"first"}
    with pytest.raises(StageError, match="HF_HUB_OFFLINE is set"):
        fetch(job, "v.bin", pinned=commit)
    assert not server.requests


def test_a_model_comes_with_the_folders_of_its_modules(job, server):
    paths = {"0_Transformer": "Transformer", "1_Dense": "Dense", "2_Normalize": "Normalize"}
    modules = [{"type": f"sentence_transformers.models.{kind}", "path": path} for path, kind in paths.items()]
    small = ["0_Transformer/config.json", "0_Transformer/vocab.txt", "1_Dense/config.json", "modules.json"]
    weights = ["0_Transformer/pytorch_model.bin", "1_Dense/model.safetensors"]
    names = [*small, *weights, "1_Dense/pytorch_model.bin", "onnx/config.json"]
    server.commit("acme/net", dict.fromkeys(names, json.dumps(modules).encode()))
    for with_weights, wanted in ((False, small), (True, small + weights)):
        args = HubModelArgs(repository="acme/net", commit=pin(job), with_weights=with_weights)
        assert set(hub_model.run(job, args)["files"].files) == set(wanted)


def test_a_snapshot_has_one_set_of_weights(job, server):
    index = json.dumps({"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}}).encode()
    wanted = ["config.json", "model-1.safetensors", "model-2.safetensors", "modeling.py", "vocab.txt"]
    others = [
        "README.md",
        "pytorch_model.bin",
        "pytorch_model.bin.index.json",
        "tf_model.h5",
        "onnx/config.json",
    ]
    server.commit(
        "acme/net",
        {name: name.encode() for name in wanted + others} | {"model.safetensors.index.json": index},
    )
    assert snapshot(job) == sorted([*wanted, "model.safetensors.index.json"])


def test_what_is_not_there_is_explained(job, server):
    server.commit("acme/net", {"onnx/model.onnx": b"?"})
    with pytest.raises(StageError, match="hf://acme/nte was not found"):
        pin(job, repository="acme/nte")
    with pytest.raises(StageError, match='has no revision "v9"'):
        pin(job, "v9")
    with pytest.raises(StageError, match=r'no file "model\.onnx"\. Did you mean "onnx/model\.onnx"'):
        fetch(job, "model.onnx")
    with pytest.raises(StageError, match=r'use onnx_file\(\) with "hf://acme/net/onnx/model\.onnx"'):
        snapshot(job)


MODEL = {"config.json": b"{}", "model.safetensors": b"weights", "vocab.txt": b"a"}


def test_a_look_up_is_retried_after_a_fault_or_a_silence(job, server, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.5)
    commit = server.commit("acme/net", MODEL)
    server.faults = [503, "hang", 429]
    assert pin(job).data == {"pin": commit}
    server.faults = [None, 502, 500]
    assert snapshot(job) == sorted(MODEL)
    server.faults = ["hang"] * 4
    with pytest.raises(StageError, match="the hub did not answer in time"):
        pin(job)


def test_a_look_up_waits_until_the_date_that_retry_after_names(job, server):
    server.commit("acme/net", MODEL)
    opens = int(time.time()) + 2
    server.faults, server.error_headers = [429], {"Retry-After": formatdate(opens, usegmt=True)}
    pin(job)
    assert time.time() >= opens


def test_a_file_is_asked_for_again_after_a_5xx(job, server):
    commit = server.commit("acme/net", MODEL)
    server.faults = [None, None, 503]  # The listing and the HEAD request go well.
    assert fetch(job, "vocab.txt", pinned=commit) == {"vocab.txt": b"a"}


def test_what_is_pinned_and_cached_needs_no_request(job, server):
    commit = pin(job, server.commit("acme/net", MODEL))
    first = hub.snapshot(job, HubSnapshotArgs(repository="acme/net", commit=commit))
    server.requests.clear()
    assert hub.snapshot(job, HubSnapshotArgs(repository="acme/net", commit=commit)) == first
    assert fetch(job, "vocab.txt", pinned=commit.data["pin"]) == {"vocab.txt": b"a"}
    assert server.requests == []


def test_offline_a_cache_that_another_program_filled_serves_this_build_only(job, server, monkeypatch):
    server.commit("acme/net", MODEL)
    faults = []
    job.do_not_cache = faults.append
    pin(job)
    for name in ("config.json", "model.safetensors"):
        hf_hub_download("acme/net", name, revision=pin(job).data["pin"])
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert snapshot(job) == ["config.json", "model.safetensors"] and len(faults) == 1
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    snapshot(job)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert snapshot(job) == sorted(MODEL) and len(faults) == 1


def test_what_we_note_in_the_hub_cache_does_not_disturb_its_client(job, server, tmp_path, monkeypatch):
    first = server.commit("acme/net", MODEL)
    server.commit("acme/other", MODEL)
    snapshot(job)
    (ref := tmp_path / "hub/models--acme--net/refs/main").parent.mkdir()
    ref.write_text(first)
    os.utime(ref, (0, 0))
    second = server.commit("acme/net", {"w.bin": b"second"})
    pin(job)
    pin(job, repository="acme/other")
    assert scan_cache_dir(tmp_path / "hub").warnings == []
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert first in hf_hub_download("acme/net", "vocab.txt")
    assert pin(job).data == {"pin": second}


def test_offline_damage_in_the_hub_cache_is_an_error(job, server, tmp_path, monkeypatch):
    commit = server.commit("acme/net", MODEL)
    Path(hf_hub_download("acme/net", "vocab.txt", revision=commit)).write_bytes(b"b")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(StageError, match=r"vocab\.txt is damaged in the hub's cache"):
        fetch(job, "vocab.txt", pinned=commit)


def test_a_small_file_is_checked_against_the_name_that_git_gives_it(tmp_path):
    (blob := tmp_path / "ce013625030ba8dba906f756967f9e9ca394464a").write_text("hello\n")
    (link := tmp_path / "link").symlink_to(blob)
    assert is_intact(link, None)
    blob.write_text("jello\n")
    assert not is_intact(link, None)


def test_the_hub_is_reached_through_the_proxy_without_asking_the_system(job, server, monkeypatch):
    monkeypatch.setattr("httpx2._utils.getproxies", pytest.fail)
    monkeypatch.setenv("no_proxy", "")
    with serving() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        proxy.commit("acme/net", MODEL)
        assert snapshot(job) == sorted(MODEL)
    assert server.requests == []


def test_a_signed_url_that_the_hub_redirects_to_is_in_no_message(job, server, monkeypatch):
    commit = server.commit("acme/net", MODEL)
    with servers.Server() as front:
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(server.url, front.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        statuses, log = [403, 429], io.StringIO()
        monkeypatch.setattr(logging.getLogger("huggingface_hub"), "handlers", [logging.StreamHandler(log)])
        described = {"X-Repo-Commit": commit, "X-Linked-Etag": "e", "X-Linked-Size": 1}
        front.fault = lambda request: (
            request.answer(302, Location="/cdn?Signature=hush", **described)
            if request.method == "HEAD"
            else request.answer(statuses.pop())
        )
        with pytest.raises(StageError, match="403 Forbidden") as raised:
            fetch(job, "vocab.txt", pinned=commit)
    assert "hush" in front.requests[-1].path and "hush" not in "".join(format_exception(raised.value))
    assert "/cdn" in log.getvalue() and "hush" not in log.getvalue()
