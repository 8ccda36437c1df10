import json
import shutil

import pytest

from tests.stages.download.server import serving
from tests.stages.onnx.small_models import floats, parse
from tests.stages.tflite.tiny import WORDS, save_tokenizer

pytestmark = pytest.mark.slow

COMMIT = "c0" * 20


def publish(server, name, files):
    """What the hub answers about a data set whose files are all at its top."""
    info = {"id": name, "sha": COMMIT, "siblings": [{"rfilename": file} for file in files]}
    tree = [{"type": "file", "path": file, "size": len(text), "oid": COMMIT} for file, text in files.items()]
    api = f"/api/datasets/{name}"
    answers = {api: info, f"{api}/revision/{COMMIT}": info, f"{api}/tree/{COMMIT}": tree}
    server.files |= {path: json.dumps(answer).encode() for path, answer in answers.items()}
    server.files |= {f"/datasets/{name}/resolve/{COMMIT}/{file}": text for file, text in files.items()}


def test_a_data_set_on_the_hub_is_pinned_and_read_once(project):
    model = parse(
        """g (int64[batch,seq] input_ids) => (float[batch,seq,32] y) {
            embedded = Gather(table, input_ids)
            y = MatMul(embedded, w)
        }""",
        table=floats(len(WORDS), 32),
        w=floats(32, 32),
    )
    project.write("net.onnx", model.SerializeToString())
    save_tokenizer(project / "tokenizer")
    project.rules("""
        for name, data in {"small": "acme/reviews", "typo": "acme/revews"}.items():
            quantize(name, "net.onnx", calibration=data, calibration_split="test", preprocessor="./tokenizer")
    """)
    with serving() as server:
        texts = {"train.jsonl": b'{"text": "bad"}\n', "test.jsonl": b'{"text": "it is a good , good film"}\n'}
        publish(server, "acme/reviews", texts)
        hub = server.as_hub(project / ".cache/huggingface") | {"HF_HUB_DISABLE_TELEMETRY": "0"}
        server.files["/api/agent-harnesses"] = b"{}"  # The client saves this in HF_HOME.
        project.compile("build", "small", **hub)
        assert (
            "was not found, and the project has no such path"
            in project.compile("build", "typo", status=1, **hub).stderr
        )
        assert 9 in project.manifest("small")["verification"]["sizes"]["seq"]
        assert json.loads((project / "modelmake.lock").read_text())["pins"] == {
            "hf://datasets/acme/reviews": COMMIT
        }
        server.requests.clear()
        shutil.rmtree(project / ".cache")
        said = project.clone(share_store=False).compile("build", "small", "--offline", status=1, **hub).stderr
        assert "acme/reviews must be read from the hub, but --offline was given" in said
        assert project.clone(share_store=True).compile_json("small", **hub).ran() == []
        assert server.requests == []
