import numpy as np
import pytest

from modelmake.stages.tflite import environment
from tests.stages.onnx.small_models import dense, floats, parse, run, unary
from tests.stages.tflite.litert import call, edges, operators

pytestmark = pytest.mark.slow


def test_names_order_dtypes_and_layout_survive_onnx2tf(project):
    model = parse(
        """g (float[batch,3,4,6] x, int64[batch,2] ids, uint8[1] unused)
           => (float[batch,5,4,6] features, int64[batch,2] doubled, float total, int64[batch,2] ids) {
            features = Conv(x, w)
            doubled = Add(ids, ids)
            total = ReduceSum<keepdims=0>(features)
        }""",
        w=floats(5, 3, 1, 1),
    )
    model.graph.input[0].name = model.graph.node[0].input[0] = "image/0:1"
    project.write("net.onnx", model.SerializeToString())
    project.rules("""
        tflite("first", "net.onnx", shapes={"batch": 2})
        tflite("last", "net.onnx", shapes={"batch": 2}, layout="nhwc")
    """)
    project.build()
    outputs = ["features:float32[2,5,4,6]", "doubled:int64[2,2]", "total:float32[]", "ids:int64[2,2]"]
    assert edges(project, "first") == [
        ["image/0:1:float32[2,3,4,6]", "ids:int64[2,2]", "unused:uint8[1]"],
        outputs,
    ]
    assert edges(project, "last") == [
        ["image/0:1:float32[2,4,6,3]", "ids:int64[2,2]", "unused:uint8[1]"],
        outputs,
    ]
    assert operators(project, "last").count("TRANSPOSE") < operators(project, "first").count("TRANSPOSE")
    feeds = {
        "image/0:1": floats(2, 3, 4, 6),
        "ids": np.array([[1, 2], [3, 4]]),
        "unused": np.zeros(1, np.uint8),
    }
    results = call(project, "last", **feeds | {"image/0:1": feeds["image/0:1"].transpose(0, 2, 3, 1).copy()})
    for name, expected in run(model, **feeds).items():
        np.testing.assert_allclose(results[name], expected, atol=1e-4)
    assert project.output("first") == project.clean_build("first").output("first")


def test_a_matmul_with_weights_survives_every_mode(project):
    project.write("net.onnx", dense(0).SerializeToString())
    np.savez(project / "rows.npz", input=floats(8, 32))
    project.rules("""
        for mode in ("int8-dynamic", "int8", "int8x16"):
            tflite(mode, "net.onnx", shapes={"batch": 1}, quantize=mode, calibration="rows.npz",
                   inputs_dtype="uint8" if mode == "int8" else None)
    """)
    for name in project.build().targets:
        assert project.manifest(name)["verification"]["cosine"] > 0.995
    assert "input: uint8[1,32], scale 0.0" in project.compile("show", "int8").stdout


def test_an_operator_that_onnx2tf_lacks_is_named(project):
    model = parse('g (string[2] x) => (bool[2] y) { y = RegexFullMatch<pattern="a">(x) }', opset=20)
    project.write("net.onnx", model.SerializeToString())
    project.rules('tflite("mobile", "net.onnx")')
    assert "TFLite has no built-in operator for ONNX_REGEXFULLMATCH" in project.failure(verify="off")


def test_a_failed_install_leaves_no_environment(project, tmp_path):
    project.write("net.onnx", unary("Relu").SerializeToString())
    project.rules('tflite("mobile", "net.onnx", shapes={"batch": 1})')
    # With an empty cache and no network, uv can make the environment but not fill it.
    empty = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "UV_NO_CACHE": "1", "UV_OFFLINE": "1"}
    assert "--offline was given" in project.compile("build", "--offline", status=1, **empty).stderr
    said = project.compile("build", status=1, **empty).stderr
    assert "installing onnx2tf" in said and "cannot install onnx2tf" in said
    assert "compile setup onnx2tf" in said
    assert [path for path in (tmp_path / "cache").glob("*/onnx2tf-*") if path.is_dir()] == []


def test_setup_installs_ahead_of_time(project):
    assert f"onnx2tf is ready: {environment.python()}" in project.compile("setup", "onnx2tf").stdout
    assert environment.python().exists()
