"""The package rule on small graphs. tests/stages/package has the real clients."""

import json
import tarfile
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest
from google.protobuf import text_format
from onnx import TensorProto, helper, numpy_helper
from tritonclient.grpc import model_config_pb2

from modelmake import UsageError

WEIGHT_BYTES = 256 * 256 * 4
X = np.random.default_rng(5).standard_normal((3, 256)).astype(np.float32)


def save_graph(path, nodes, inputs, outputs, weights=()):
    sides = ([helper.make_tensor_value_info(*value) for value in side] for side in (inputs, outputs))
    graph = helper.make_graph(nodes, "graph", *sides, weights)
    path.parent.mkdir(exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10), path)


def save_layer(path, seed=0, batch="batch", output="y"):
    """A linear layer, with a second output of one number for each row. Returns its weight."""
    weight = np.random.default_rng(seed).standard_normal((256, 256)).astype(np.float32) / 16
    nodes = [
        helper.make_node("MatMul", ["x", "weight"], [output]),
        helper.make_node("ArgMax", ["x"], ["best"], axis=1, keepdims=0),
    ]
    outputs = [(output, TensorProto.FLOAT, [batch, 256]), ("best", TensorProto.INT64, [batch])]
    inputs = [("x", TensorProto.FLOAT, [batch, 256])]
    save_graph(path, nodes, inputs, outputs, [numpy_helper.from_array(weight, "weight")])
    return weight


def add_step(project):
    """A step that gives the files of a folder, and so a model with a config."""
    project.write(
        "copy_folder.py",
        """
        import shutil

        def run(out, folder):
            shutil.copytree(folder, out, dirs_exist_ok=True)
        """,
    )


def result(path):
    return onnxruntime.InferenceSession(path).run(None, {"x": X})[0]


def triton_config(project, target, model=None):
    text = project.path(target, f"{model or target}/config.pbtxt").read_text()
    return text_format.Parse(text, model_config_pb2.ModelConfig())


def files(project, target):
    return sorted(project.output(target).keys() - {"manifest.json"})


def store_size(project):
    return sum(path.stat().st_size for path in project.store.glob("*/blobs/*/*"))


def test_triton_gets_each_model_under_the_name_that_its_backend_wants(project):
    weight = save_layer(project / "net.onnx")
    save_layer(project / "rows.onnx", batch="points")
    project.rules("""
        net = onnx_file("net", "net.onnx", ranges={"batch": (1, 8)}, metadata={"owner": "vision"})
        package("plain", net, format="triton")
        package("large", onnx_file("split", "net.onnx", external_data=True), format="triton")
        package("rows", "rows.onnx", format="triton")
        package("intel", engine("compiled", net, backend="openvino"), format="triton")
        package("both", [net, quantize("half", net, mode="fp16")], format="triton")
    """)
    report = project.build("plain", "large", "rows", "intel", "both")
    for name in ("plain", "large", "rows", "intel", "both"):
        assert report.targets[name]["verification"]["status"] == "passed"
    assert files(project, "plain") == ["plain/1/model.onnx", "plain/config.pbtxt"]
    assert files(project, "large")[:2] == [
        "large/1/model.onnx/model.onnx",
        "large/1/model.onnx/model.onnx.data",
    ]
    assert files(project, "intel") == ["intel/1/model.bin", "intel/1/model.xml", "intel/config.pbtxt"]
    assert triton_config(project, "both", "both_fp16").name == "both_fp16"
    np.testing.assert_allclose(
        result(project.path("large", files(project, "large")[0])), X @ weight, atol=1e-5
    )
    assert onnx.load(project.path("plain", "plain/1/model.onnx")).metadata_props[0].value == "vision"

    plain, rows = triton_config(project, "plain"), triton_config(project, "rows")
    assert (plain.name, plain.backend, plain.max_batch_size) == ("plain", "onnxruntime", 8)
    assert [
        (t.name, t.data_type, list(t.dims), t.HasField("reshape")) for t in (*plain.input, *plain.output)
    ] == [
        ("x", model_config_pb2.TYPE_FP32, [256], False),
        ("y", model_config_pb2.TYPE_FP32, [256], False),
        ("best", model_config_pb2.TYPE_INT64, [1], True),
    ]
    assert (rows.max_batch_size, list(rows.input[0].dims), list(rows.output[1].dims)) == (0, [-1, 256], [-1])
    intel = triton_config(project, "intel")
    assert (intel.backend, intel.max_batch_size) == ("openvino", 8)


def test_each_variant_has_the_suffix_of_what_its_graph_is(project):
    weight = save_layer(project / "model/model.onnx")
    project.write(
        "model/config.json", b'\xef\xbb\xbf{"transformers.js_config": {"kv_cache_dtype": "float16"}}\r\n'
    )
    add_step(project)
    project.rules("""
        net = custom("net", "copy_folder.py:run", inputs={"folder": "model"})
        small = [quantize(mode, net, mode=mode, verify=False) for mode in ("int4", "fp16", "int8-dynamic")]
        package("web", [small[0], net], format="transformers.js", external_data=True)
        package("all", [net, *small], format="optimum")
    """)
    project.build("web", "all")
    graphs = ["model.onnx", "model_fp16.onnx", "model_q4.onnx", "model_quantized.onnx"]
    assert files(project, "all") == ["config.json", *graphs]
    assert files(project, "web")[1:] == [
        f"onnx/model{suffix}.onnx{ending}" for suffix in ("", "_q4") for ending in ("", "_data")
    ]
    assert json.loads(project.path("web", "config.json").read_text())["transformers.js_config"] == {
        "dtype": "fp32",
        "use_external_data_format": {"model.onnx": 1, "model_q4.onnx": 1},
    }
    np.testing.assert_allclose(result(project.path("web", "onnx/model.onnx")), X @ weight, atol=1e-5)
    assert project.manifest("web")["variants"] == [
        {"precision": "q4", "graphs": {"model": "onnx/model_q4.onnx"}},
        {"precision": "fp32", "graphs": {"model": "onnx/model.onnx"}},
    ]


