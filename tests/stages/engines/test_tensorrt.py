import os
import shutil
import subprocess
from importlib.util import find_spec

import numpy as np
import pytest

import modelmake
from modelmake.core.inputs import machine
from modelmake.runtime import CannotRunHere
from modelmake.stage_args.engines import TENSORRT_PACKAGES
from tests.projects import REPOSITORY
from tests.stages.onnx import classifier
from tests.stages.onnx.small_models import floats, parse, run, unary

pytestmark = pytest.mark.skipif(
    not any(map(find_spec, TENSORRT_PACKAGES)), reason='needs the extra "tensorrt"'
)
GPU = machine.describe("gpu", os.environ)
needs_gpu = pytest.mark.skipif(not GPU, reason="needs an NVIDIA GPU")
needs_no_gpu = pytest.mark.skipif(bool(GPU), reason="is about a machine without a GPU")
needs_rtx = pytest.mark.skipif(bool(find_spec("tensorrt")), reason="is about TensorRT-RTX")

PLUGIN = "plugins/normalize/tensorrt_plugin.py"
NORMALIZED = """g (float[batch,4] x) => (float[batch,4] y) {
    centered = Sub(x, mean)
    scaled = Div(centered, std)
    y = MatMul(scaled, w)
}"""


def declare(project, source='"net.onnx"', before="", **keywords):
    keywords = {"ranges": {"batch": (1, 8)}} | keywords
    project.rules(f'{before}\nengine("trt", {source}, backend="tensorrt", **{keywords!r})')


def with_plugin(project, **keywords):
    shutil.copytree(
        REPOSITORY / "models/plugins/normalize", project / "plugins/normalize", dirs_exist_ok=True
    )
    weights = {"mean": np.array(4.5, np.float32), "std": np.array(6.25, np.float32), "w": floats(4, 4)}
    project.write("net.onnx", parse(NORMALIZED, **weights).SerializeToString())
    declare(project, '"fused"', 'replace_plugins("fused", "net.onnx", plugin_dir="plugins")', **keywords)


@needs_no_gpu
def test_without_a_gpu_it_is_built_and_reported_as_not_run(project):
    classifier.set_up(project)
    declare(project, ranges={"batch": (1, 4, 32)})
    assert "not run: a TensorRT engine needs an NVIDIA GPU" in project.compile("build").stdout
    manifest = project.manifest("trt")
    assert manifest["verification"]["status"] == "not run"
    assert manifest["dimensions"]["batch"] == {"low": 1, "example": 4, "high": 32, "edges": []}
    assert "tensorrt-rtx-cu13-libs" in manifest["tools"]
    assert project.path("trt", "model.engine").read_bytes()[1:4] == b"trt"
    assert project.build().statuses == {"trt": "fresh"}
    assert "needs an NVIDIA GPU" in project.failure(require_verified=True)
    shown = project.compile("show", "trt").stdout
    assert all(words in shown for words in ("float32[batch,3,8,8]", "backend: tensorrt", "batch: 1 to 32"))
    with pytest.raises(CannotRunHere, match="needs an NVIDIA GPU"):
        modelmake.load("trt", project.root)


def test_the_demo_plugin_is_in_the_engine_and_is_tracked_as_code(project):
    with_plugin(project, plugins=[PLUGIN])
    project.build("trt")
    serialized = project.path("trt", "model.engine").read_bytes()
    assert all(part in serialized for part in (b"Normalize", b"demo", np.float32(6.25).tobytes()))

    project.edit(PLUGIN, "class Creator", "# A comment.\nclass Creator")
    assert project.build("trt").ran() == []
    project.write("plugins/normalize/names.py", 'NAME = "Normalize"')
    project.edit(PLUGIN, "\n\nclass Normalize", "from names import NAME\n\nclass Normalize")
    assert "trt:engine" in project.build("trt").ran()
    project.write("plugins/normalize/names.py", 'NAME = "Normalise"')
    error = project.failure("trt")
    assert 'Normalise (version "1", namespace "demo")' in error
    assert project.path("trt", "model.engine").exists()


def test_a_plugin_that_is_lacking_or_broken_is_named(project):
    with_plugin(project)
    error = project.failure("trt")
    assert all(words in error for words in ("Normalize node", "plugins="))
    project.write("broken.py", "raise RuntimeError('no kernel image')")
    project.write("broken.so", "not a library")
    for name, words in (("broken.py", "no kernel image"), ("broken.so", "cannot load the plugin library")):
        with_plugin(project, plugins=name)
        error = project.failure("trt")
        assert words in error and name in error


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_shared_library_is_asked_for_its_plugins_and_is_tracked(project):
    project.write("net.onnx", unary("Relu").SerializeToString())
    declare(project, plugins="libplugins.so")
    for edition in ("first", "second"):
        code = f"""
            #include <stdio.h>
            void setLoggerFinder(void *finder) {{}}
            void *getCreators(int *n) {{ puts("asked, {edition}"); fflush(stdout); *n = 0; return n; }}
        """
        source = project.write("plugins.c", code)
        subprocess.run(["cc", "-shared", "-fPIC", "-o", project / "libplugins.so", source], check=True)
        assert project.build().ran("engine") == ["trt"]
        assert f"asked, {edition}" in (project / "build/.modelmake/logs/trt/engine/log.txt").read_text()


