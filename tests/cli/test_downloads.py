"""Commands that take a file also take a URL or a location on the hub."""

import gc
import json

import numpy as np
import onnx
import pytest

import modelmake
from tests.stages.download.server import serving
from tests.stages.onnx.small_models import dense, floats, unary
from tests.stages.plugins.plugin_folders import chain, operators

pytestmark = pytest.mark.slow


def test_run_show_and_plugin_download_their_files(project, tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((1, 3), np.float32))
    project.write("plugins/wave/pattern.py", chain("wave", "Cos"))
    with serving() as server:
        hub, model = server.as_hub(tmp_path / "home"), "hf://acme/net@main/net.onnx"
        server.commit("acme/net", {"net.onnx": unary("Cos").SerializeToString()})
        server.files["/x.npy"] = (tmp_path / "x.npy").read_bytes()
        ran = project.compile("run", model, "-i", f"{server.url}/x.npy?v=1", "--json", **hub)
        assert json.loads(ran.stdout)["outputs"]["output"]["values"] == [[1, 1, 1]]
        (project / "net.onnx").write_bytes(unary("Cos").SerializeToString())
        local, downloaded = (project.compile("show", file, **hub).stdout for file in ("net.onnx", model))
        assert downloaded == local and "output" in local
        project.compile("plugin", "replace", model, "--plugin-dir", "plugins", "--verify", "off", **hub)
        assert operators(onnx.load(project / "replaced.onnx")) == ["Wave"]
        said = project.compile("show", "hf://acme/net/nte.onnx", status=1, TMPDIR=str(tmp_path), **hub).stderr
        assert 'Did you mean "net.onnx"' in said


def test_a_downloaded_model_keeps_its_file_while_it_lives(project, monkeypatch):
    monkeypatch.setenv("MODELMAKE_CACHE_DIR", str(project.store))
    with serving() as server:
        for operator, value in (("Cos", 1), ("Sin", 0)):
            server.files["/net.onnx"] = unary(operator).SerializeToString()
            model = modelmake.load(f"{server.url}/net.onnx")
            assert model.as_cpu()(np.zeros((1, 3), np.float32))[0].tolist() == [[value] * 3]
    path = model.path
    del model
    gc.collect()
    assert not path.parent.exists()


def test_an_openvino_model_is_downloaded_with_its_weights(project):
    onnx.save(dense(1), project / "net.onnx")
    np.save(project / "x.npy", floats(2, 32))
    project.rules('engine("ir", "net.onnx", backend="openvino")')
    project.build(verify="off")
    with serving() as server:
        server.files |= {f"/{path.name}": path.read_bytes() for path in (project / "build/ir").iterdir()}
        models = ("ir", f"{server.url}/model.xml?v=1")
        local, downloaded = (project.compile("run", model, "-i", "x.npy").stdout for model in models)
    assert downloaded == local


def test_a_folder_on_the_hub_is_no_file(project, tmp_path):
    with serving() as server:
        server.commit("acme/net", {"onnx/net.onnx": b"model"})
        hub = server.as_hub(tmp_path / "home")
        said = project.compile("show", "hf://acme/net/onnx", status=1, TMPDIR=str(tmp_path), **hub).stderr
    assert "hf://acme/net/onnx is a folder" in said and '"onnx/net.onnx"' in said
