"""Builds that use the hub, through the real command and the hub's real client."""

import json
import shutil

import hf_xet
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.stages.onnx.small_models import dense, floats, run

pytestmark = pytest.mark.slow

CODE = """
from transformers import PreTrainedConfig, PreTrainedModel
from torch import nn

from .constants import OFFSET

class OwnConfig(PreTrainedConfig):
    model_type = "own"

class OwnModel(PreTrainedModel):
    config_class = OwnConfig

    def __init__(self, config):
        super().__init__(config)
        self.fc = nn.Linear(2, 2, bias=False)
        self.post_init()

    def forward(self, x):
        return self.fc(x) + OFFSET
"""


@pytest.fixture
def hub(server, tmp_path):
    return server.as_hub(tmp_path / "home")


def pins(project):
    return json.loads((project / "modelmake.lock").read_text())["pins"]


@pytest.mark.parametrize("in_xet", [["net.onnx", "net.onnx_data"], ["net.onnx_data"]], ids=["both", "data"])
def test_a_model_with_a_data_file_comes_through_xet(project, server, hub, model_files, tmp_path, in_xet):
    commit = server.commit("acme/net", model_files)
    for name in in_xet:
        (described,) = hf_xet.hash_files([str(tmp_path / "saved" / name)])
        server.move_to_xet(f"/acme/net/resolve/{commit}/{name}", described.hash)
    cached = tmp_path / f"home/hub/models--acme--net/snapshots/{commit}/net.onnx"
    project.rules('onnx_file("net", "hf://acme/net@main/net.onnx")')
    project.compile("build", "--verify", "off", HF_HUB_DISABLE_XET="0", **hub)
    assert cached.with_name("net.onnx_data").resolve().is_relative_to(tmp_path / "home/hub/blobs")
    # What hf_xet's native code opened is no input.
    (tmp_path / "home").rename(tmp_path / "away")
    assert project.compile_json("--verify", "off", **hub).ran() == []
    (tmp_path / "away").rename(tmp_path / "home")

    for name in model_files:
        (project / name).symlink_to(cached.with_name(name))
    project.rules(f'onnx_file("path", "{cached}"); onnx_file("link", "net.onnx")')
    project.build(verify="off")
    x = floats(2, 32)
    for target in ("net", "path", "link"):
        assert_array_equal(run(project.path(target), input=x)["output"], run(dense(1), input=x)["output"])

    (blob := cached.with_name("net.onnx_data").resolve()).rename(tmp_path / "elsewhere")
    blob.symlink_to(tmp_path / "elsewhere")
    assert "a link that leads outside" in project.failure(force=True)


def test_files_of_models_and_data_sets_in_each_spelling(project, server):
    """The hub's cache is inside the workspace, as CI systems want it, and is no input."""
    hub = server.as_hub(project / ".cache/huggingface")
    main = server.commit("datasets/acme/texts", {"en/a.txt": b"main"})
    proposed = server.commit("datasets/acme/texts", {"en/a.txt": b"proposed"}, branch="refs/pr/3")
    tagged = server.commit("acme/net", {"LICENSE": b"tagged"}, branch="v1")
    project.write(
        "x.py",
        "def join(out, **files): (out / 'f').write_text(' '.join(p.read_text() for p in files.values()))",
    )
    inputs = {
        "a": "hf://datasets/acme/texts/en/a.txt",
        "b": "hf://datasets/acme/texts@refs/pr/3/en/a.txt",
        "c": "hf://acme/net@v1/LICENSE",
        "d": "hf://acme/net/LICENSE@v1",
    }
    project.rules(f'custom("all", "x.py:join", inputs={inputs})')
    project.compile("build", **hub)
    assert project.path("all", "f").read_text() == "main proposed tagged tagged"
    assert pins(project) == {
        "hf://acme/net@v1": tagged,
        "hf://datasets/acme/texts": main,
        "hf://datasets/acme/texts@refs/pr/3": proposed,
    }
    assert project.compile_json(**hub).ran() == []
    shutil.rmtree(project / ".cache")
    assert project.compile_json(**hub).ran() == []


def test_config_weights_and_samples_from_the_hub(project, server, hub, tmp_path):
    from safetensors.numpy import save

    weight, x = floats(3, 2), floats(5, 2)
    np.savez(tmp_path / "x.npz", input=x)
    config = b"in_features: 2\nout_features: 3\nbias: false\n"
    server.commit("acme/net", {"config.yaml": config, "w.safetensors": save({"weight": weight})}, branch="v1")
    server.commit("datasets/acme/rows", {"x.npz": (tmp_path / "x.npz").read_bytes()})
    project.rules("""
        export("net", model="torch.nn:Linear", inputs={"input": "float32[batch,2]"},
               config="hf://acme/net@v1/config.yaml", weights="hf://acme/net@v1/w.safetensors",
               samples="hf://datasets/acme/rows@main/x.npz")
    """)
    project.compile("build", "--require-verified", **hub)
    assert_allclose(*run(project.path("net"), input=x).values(), x @ weight.T, rtol=1e-5)
    assert 5 in project.manifest("net")["verification"]["sizes"]["batch"]