def test_float16_halves_the_weights_around_a_plugin(project):
    sizes = {}
    for precision in ("fp32", "fp16"):
        with_plugin(project, plugins=PLUGIN, precision=precision)
        weights = {"mean": np.array(1, np.float32), "std": np.array(2, np.float32), "w": floats(1024, 1024)}
        project.write("net.onnx", parse(NORMALIZED.replace("4", "1024"), **weights).SerializeToString())
        project.build("trt")
        assert project.manifest("trt")["precision"] == precision
        sizes[precision] = project.path("trt", "model.engine").stat().st_size
    assert sizes["fp16"] < 0.7 * sizes["fp32"]


def test_float16_finds_an_overflow_behind_a_plugin(project):
    with_plugin(project, plugins=PLUGIN, precision="fp16", samples="x.npz")
    text = NORMALIZED.replace("y = MatMul(scaled, w)", "h = MatMul(scaled, w)\n [square] y = Mul(h, h)")
    weights = {"mean": np.array(1, np.float32), "std": np.array(2, np.float32), "w": floats(4, 4)}
    project.write("net.onnx", parse(text, **weights).SerializeToString())
    np.savez(project / "x.npz", x=floats(2, 4) * 1000)
    project.build("trt")
    assert project.manifest("trt")["float32_nodes"] == {"large values": ["square"]}


def test_float16_takes_a_model_that_is_in_float16_already(project):
    project.write("net.onnx", unary("Softmax", "float16[batch,3]").SerializeToString())
    declare(project, precision="fp16")
    project.build()
    assert project.manifest("trt")["inputs"][0]["dtype"] == "float16"


@needs_rtx
def test_architectures_are_in_the_key(project):
    project.write("net.onnx", unary("Relu").SerializeToString())
    declare(project, architectures="sm_86")
    project.build()
    first = project.path("trt", "model.engine").read_bytes()
    declare(project, architectures=["8.6"])
    assert project.build().ran() == []
    declare(project, architectures=["sm_120", "sm_86"])
    assert project.build().ran("engine") == ["trt"]
    assert project.manifest("trt")["architectures"] == ["sm_120", "sm_86"]
    assert project.path("trt", "model.engine").read_bytes() != first
    declare(project, architectures="sm_50")
    assert "It knows sm_75, sm_80" in project.failure()


@needs_rtx
def test_the_advice_for_a_float32_product_on_sm_75_works(project):
    text = "g (float[batch,4] x) => (float[batch,4] y) { y = MatMul(x, w) }"
    project.write("net.onnx", parse(text, w=floats(4, 4)).SerializeToString())
    declare(project, architectures=["sm_75", "sm_86"])
    assert 'Set precision="fp16", or leave sm_75 out' in project.failure()
    declare(project, architectures=["sm_75", "sm_86"], precision="fp16")
    project.build()
    project.write("net.onnx", parse(text, w=floats(4, 4) * 1e6).SerializeToString())
    assert "that node needs float32. So leave sm_75 out" in project.failure()


@pytest.mark.parametrize(
    ("model", "ranges", "words"),
    [
        (unary("Relu"), {}, 'ranges={"batch": (1, 8)}'),
        (unary("Relu", "float[?,3]"), {}, 'ranges={"input[0]": (1, 8)}'),
        (unary("Relu", "double[2,3]"), {}, 'the input "input" is float64'),
        (parse("g (float[3,3] x) => (float y) { [volume] y = Det(x) }"), {}, 'Det node "volume"'),
        (
            parse("g (float[4] x, int64[2] s) => (float[?,?] y) { y = Reshape(x, s) }"),
            {},
            '"s" decide a shape',
        ),
        (
            parse("g (float[n] x) => (float[2,2] y) { y = Reshape(x, s) }", s=np.int64([2, 2])),
            {"n": (1, 8)},
            "cannot build the engine",
        ),
    ],
    ids=["no range", "no name", "float64", "operator", "shape input", "range too wide"],
)
def test_what_cannot_be_built_says_why(project, model, ranges, words):
    project.write("net.onnx", model.SerializeToString())
    declare(project, ranges=ranges)
    assert words in project.failure()


@needs_gpu
@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16"])
def test_on_a_gpu_it_is_verified_and_loads(project, precision):
    classifier.set_up(project)
    declare(project, precision=precision, samples="data/*.npz")
    project.build(require_verified=True)
    image = floats(3, 3, 8, 8)
    logits, _ = modelmake.load("trt", project.root)(image)
    expected = run(project / "net.onnx", image=image)["logits"]
    np.testing.assert_allclose(logits, expected, atol=1e-4 if precision == "fp32" else 2e-2)


@needs_gpu
def test_on_a_gpu_a_wrong_plugin_fails(project):
    with_plugin(project, plugins=PLUGIN)
    project.build("trt", require_verified=True)
    project.edit(PLUGIN, "values - self.mean", "values + self.mean")
    assert 'output "y" differs from the source' in project.failure("trt")
