import json

import onnx
import pytest
from numpy.testing import assert_array_equal

from modelmake.core.base.errors import UsageError
from tests.stages.download.server import serving, sha256
from tests.stages.onnx.small_models import dense, floats, run

X = floats(2, 32)
FIRST, SECOND = (dense(seed).SerializeToString() for seed in (1, 2))


def pins(project):
    return json.loads((project / "modelmake.lock").read_text())["pins"]


def save_apart(project, seed):
    (project / "weights.bin").unlink(missing_ok=True)
    onnx.save(
        dense(seed),
        project / "net.onnx",
        save_as_external_data=True,
        location="weights.bin",
        size_threshold=0,
    )


def test_external_data_is_a_dependency(project):
    save_apart(project, 1)
    before = (project / "net.onnx").read_bytes()
    project.rules('convert("old", onnx_file("net", "net.onnx"), opset=13)')
    project.build("old", verify="off")
    save_apart(project, 2)
    assert (project / "net.onnx").read_bytes() == before
    assert project.build("old").ran("convert") == []
    assert_array_equal(run(project.path("old"), input=X)["output"], run(dense(2), input=X)["output"])
    (project / "weights.bin").unlink()
    assert '"weights.bin", which is missing' in project.failure()


def test_a_model_that_another_target_makes(project):
    save_apart(project, 1)
    project.rules("""
        made = command("made", ["sh", "-c", "cp {model} {out}/model.onnx && cp {data} {out}/weights.bin"],
                       inputs={"model": "net.onnx", "data": "weights.bin"})
        onnx_file("net", made.file("model.onnx"))
        prefix("renamed", made, "p-")
    """)
    project.build(verify="off")
    save_apart(project, 2)
    project.build(verify="off")
    expected = run(dense(2), input=X)["output"]
    assert_array_equal(run(project.path("net"), input=X)["output"], expected)
    assert_array_equal(run(project.path("renamed"), **{"p-input": X})["p-output"], expected)


def test_a_local_file_is_held_to_sha256(project):
    project.write("NET.ONNX", FIRST)
    project.rules(f'onnx_file("net", "NET.ONNX", sha256="{sha256(FIRST).upper()}")')
    project.build(verify="off")
    project.write("NET.ONNX", SECOND)
    assert f"found    {sha256(SECOND)}" in project.failure()
    assert project.path("net").read_bytes() == FIRST


def test_a_url_is_pinned_at_first_use_and_moved_by_update(project):
    with serving() as server:
        server.files["/net.onnx"] = FIRST
        project.rules(f'onnx_file("net", "{server.url.replace("//", "//ann:secret@")}/net.onnx")')
        project.build(verify="off")
        assert pins(project) == {f"{server.url}/net.onnx": f"sha256:{sha256(FIRST)}"}
        assert b"secret" not in project.output("net")["manifest.json"]

        server.files["/net.onnx"] = SECOND
        assert project.clone(share_store=True).build(verify="off").statuses == {"net": "restored"}
        assert len(server.requests) == 1
        assert "has changed since it was pinned" in project.clone(share_store=False).failure()
        project.compile("update")
        project.build(verify="off")
        assert project.path("net").read_bytes() == SECOND


def test_a_new_sha256_needs_no_update(project):
    with serving() as server:
        for content in (FIRST, SECOND):
            server.files["/net.onnx"] = content
            project.rules(f'onnx_file("net", "{server.url}/net.onnx", sha256="{sha256(content)}")')
            project.build(verify="off")
            assert project.path("net").read_bytes() == content


def test_files_of_one_hub_repository_share_a_pin(project, tmp_path):
    project.rules("""
        onnx_file("short", "hf://operators/kornia.color.Gray")
        onnx_file("long", "hf://kornia/ONNX_models/models/net.onnx")
    """)
    with serving() as server:
        files = {"operators/kornia.color.Gray.onnx": FIRST, "models/net.onnx": SECOND}
        commit = server.commit("kornia/ONNX_models", files)
        hub = {"HF_ENDPOINT": server.url, "HF_HOME": str(tmp_path / "hub"), "HF_HUB_DISABLE_TELEMETRY": "1"}
        project.compile("build", "--verify", "off", **hub)
        server.requests.clear()
        assert project.clone(share_store=True).compile_json("--verify", "off", **hub).ran() == []
        assert not server.requests
    assert pins(project) == {"hf://kornia/ONNX_models": commit}
    assert (project.path("short").read_bytes(), project.path("long").read_bytes()) == (FIRST, SECOND)


@pytest.mark.models
def test_a_model_from_the_real_hub(project):
    project.rules('onnx_file("net", "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx")')
    project.build(require_verified=True)
    assert [value["name"] for value in project.manifest("net")["outputs"]] == ["last_hidden_state"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ('"nowhere.onnx"', "nowhere.onnx"),
        ("None", "location must be a path"),
        ('"hf://acme/net"', r"must be like .*\nFor a PyTorch model"),
        ('"s3://bucket/net.onnx"', 'cannot be read from "s3://"'),
        ('"https:///net.onnx"', "it has no host"),
        ('"net.onnx", sha256="abc"', "64 hexadecimal digits"),
    ],
)
def test_bad_locations_are_refused_where_they_stand(project, arguments, message):
    project.rules(f'onnx_file("net", {arguments})')
    with pytest.raises(UsageError, match=rf'onnx_file "net" \(rules/main\.py:2\): .*{message}'):
        project.attempt()
