import json

import numpy as np
import onnx
import pytest
import yaml

from modelmake.stage_args.onnx import LinkArgs, WeightTable
from modelmake.stages.onnx import link
from tests.stages.onnx.small_models import dense, floats, import_model, run
from tests.stages.plugins.plugin_folders import ALPHA, QUICK_GELU, chain, gate, gated, graph, operators

ARGUMENTS = ("nets/model.onnx", "--plugin-dir", "plugins")


@pytest.fixture
def folder(project):
    """No project: just a model, and plugins."""
    (project / "rules").rmdir()
    body = "h = MatMul(x, w)\n" + gated("h", "a") + gated("a", "b") + "y = Sin(b)"
    project.write("nets/model.onnx", graph(body, w=floats(4, 4), alpha=ALPHA).SerializeToString())
    project.write("plugins/gate/pattern.py", gate(**QUICK_GELU))
    project.write("plugins/wave/pattern.py", chain("wave", "Sin"))
    project.write("plugins/flip/pattern.py", chain("flip", "Neg"))
    return project


def test_list_then_match_then_review_then_replace(folder):
    listed = folder.compile("plugin", "list", *ARGUMENTS).stdout
    assert listed.split() == ["flip", "Flip", "0", "gate", "QuickGelu", "2", "wave", "Wave", "1"]
    assert not (folder / "nets/config.yaml").exists()

    folder.compile("plugin", "match", *ARGUMENTS, "--include", "gate", "flip")
    (config,) = yaml.safe_load_all((folder / "nets/config.yaml").read_text())
    del config["instances"][0]
    folder.write("nets/config.yaml", yaml.safe_dump(config))

    assert "verification: gate ×1" in folder.compile("plugin", "replace", *ARGUMENTS).stdout
    replaced = folder / "nets/replaced.onnx"
    assert operators(onnx.load(replaced)) == ["MatMul", "Mul", "Sigmoid", "Mul", "QuickGelu", "Sin"]
    x = floats(2, 4)
    np.testing.assert_allclose(run(replaced, x=x)["y"], run(folder / "nets/model.onnx", x=x)["y"], atol=1e-6)
    assert sorted(path.name for path in folder.root.iterdir()) == ["nets", "plugins"]


def test_a_wrong_plugin_writes_nothing(folder, tmp_path):
    folder.write("plugins/gate/pattern.py", gate("2 * alpha.values.item()", **QUICK_GELU))
    arguments = ("-C", folder.root, "plugin", "replace", *ARGUMENTS, "-o", "out/fused.onnx")
    error = folder.compile(*arguments, status=1, cwd=tmp_path, TMPDIR=str(tmp_path)).stderr
    assert "differs from the source" in error
    assert not (folder / "out").exists()
    assert list(tmp_path.glob("modelmake-*/**/rejected/inputs.npz"))

    folder.compile(*arguments, "--verify", "off", cwd=tmp_path)
    assert operators(onnx.load(folder / "out/fused.onnx")) == ["MatMul", "QuickGelu", "QuickGelu", "Wave"]


def test_a_missing_model_is_bad_usage(folder, tmp_path):
    (tmp_path / "temporary").mkdir()
    arguments = ("plugin", "list", "nets/modle.onnx", "--plugin-dir", "plugins")
    error = folder.compile(*arguments, status=2, TMPDIR=str(tmp_path / "temporary")).stderr
    assert 'nets/modle.onnx does not exist. Did you mean "model.onnx"?' in error
    assert not list((tmp_path / "temporary").iterdir())


def test_external_data_is_named_after_the_output(job, tmp_path):
    source = import_model(job, dense(0))
    args = {
        "graph": source["graph"],
        "weights": [WeightTable(slots=source["slots"])],
        "metadata": {},
        "extras": None,
    }
    files = link.run(job, LinkArgs(**args, external_data=True, file_name="replaced.onnx"))["model"].files
    assert list(job.store.extract(files, tmp_path)) == ["replaced.onnx", "replaced.onnx.data"]
    x = floats(1, 32)
    np.testing.assert_array_equal(
        run(tmp_path / "replaced.onnx", input=x)["output"], run(dense(0), input=x)["output"]
    )


def test_a_match_is_written_if_replace_would_take_it_from_a_config(folder):
    folder.write("plugins/gate/pattern.py", gate("1.702", **QUICK_GELU))
    folder.compile("plugin", "match", *ARGUMENTS, "--include", "gate")
    assert len(yaml.safe_load((folder / "nets/config.yaml").read_text())["instances"]) == 2


def test_the_commands_use_the_remote_cache(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("MODELMAKE_REMOTE", str(tmp_path / "remote"))
    colleague = folder.clone(share_store=False)
    for machine in (folder, colleague):
        machine.compile("plugin", "match", *ARGUMENTS)
    records = [json.loads(path.read_bytes())["body"] for path in colleague.store.glob("v1/records/*/*")]
    assert records and all(record["lazy"] for record in records)
    assert (colleague / "nets/config.yaml").read_text() == (folder / "nets/config.yaml").read_text()
