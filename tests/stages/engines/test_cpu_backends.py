"""The backends that take ONNX and run here."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest

import modelmake
from tests.projects import search
from tests.stages.onnx import classifier
from tests.stages.onnx.small_models import floats, parse, run, unary

needs_openvino = pytest.mark.skipif(not find_spec("openvino"), reason='needs the extra "openvino"')
both = pytest.mark.parametrize("backend", ["onnxruntime", pytest.param("openvino", marks=needs_openvino)])
FILES = {"onnxruntime": ["model.ort"], "openvino": ["model.bin", "model.xml"]}


def build(project, backend, model=None, **keywords):
    if model:
        project.write("net.onnx", model.SerializeToString())
    project.rules(f'engine("fast", "net.onnx", backend={backend!r}, **{keywords!r})')
    project.build()
    return modelmake.load("fast", project.root)


@both
def test_it_is_verified_loads_and_follows_its_weights(project, backend):
    classifier.set_up(project)
    project.rules(f"""
        net = onnx_file("net", "net.onnx", metadata={{"classes": "a & <b> 10"}})
        engine("fast", net, backend={backend!r})
    """)
    report = project.build("fast", require_verified=True)
    assert list(project.output("fast")) == ["manifest.json", *FILES[backend]]
    assert report.targets["fast"]["path"] == f"build/fast/{FILES[backend][-1]}"
    assert all(str(project.root.parent).encode() not in data for data in project.output("fast").values())
    assert project.build("fast").statuses["fast"] == "fresh"

    image = floats(5, 3, 8, 8)
    for seed in (0, 1):
        classifier.set_up(project, **classifier.weights(seed))
        assert project.build("fast").ran("engine") == ["fast"] * seed
        model = modelmake.load("fast", project.root)
        (logits, label), expected = model(image=image), run(project / "net.onnx", image=image)
        np.testing.assert_allclose(logits, expected["logits"], atol=1e-5)
        assert label.tolist() == expected["label"].tolist()
    assert "(image: float32[batch,3,8,8]) -> (logits: float32[batch,10], label: int64[batch])" in repr(model)
    assert model.metadata == {"classes": "a & <b> 10"}


@both
def test_ranges_fix_or_bound_a_dimension_and_cut_inherited_samples(project, backend):
    classifier.set_up(project)
    project.rules(f"""
        net = onnx_file("net", "net.onnx", samples="data/*.npz")
        engine("one", net, backend={backend!r}, ranges={{"batch": 1}})
        engine("few", net, backend={backend!r}, ranges={{"batch": (2, 5)}})
    """)
    project.build(require_verified=True)
    assert project.manifest("one")["inputs"][0]["shape"] == [1, 3, 8, 8]
    verification = project.manifest("few")["verification"]
    assert verification["data"] == "samples"
    assert {2, 5} <= set(verification["sizes"]["batch"]) <= {2, 3, 4, 5}
    with pytest.raises(ValueError, match=r"must be float32\[1,3,8,8\]"):
        modelmake.load("one", project.root)(floats(2, 3, 8, 8))


@both
def test_odd_interfaces_keep_their_names_and_types(project, backend):
    text = """g (float[n,3] unused, int64[n] ids, bool[n] keep, float gain, uint8[?] "a/b:0")
        => (float[n] y, float[n] same, int64[n] ids, bool[n] flipped, float twice, float[?] pixels) {
        g = Gather(table, ids)
        y = Where(keep, g, gain)
        same = Identity(y)
        flipped = Not(keep)
        twice = Add(gain, gain)
        pixels = Cast<to=1>("a/b:0")
    }"""
    model = build(project, backend, parse(text, table=np.float32([10, 20, 30])))
    results = model(floats(2, 3), [2, 0], [True, False], np.float32(1.5), np.uint8([255]))
    assert [r.tolist() for r in results] == [[30, 1.5], [30, 1.5], [2, 0], [False, True], 3, [255]]


@both
def test_local_functions_and_bfloat16(project, backend):
    text = """g (bfloat16[n] x) => (bfloat16[n] y) {
        wide = Cast<to=1>(x)
        doubled = local.Twice(wide)
        y = Cast<to=16>(doubled)
    }
    <domain: "local", opset_import: ["": 18]>
    Twice (a) => (b) { b = Add(a, a) }"""
    (y,) = build(project, backend, parse(text, domains={"local": 1}))(np.float32([1.5, -3e30]))
    assert y.dtype.name == "bfloat16"
    np.testing.assert_allclose(y.astype(np.float32), [3, -6e30], rtol=1e-2)


@both
def test_ties_are_no_false_alarm(project, backend):
    text = """g (float[n,64] x) => (float[n,5] top, int64[n,5] which) {
        r = Round(x)
        top, which = TopK(r, k)
    }"""
    build(project, backend, parse(text, k=np.int64([5])))
    assert project.manifest("fast")["verification"]["status"] == "passed"


@both
def test_a_quantized_source_is_held_to_a_cosine(project, backend):
    classifier.set_up(project)
    project.rules(f"""
        small = quantize("small", "net.onnx", mode="int8", calibration="data/*.npz", samples="data/*.npz")
        engine("fast", small, backend={backend!r})
    """)
    project.build("fast", require_verified=True)
    assert project.manifest("fast")["verification"]["cosine"] > 0.999


@both
def test_an_unknown_operator_or_dimension_is_named(project, backend):
    project.write("net.onnx", unary("acme.Mystery", domains={"acme": 1}).SerializeToString())
    project.rules(f'engine("fast", "net.onnx", backend={backend!r})')
    error = project.failure()
    assert "Mystery" in error and "plugins=" in error
    project.rules(f'engine("fast", "net.onnx", backend={backend!r}, ranges={{"bacth": (1, 2)}})')
    assert 'Did you mean "batch"?' in project.failure()


def test_an_ort_file_has_fused_nodes(project):
    classifier.set_up(project)
    build(project, "onnxruntime")
    serialized = project.path("fast", "model.ort").read_bytes()
    assert serialized[4:8] == b"ORTM"
    assert b"FusedConv" in serialized and b"Nchwc" not in serialized


def test_a_library_of_operators_is_loaded_with_the_model(project):
    from onnxruntime_extensions import get_library_path

    text = "g (float[n,2] x) => (float[n,2] low, float[n,2] high) { low, high = ai.onnx.contrib.NegPos(x) }"
    model = parse(text, domains={"ai.onnx.contrib": 1})
    loaded = build(project, "onnxruntime", model, plugins=get_library_path())
    assert project.manifest("fast")["verification"]["status"] == "passed"
    assert [r.tolist() for r in loaded(np.float32([[-1, 2]]))] == [[[-1, 0]], [[0, 2]]]
    assert "backend: onnxruntime" in project.compile("show", "fast").stdout


@needs_openvino
def test_an_engine_that_differs_from_its_source_fails(project):
    """OpenVINO's CPU computes 64-bit integers in 32 bits."""
    text = "g (int64[n] x) => (int64[n] y) { y = Mul(x, big) }"
    project.write("net.onnx", parse(text, big=np.int64([1 << 40])).SerializeToString())
    project.rules('engine("fast", "net.onnx", backend="openvino")')
    assert 'output "y" differs from the source' in project.failure()
    assert not (project / "build/fast").exists()


