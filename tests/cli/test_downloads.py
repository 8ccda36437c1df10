"""Commands that take a file also take a URL or a location on the hub."""

import json

import numpy as np
import onnx
import pytest

from tests.stages.download.server import serving
from tests.stages.onnx.small_models import unary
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
        assert "net.onnx" in project.compile("show", model, **hub).stdout
        project.compile("plugin", "replace", model, "--plugin-dir", "plugins", "--verify", "off", **hub)
        assert operators(onnx.load(project / "replaced.onnx")) == ["Wave"]
        said = project.compile("show", "hf://acme/net/nte.onnx", status=1, TMPDIR=str(tmp_path), **hub).stderr
        assert 'Did you mean "net.onnx"' in said
