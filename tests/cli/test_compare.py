"""`compile compare`."""

import json
import shutil

import numpy as np
import onnx
import pytest

from modelmake.stages.compare.tensors import Tensor, differences
from tests.rules.classifiers import classifier, held_out, products, scores, weights, write_digits

IMAGES = held_out()[0]


@pytest.fixture
def project(project):
    write_digits(project)
    np.savez(project / "samples.npz", image=IMAGES)
    project.rules("""
        net = onnx_file("net", "net.onnx", samples="samples.npz", gates=[Metric("accuracy", "held-out.npz")])
        engine("vino", net, backend="openvino", tags=["intel"])
    """)
    return project


def compared(project, *arguments):
    return json.loads(project.compile("compare", *arguments, "--json").stdout)["models"]


def test_one_target_is_set_beside_what_it_replaced(project):
    good = project.build("net").targets["net"]
    assert "no other version" in project.compile("compare", "net", status=1).stderr
    onnx.save(classifier(swapped=(3, 8)), project / "net.onnx")
    assert "is out of date" in project.compile("compare", "net", status=1).stderr
    bad = project.build("net").targets["net"]
    # Writing the same files again replaces nothing.
    project.path("net").unlink()
    project.build("net")

    before, now = compared(project, "net")
    assert [(m["size"], m["metrics"]) for m in (before, now)] == [
        (t["size"], t["metrics"]) for t in (good, bad)
    ]
    assert (before["changed_tensors"], before["max_error"]) == ([], 0)
    assert now["changed_tensors"] == ["weight", "bias"]
    assert now["tensors"]["bias"]["max_change"] == pytest.approx(abs(weights()[1] - weights((3, 8))[1]).max())
    old, new = scores(IMAGES), scores(IMAGES, (3, 8))
    assert now["max_error"] == pytest.approx(abs(old - new).max(), rel=1e-4)
    assert now["agreement"]["outputs"]["logits"]["equal_choices"] == np.mean(old.argmax(1) == new.argmax(1))
    rows = [line.split() for line in project.compile("compare", "net").stdout.splitlines()]
    accuracies = [target["metrics"]["accuracy"] for target in (good, bad)]
    change = f"({accuracies[1] - accuracies[0]:+.3g})"
    assert ["accuracy", *(f"{value:.4g}" for value in accuracies), change] in rows
    assert ["tensors", "that", "differ", "2"] in rows


def test_any_mix_of_targets_files_and_folders(project):
    project.build()
    assert [model["name"] for model in compared(project, "net.onnx", "--tag", "intel")] == [
        "net.onnx",
        "vino",
    ]
    assert "leaves no target" in project.compile("compare", "net", "--exclude", "n*", status=2).stderr
    shutil.copytree(project / "build/net", project / "copy")
    model = classifier(batch=4)
    model.graph.initializer[1].raw_data = (weights()[1] + 0.5).tobytes()
    onnx.save(model, project / "[b]shifted.onnx", save_as_external_data=True, location="[b]shifted.onnx.data")
    onnx.save(products(1), project / "other.onnx")

    names = ["net", "copy", "[b]shifted.onnx", "vino", "other.onnx"]
    models = net, copy, shifted, vino, other = compared(project, *names)
    assert [model["name"] for model in models] == names
    assert (copy["size"], copy["metrics"], copy["changed_tensors"]) == (net["size"], net["metrics"], [])
    assert shifted["size"] == sum(file.stat().st_size for file in project.root.glob("*shifted*"))
    assert (shifted["changed_tensors"], shifted["max_error"]) == (["bias"], pytest.approx(0.5, abs=1e-5))
    assert (vino["format"], vino["operators"]["MatMul"]) == ("xml", 1)
    assert copy["max_error"] == 0 <= vino["max_error"] < 1e-4
    assert other["max_error"] is None
    assert other["warnings"][0].startswith("its outputs were not compared")

    # A manifest says nothing of a file that was put in the model's place.
    shutil.copy(project / "other.onnx", project / "copy/model.onnx")
    printed = project.compile("compare", "copy", "[b]shifted.onnx").stdout
    assert "[b]shifted.onnx" in printed and "accuracy" not in printed


def test_files_are_timed_with_no_project(project):
    shutil.rmtree(project / "rules")
    for count in (1, 2):
        onnx.save(products(count), project / f"{count}.onnx")
    _, timed = compared(project, "1.onnx", "2.onnx", "--latency", "--shape", "batch=3")
    latency = timed["latency"]
    assert latency["speedup_spread"][0] < latency["speedup"] < latency["speedup_spread"][1]
    assert (latency["shapes"], timed["operators"], timed["max_error"]) == ({"x0": [3, 128]}, {"MatMul": 2}, 0)

    project.write("cut.onnx", (project / "1.onnx").read_bytes()[:999])
    assert "cut.onnx is damaged" in project.compile("compare", "1.onnx", "cut.onnx", status=2).stderr
    assert "Name a second model" in project.compile("compare", "1.onnx", status=2).stderr


def test_only_tensors_whose_hashes_differ_are_read():
    def tensor(values, known):
        def read():
            reads.append(known)
            return np.float32(values).view(np.uint8)

        return Tensor("float32", (2,), read, known)

    reads = []
    first = {"same": tensor([1, 2], "a"), "changed": tensor([3, 4], "b"), "old name": tensor([5, 6], "c")}
    other = {"same": tensor([1, 2], "a"), "changed": tensor([3, 7], "d"), "new name": tensor([5, 6], "c")}
    assert differences(first, other) == {
        "changed": {"first": "float32[2]", "own": "float32[2]", "max_change": 3}
    }
    assert reads == ["b", "d"]