@needs_openvino
def test_float16_halves_the_weights(project):
    classifier.set_up(project)
    sizes = []
    for precision in ("fp32", "fp16"):
        build(project, "openvino", precision=precision, samples="data/*.npz")
        sizes.append(project.path("fast", "model.bin").stat().st_size)
    assert sizes[1] < 0.55 * sizes[0]
    assert project.manifest("fast")["verification"]["cosine"] > 0.9999
    project.edit("rules/main.py", "backend=", "min_cosine=1, backend=")
    assert "min_cosine is 1" in project.failure()


@needs_openvino
@pytest.mark.parametrize("in_branch", [False, True])
def test_openvino_keeps_in_float32_what_float16_cannot_hold(project, in_branch):
    from modelmake.runtime.openvino import import_openvino

    body = "s = Mul(h, h)\n u = MatMul(s, tiny)\n e = Add(u, eps)\n n = Log(e)"
    if in_branch:
        body = f"""total = ReduceL1<keepdims=0>(x)\n flag = Greater(total, eps)\n z = If(flag) <
            then_branch = yes () => (float[b,32] n) {{ {body} }},
            else_branch = no () => (float[b,32] o) {{ o = Neg(h) }}>"""
    body += f"\n y = MatMul({'z' if in_branch else 'n'}, w)"
    text = f"g (float[b,32] x) => (float[b,32] y) {{ h = MatMul(x, w)\n {body} }}"
    # OpenVINO by itself compresses a constant unless most of it is out of range.
    tiny = np.abs(floats(32, 32)) * np.float32([1e-9] * 8 + [1e-3] * 24)
    model = parse(text, w=floats(32, 32), tiny=tiny, eps=np.array(1e-12, np.float32))
    x = floats(4, 32, seed=1) * np.float32([[100], [100], [1], [0]])
    np.savez(project / "x.npz", x=x[:3])
    build(project, "openvino", model, precision="fp16", samples="x.npz")
    assert "large values" in project.manifest("fast")["float32_nodes"]

    core = import_openvino().Core()
    # Float32 still shows what was stored. Asked for a float16 that it lacks, a processor may use bfloat16.
    precision = "f16" if "FP16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES") else "f32"
    path = project.path("fast", "model.xml")
    compiled = core.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": precision})
    np.testing.assert_allclose(compiled(x)[0], run(model, x=x)["y"], atol=0.5)


