"""The repository's own project, end to end."""

import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from safetensors.numpy import load_file, save_file

import modelmake
from modelmake import load
from tests.projects import REPOSITORY

pytestmark = pytest.mark.slow


@pytest.fixture
def demo(project):
    for name in ("rules", "models"):
        shutil.copytree(REPOSITORY / name, project / name, dirs_exist_ok=True)
    shutil.copy(REPOSITORY / "modelmake.lock", project.root)
    return project


def run(project, target, array):
    session = onnxruntime.InferenceSession(project.path(target))
    return dict(
        zip(
            [output.name for output in session.get_outputs()],
            session.run(None, {"input": array}),
            strict=True,
        )
    )


def test_resnet_gives_the_top_5_of_the_transformers_model(demo):
    import torch
    from sklearn.datasets import load_sample_images
    from transformers import ResNetForImageClassification

    demo.build("resnet")
    manifest = demo.manifest("resnet")
    assert manifest["inputs"] == [{"name": "input", "dtype": "uint8", "shape": ["batch", 3, 224, 224]}]
    assert (manifest["opsets"], manifest["verification"]["status"]) == ({"ai.onnx": 17}, "passed")

    temple, flower = load_sample_images().images
    images = np.stack([temple[100:324, 100:324], flower[100:324, 200:424], temple[:224, 400:624]]).transpose(
        0, 3, 1, 2
    )
    model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    mean, std = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    for batch in (images[:1], images):
        with torch.no_grad():
            expected = (
                model(torch.from_numpy((batch / np.float32(255) - mean) / std)).logits.softmax(-1).topk(5)
            )
        outputs = run(demo, "resnet", np.ascontiguousarray(batch))
        assert outputs["labels"].tolist() == expected.indices.tolist()
        np.testing.assert_allclose(outputs["scores"], expected.values, atol=1e-5)

    demo.edit("rules/resnet.py", "opset=17", "opset=18")
    assert set(demo.build("resnet").ran()) == {"resnet:convert", "resnet:link", "resnet:verify"}


def test_digits_from_first_build_to_new_weights(demo):
    from models.digits_data import split

    target = "digits-pipeline"
    assert demo.compile_json(target).ran("trace") == ["digits", "digits-head"]
    images, labels = split(held_out=True)
    assert (run(demo, target, images)["labels"][:, 0] == labels).mean() > 0.98
    first = demo.output(target)

    imports = demo.compile("build", target, PYTHONPROFILEIMPORTTIME="1").stderr
    imported = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "modelmake.core.build.build" in imported
    assert imported.isdisjoint({"torch", "onnx", "numpy", "doit", "modelmake.core.worker.pool"})

    (demo / "models/digits.safetensors").touch()
    demo.edit("models/digits.py", "class Digits", "# A comment.\nclass Digits")
    demo.write("models/digits.yaml", "std: 6.0  # moved up\nmean: 4.9\nwidth: 16\n")
    assert set(demo.build(target).statuses.values()) == {"fresh"}

    demo.edit("models/head.py", "logits.softmax", "(2 * logits).softmax")
    assert demo.build(target).ran("trace") == ["digits-head"]
    demo.edit("models/head.py", "(2 * logits).softmax", "logits.softmax")
    reports = [demo.build(target)]
    shutil.rmtree(demo / "build")
    reports += [demo.build(target), demo.clone(share_store=True).build(target)]
    assert [(report.statuses[target], report.ran()) for report in reports] == [("restored", [])] * 3
    assert demo.output(target) == first

    weights = load_file(demo / "models/digits.safetensors")
    save_file(
        weights | {name: -weights[name] for name in ("layers.9.weight", "layers.9.bias")},
        demo / "models/digits.safetensors",
    )
    change = f"models/digits.safetensors: 2 of {len(weights)} tensors changed"
    assert f"will run: {change}" in demo.compile("explain", "digits").stdout
    report = demo.build(target, verify="quick")
    assert (report.ran("trace"), report.reason("digits", "link")) == ([], change)
    assert "accuracy is 0, below the limit of 0.97 (at_least)" in demo.failure(target)

    save_file(weights | {"layers.9.bias": weights["layers.9.bias"] + 1}, demo / "models/digits.safetensors")
    demo.build(target, verify="quick")
    assert {name.partition(":")[2] for name in demo.build(target).ran()} == {"measure", "verify"}
    assert demo.build(target, verify="quick").statuses[target] == "fresh"
    assert demo.output(target) == demo.clean_build(target).output(target) != first

    demo.edit("models/digits.yaml", "4.9", "5.0")
    assert demo.build(target).reason("digits", "trace") == "models/digits.yaml: mean 4.9 → 5.0"