def test_archives_are_reproducible_and_only_gzip_copies_the_weights(project):
    save_layer(project / "net.onnx")
    project.rules("""
        net = onnx_file("net", "net.onnx")
        package("folder", net, format="triton", external_data=True)
        package("zipped", net, format="triton", archive="zip")
        package("tarred", net, format="triton", archive="tar.gz")
    """)
    project.build("net")
    before = store_size(project)
    project.build("folder", "zipped")
    assert store_size(project) - before < WEIGHT_BYTES / 10
    report = project.build()
    assert report.targets["tarred"]["verification"]["status"] == "passed"
    assert files(project, "zipped") + files(project, "tarred") == ["zipped.zip", "tarred.tar.gz"]

    model = project.path("net").read_bytes()
    with zipfile.ZipFile(project.path("zipped", "zipped.zip")) as zipped:
        assert zipped.testzip() is None
        assert zipped.read("zipped/1/model.onnx") == model
        assert {entry.date_time for entry in zipped.infolist()} == {(1980, 1, 1, 0, 0, 0)}
    with tarfile.open(project.path("tarred", "tarred.tar.gz")) as tar:
        assert tar.extractfile("tarred/1/model.onnx").read() == model
        assert {(entry.mtime, entry.uid, entry.uname, entry.mode) for entry in tar} == {(0, 0, "", 0o644)}
    assert project.path("tarred", "tarred.tar.gz").read_bytes()[4:8] == bytes(4)  # The time of a gzip file.

    save_layer(project / "net.onnx", seed=1)
    ran = project.build("zipped", "tarred").ran()
    assert [action for action in ran if action.startswith("zipped")] == ["zipped:package", "zipped:verify"]
    clean = project.clean_build("zipped", "tarred")
    assert [project.output(name) for name in ("zipped", "tarred")] == [
        clean.output(name) for name in ("zipped", "tarred")
    ]


def test_only_a_package_that_was_compared_is_verified(project):
    save_layer(project / "net.onnx")
    nodes = [helper.make_node("Sub", ["x", "x"], ["zero"]), helper.make_node("Div", ["zero", "zero"], ["y"])]
    save_graph(project / "nan.onnx", nodes, *([(name, TensorProto.FLOAT, [64])] for name in "xy"))
    project.rules("""
        package("checked", "net.onnx", format="triton")
        package("unchecked", "net.onnx", format="triton", verify=False)
        package("blank", "nan.onnx", format="triton")
    """)
    assert '"not checked"' in project.failure("checked", verify="off", require_verified=True)
    assert project.build("checked", verify="quick").targets["checked"]["verification"]["summary"] == "runs"
    report = project.attempt(require_verified=True, keep_going=True)
    assert report.statuses == {"checked": "built", "unchecked": "failed", "blank": "failed"}
    assert 'output "y" was empty or NaN in every case' in report.error


def test_what_a_format_cannot_hold_is_refused(project):
    save_layer(project / "net.onnx")
    save_layer(project / "other.onnx", output="z")
    sequence = helper.make_node("SequenceConstruct", ["x"], ["y"])
    save_graph(project / "list.onnx", [sequence], [("x", TensorProto.FLOAT, [2])], [])
    model = onnx.load(project / "list.onnx")
    model.graph.output.append(helper.make_tensor_sequence_value_info("y", TensorProto.FLOAT, [2]))
    onnx.save(model, project / "list.onnx")
    same = [helper.make_node("Identity", ["input_ids"], ["y"])]
    save_graph(
        project / "text/model.onnx", same, *([(n, TensorProto.INT64, [2])] for n in ("input_ids", "y"))
    )
    project.write("text/config.json", "{}")
    add_step(project)
    project.rules("""
        net = onnx_file("net", "net.onnx")
        package("twice", [net, "net.onnx"], format="triton")
        package("strangers", [net, "other.onnx"], format="triton")
        package("bare", net, format="optimum")
        text = custom("text", "copy_folder.py:run", inputs={"folder": "text"})
        package("mute", text, format="transformers.js")
        package("uncached", net, format="onnxruntime-genai")
        package("mobile", engine("ort", net), format="triton")
        package("list", "list.onnx", format="triton")
    """)
    expected = {
        "twice": '"net" and "net.onnx" are both fp32',
        "strangers": 'are not variants of one model: only one has the output "y"',
        "bare": '"net" has no config.json, which Optimum needs',
        "mute": '"text" has no tokenizer, which transformers.js needs',
        "uncached": 'task="text-generation-with-past"',
        "mobile": '"ort" is a .ort file, and Triton takes ONNX, TensorRT or OpenVINO',
        "list": 'the output "y" of "list.onnx" is of the kind sequence',
    }
    report = project.attempt(keep_going=True, verify="off")
    for name, message in expected.items():
        assert message in report.targets[name]["error"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ('[], format="triton"', "there is nothing to package"),
        ('"a.onnx", format="transformersjs"', 'Did you mean "transformers.js"'),
        ('"a.onnx", format="triton", archive="tar"', 'archive must be one of "tar.gz", "zip"'),
        ('engine("e", "a.onnx"), format="optimum"', '"e" is not an ONNX model'),
    ],
)
def test_a_bad_declaration_is_refused(project, arguments, message):
    save_layer(project / "a.onnx")
    project.rules(f'package("p", {arguments})')
    with pytest.raises(UsageError, match=message):
        project.build()