@needs_openvino
def test_openvino_files_from_elsewhere_load(tmp_path):
    from modelmake.runtime.openvino import import_openvino

    openvino = import_openvino()
    onnx.save(unary("Neg"), tmp_path / "neg.onnx")
    openvino.save_model(openvino.Core().read_model(tmp_path / "neg.onnx"), tmp_path / "neg.xml")
    model = modelmake.load(tmp_path / "neg.xml")
    assert model(input=np.float32([[1, 2, 3]]))[0].tolist() == [[-1, -2, -3]]
    with pytest.raises(modelmake.UsageError, match="takes no providers"):
        modelmake.load(tmp_path / "neg.xml", providers=["CPUExecutionProvider"])
    (tmp_path / "neg.xml").write_text("<net")
    with pytest.raises(modelmake.ModelmakeError, match=r"cannot load neg\.xml"):
        modelmake.load(tmp_path / "neg.xml")


@needs_openvino
@pytest.mark.skipif(sys.platform != "linux", reason="takes a library away from Linux's loader")
def test_a_check_that_lacks_a_shared_library_is_tried_again(project, tmp_path):
    site, installed = tmp_path / "site-packages", Path(find_spec("openvino").origin).parent.parent
    for folder in (installed / "openvino", *installed.glob("openvino-*.dist-info")):
        shutil.copytree(folder, site / folder.name, copy_function=os.symlink)
    project.write("net.onnx", unary("Exp").SerializeToString())
    project.rules('engine("fast", "net.onnx", backend="openvino")')
    project.compile("build", "--verify", "off", PYTHONPATH=search(site))

    (library,) = site.glob("openvino/libs/libtbb.so*")
    library.rename(site / "away")
    for _ in range(2):
        report = project.compile_json(PYTHONPATH=search(site))
        assert report.ran() == ["fast:verify"]
    verification = project.manifest("fast")["verification"]
    assert verification["status"] == "not run" and library.name in verification["reason"]
    assert report.reason("fast", "verify").startswith("its last run met a fault: ")

    (site / "away").rename(library)
    assert project.compile_json("--require-verified", PYTHONPATH=search(site)).ran() == ["fast:verify"]