def test_digits_in_int8_loses_at_most_one_point(demo):
    import torch
    import yaml

    from models.digits import Digits
    from models.digits_data import split

    demo.build("digits-int8", "digits-pipeline-tflite")
    assert demo.manifest("digits-int8")["float_operators"] == {}
    images, labels = split(held_out=True)
    eager = Digits(**yaml.safe_load((demo / "models/digits.yaml").read_text())).eval()
    eager.load_state_dict(
        {k: torch.tensor(v) for k, v in load_file(demo / "models/digits.safetensors").items()}
    )
    expected = eager(torch.from_numpy(images)).argmax(1).numpy()
    int8, pipeline = (load(name, demo.root) for name in ("digits-int8", "digits-pipeline-tflite"))
    found = np.array([int8(image[None])[0].argmax() for image in images])
    assert (found == labels).mean() >= (expected == labels).mean() - 0.01
    assert [pipeline(image[None])[1].item() for image in images] == expected.tolist()


def test_a_build_with_no_tflite_target_loads_none_of_its_libraries(demo):
    demo.build("digits")
    assert {"tensorflow", "litert-torch", "ai-edge-litert"}.isdisjoint(demo.manifest("digits")["tools"])
    assert "torch" in demo.manifest("digits")["tools"]


def test_digits_from_export_through_plugins_to_engines(demo):
    pytest.importorskip("tensorrt_rtx_bindings", reason='needs the extra "tensorrt"')
    from models.digits_data import split

    demo.build("digits-ort", "digits-tensorrt")
    images, labels = split(held_out=True)
    assert (modelmake.load("digits-ort", demo.root)(images)[1][:, 0] == labels).mean() > 0.98
    assert b"QuickGelu" in demo.path("digits-ort", "model.ort").read_bytes()
    assert b"Normalize" in demo.path("digits-tensorrt", "model.engine").read_bytes()

    demo.edit("models/plugins/normalize/tensorrt_plugin.py", "CUDA error", "the CUDA error")
    assert demo.build("digits-ort", "digits-tensorrt").ran("engine") == ["digits-tensorrt"]


def test_a_wrong_export_fails_and_the_previous_artifact_stays(demo):
    demo.build("digits-head")
    good = demo.output("digits-head")
    demo.edit("models/head.py", "return scores,", "return scores + 0.01 * torch.compiler.is_exporting(),")
    assert "scores" in demo.compile("build", "digits-head", status=1).stderr
    assert demo.output("digits-head") == good


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_builds_a_project_elsewhere(demo, tmp_path, route):
    """The new environment borrows this one's dependencies, and has only modelmake of its own."""
    import torch

    def call(*argv):
        subprocess.run(list(map(str, argv)), check=True, env=environment, cwd=tmp_path)

    environment = demo.environment(PYTHONPATH="")
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "borrowed.pth").write_text(torch.__path__[0].removesuffix("/torch"))
    pip = [tmp_path / "env/bin/python", "-m", "pip", "--quiet"]
    alone = ["--no-deps", "--no-build-isolation", "--no-index"]
    source = f"git+file://{REPOSITORY}"
    if route == "wheel":
        call(*pip, "wheel", *alone, REPOSITORY)
        (source,) = tmp_path.glob("modelmake-*.whl")
    call(*pip, "install", "--ignore-installed", *alone, source)
    assert (site / "modelmake/py.typed").exists()
    program = tmp_path / "env/bin/compile"
    assert demo.compile_json("digits", program=program, PYTHONPATH="").statuses == {"digits": "built"}
    assert demo.compile_json("digits", program=program, PYTHONPATH="").statuses == {"digits": "fresh"}
    assert demo.compile("report", program=program, PYTHONPATH="").stdout == "wrote build/report.html\n"