def test_a_line_of_a_models_own_code_is_named_by_its_file(project, hub):
    from safetensors.numpy import save

    classes = {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}
    project.write("net/config.json", json.dumps({"model_type": "own", "auto_map": classes}))
    project.write("net/own.py", CODE.replace("+ OFFSET", "+ (OFFSET if x.sum() > 0 else 0)"))
    project.write("net/constants.py", "OFFSET = 1")
    project.write("net/model.safetensors", save({"fc.weight": floats(2, 2)}))
    project.rules('export("net", model="net", inputs={"x": "float32[b,2]"}, trust_remote_code=True)')
    assert " own.py:18: return self.fc(x)" in project.compile("build", status=1, **hub).stderr


def test_code_from_another_repository_is_pinned(project, server, hub):
    from safetensors.numpy import save

    def publish(offset):
        return server.commit("acme/code", {"own.py": CODE.encode(), "constants.py": b"OFFSET = %d" % offset})

    def offset(built):
        return next(iter(run(built.path("net"), x=np.zeros((1, 2), np.float32)).values())).tolist()

    classes = {"AutoConfig": "acme/code--own.OwnConfig", "AutoModel": "acme/code--own.OwnModel"}
    config = json.dumps({"model_type": "own", "architectures": ["OwnModel"], "auto_map": classes}).encode()
    model = server.commit(
        "acme/net", {"config.json": config, "model.safetensors": save({"fc.weight": floats(2, 2)})}
    )
    first = publish(1)
    project.rules(
        'export("net", model="hf://acme/net", inputs={"x": "float32[b,2]"}, trust_remote_code=True)'
    )
    project.write("modelmake.lock", json.dumps({"format": 1, "pins": {"hf://acme/net": model}}))
    said = project.compile("build", "--locked", status=1, **hub).stderr
    assert "no pin for the code of hf://acme/net, which is in hf://acme/code" in said
    assert not [path for path, _ in server.requests if path.endswith(".py")]
    project.compile("build", "--verify", "off", **hub)
    assert pins(project)["code of hf://acme/net"] == f"{first} acme/code"
    assert project.manifest("net")["sources"]["downloads"] == pins(project)

    second = publish(2)
    server.requests.clear()
    clone = project.clone(share_store=False)
    clone.compile("build", "--offline", "--locked", "--verify", "off", **hub)
    assert server.requests == [] and offset(clone) == [[1, 1]]
    assert clone.output("net") == project.output("net")

    project.compile("update", **hub)
    assert pins(project)["code of hf://acme/net"] == f"{second} acme/code"
    project.compile("build", "--locked", "--verify", "off", **hub)
    assert offset(project) == [[2, 2]]
    shutil.rmtree(hub["HF_HOME"])
    assert project.compile_json("--verify", "off", **hub).ran() == []


def test_code_from_another_repository_cannot_be_named_past_the_lock_file(project, server, hub):
    from safetensors.numpy import save

    server.commit("acme/code", {"own.py": CODE.encode(), "constants.py": b"OFFSET = 1"})
    classes = {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}
    project.write("net/config.json", json.dumps({"model_type": "own", "auto_map": classes}))
    project.write("net/own.py", CODE)
    project.write("net/constants.py", "OFFSET = 1")
    project.write("net/model.safetensors", save({"fc.weight": floats(2, 2)}))
    config = {"auto_map": {"AutoModel": "acme/code--own.OwnModel"}}
    project.rules(
        f'export("net", model="net", config={config}, inputs={{"x": "float32[b,2]"}}, trust_remote_code=True)'
    )
    assert "acme/code, which cannot be pinned" in project.compile("build", status=1, **hub).stderr
    assert server.requests == []


def test_another_kind_of_cache_is_refused_before_the_weights_are_downloaded(project, server, hub):
    config = json.dumps({"model_type": "rwkv", "architectures": ["RwkvForCausalLM"]}).encode()
    server.commit("acme/net", {"config.json": config, "model.safetensors": b"weights"})
    project.rules('export("net", model="hf://acme/net", task="text-generation-with-past")')
    assert "RwkvForCausalLM (rwkv) cannot be" in project.compile("build", status=1, **hub).stderr
    assert {path.rpartition("/")[2] for path, _ in server.requests if "/resolve/" in path} == {"config.json"}


def test_init_reads_the_task_from_the_hub_without_the_weights(project, server, hub):
    modules = json.dumps([{"type": "sentence_transformers.models.Transformer", "path": ""}]).encode()
    server.commit(
        "acme/net", {"config.json": b"{}", "modules.json": modules, "model.safetensors": b"weights"}
    )
    project.compile("init", "hf://acme/net", **hub)
    assert 'task="sentence-similarity"' in (project / "rules/net.py").read_text()
    assert not [path for path, _ in server.requests if path.endswith(".safetensors")]

    said = project.compile("init", "hf://acme/other", **hub).stderr
    assert "rules/other.py has no task=" in said and "hf://acme/other was not found" in said
    assert 'export("other", model="hf://acme/other")' in (project / "rules/other.py").read_text()
