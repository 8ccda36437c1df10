import json

import pytest
from huggingface_hub import constants

from modelmake.core.base.errors import StageError
from modelmake.stage_args.download import HubFileArgs, HubPinArgs, HubSnapshotArgs
from modelmake.stages.download import hub


@pytest.fixture(autouse=True)
def hub_on_loopback(server, monkeypatch, tmp_path):
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)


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
