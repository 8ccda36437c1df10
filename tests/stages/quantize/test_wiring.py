"""Reading from an int8-dynamic graph that it only rounds its source."""

from copy import deepcopy

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from modelmake.stages.onnx.in_place import LARGE_WEIGHT
from modelmake.stages.quantize.unrounded.wiring import is_source, is_source_but_for_rounding
from tests.stages.onnx.small_models import floats, parse
from tests.stages.quantize.test_unrounded import DAMAGING, SOUND, B, V, W

ENCODER = """g (int64[b,6] ids) => (float[b,6,32] y, float[b,32] pooled) {
    e = Gather(table, ids)\n t = Transpose<perm=[1,0]>(w)\n h = MatMul(e, t)\n k = MatMul(e, v)
    s = Softmax<axis=-1>(h)\n y = Mul(s, k)\n first = Gather<axis=1>(y, zero)
    pooled = Gemm<transB=1>(first, u, bias) }"""
IDS = np.random.default_rng(0).integers(0, 2000, (16, 6))


def encoder(opset=20, text=ENCODER):
    weights = {"table": floats(2000, 32), "w": W, "v": V, "u": floats(32, 32, seed=4) / 6, "bias": B}
    return parse(text, opset=opset, zero=np.array(0), **weights)


def build(project, model, keywords=""):
    project.write("net.onnx", model.SerializeToString())
    project.rules(f'quantize("small", "net.onnx", min_cosine=0.9, {keywords})')
    project.build()
    return project.manifest("small")


@pytest.mark.parametrize("opset", [13, 20])
@pytest.mark.parametrize("keywords", ["", "per_channel=False", "portable=False"])
def test_products_and_embeddings_need_no_run(project, opset, keywords):
    manifest = build(project, encoder(opset), keywords)
    assert manifest["operators"]["MatMulInteger"] == 3
    assert manifest["operators"]["DequantizeLinear"] == 1
    assert manifest["verification"]["max_error_unrounded"] == 0
    assert is_source_but_for_rounding(project / "net.onnx", project.path("small"))


def test_a_model_is_its_source_only_with_the_same_weights_and_no_rounding(project):
    build(project, encoder())
    source = project / "net.onnx"
    assert not is_source(source, project.path("small"))
    spoil((other := encoder()).graph.initializer[1])
    # The files are alike, and each names a data file beside itself.
    for name, model in (("same", encoder()), ("other", other)):
        (project / name).mkdir()
        onnx.save(model, project / name / "m.onnx", save_as_external_data=True, location="m.data")
    assert is_source(source, project / "same/m.onnx")
    assert not is_source(project / "same/m.onnx", project / "other/m.onnx")


def test_a_large_transposed_weight_needs_no_run(project):
    text = "g (float[b,6,1024] x) => (float[b,6,1024] y) { t = Transpose(w)\n y = MatMul(x, t) }"
    manifest = build(project, parse(text, w=floats(LARGE_WEIGHT // 1024, 1024) / 32))
    assert manifest["verification"]["max_error_unrounded"] == 0


@pytest.mark.parametrize("kind", ["alpha and beta", "branches", "LSTM", "Attention", "a residual"])
def test_any_other_form_is_left_to_a_run(project, kind):
    manifest = build(project, SOUND[kind]()[0])
    assert not is_source_but_for_rounding(project / "net.onnx", project.path("small"))
    assert manifest["verification"]["max_error_unrounded"] < 3e-5


def spoil(tensor):
    values = numpy_helper.to_array(tensor).copy()
    values.flat[-1] = values.flat[-1] ^ 64 if values.dtype.kind in "iu" else -1 - values.flat[-1]
    tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))


def damaged_copies(sound):
    """Copies of a model, by the one place in which each is damaged."""
    copies, graph = {}, sound.graph

    def copy(*place):
        return copies.setdefault(place, deepcopy(sound)).graph

    # A constant may well be replaced by an equal one.
    values = {tensor.name: numpy_helper.to_array(tensor).tobytes() for tensor in graph.initializer}
    values["ids"] = "ids"
    for at, node in enumerate(graph.node):
        name = node.output[0]
        copy(name, "operator").node[at].op_type = "Sub"
        copy(name, "domain").node[at].domain = "com.microsoft"
        if node.op_type == "Constant":
            spoil(copy(name, "value").node[at].attribute[0].t)
            values[name] = node.attribute[0].t.raw_data
            continue
        copy(name, "an input fewer").node[at].input.pop()
        if node.op_type != "DynamicQuantizeLinear":
            copy(name, "an attribute more").node[at].attribute.append(helper.make_attribute("keepdims", 0))
        for place, operand in enumerate(node.input):
            for other in (other for other in values if values[other] != values[operand]):
                copy(name, place, other).node[at].input[place] = other
        values |= {name: name for name in node.output}
    for at, tensor in enumerate(graph.initializer):
        spoil(copy(tensor.name).initializer[at])
    copy("another output").output[0].name = "k"
    copy("a weight that can be fed").input.add(name="v_scale")
    (twice := copy("a name twice")).initializer.insert(
        0, next(t for t in graph.initializer if t.name == "bias")
    )
    spoil(twice.initializer[0])
    return copies


@pytest.mark.parametrize("opset", [13, 20])
def test_no_damage_passes(project, opset):
    build(project, encoder(opset))
    copies = damaged_copies(onnx.load(project.path("small")))
    assert len(copies) > 1000

    def passes(model):
        onnx.save(model, project / "damaged.onnx")
        return is_source_but_for_rounding(project / "net.onnx", project / "damaged.onnx")

    # A row is divided and multiplied by the same number, so its lower bound may be any above zero.
    harmless = ("e/Abs/ReduceMax/Max", 1, "table_scale")
    assert [place for place, model in copies.items() if passes(model)] == [harmless]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("transB=1", "transB=1, alpha=2.0"),
        ("transB=1", "transB=1, beta=2.0"),
        ("transB=1", "transB=1, transA=1"),
        ("transB=1", "transB=0"),
        ("perm=[1,0]", "perm=[0,1]"),
        ("MatMul(e, t)", "com.microsoft.FusedMatMul<transB=1, alpha=2.0>(e, w)"),
        ("MatMul(e, t)", "com.microsoft.FusedMatMul(e, w)"),
        ("Abs(ids)", "Neg(ids)"),
        ("Gather(table", "Gather<axis=1>(table"),
    ],
)
def test_another_source_is_not_taken_for_its_own(project, old, new):
    text = ENCODER.replace("e = Gather(table, ids)", "rows = Abs(ids)\n e = Gather(table, rows)")
    build(project, encoder(text=text))
    assert is_source_but_for_rounding(project / "net.onnx", project.path("small"))
    onnx.save(encoder(text=text.replace(old, new)), project / "net.onnx")
    assert not is_source_but_for_rounding(project / "net.onnx", project.path("small"))


BRANCHING = """g (bool c, float[2] x) => (float[2] y) {
    h = Abs(x)\n m = local.Twice(x)
    y = If(c) <then_branch = yes () => (float[2] p) { p = Neg(h) },
               else_branch = no () => (float[2] q) { q = Neg(m) }> }
    <domain: "local", opset_import: ["": 18]> Twice (a) => (b) { b = Add(a, a) }"""


@pytest.mark.parametrize(
    ("old", "new", "opset"),
    [("Abs", "Relu", 18), ("Add", "Mul", 18), ("Neg(m)", "Neg(h)", 18), ("Abs", "Abs", 19)],
)
def test_branches_functions_and_opsets_count(tmp_path, old, new, opset):
    source, other = tmp_path / "source.onnx", tmp_path / "other.onnx"
    onnx.save(parse(BRANCHING, domains={"local": 1}), source)
    onnx.save(parse(BRANCHING.replace(old, new), opset=opset, domains={"local": 1}), other)
    assert is_source(source, source)
    assert not is_source(source, other)


def test_a_packed_tensor_in_a_data_file_is_left_to_a_run(tmp_path):
    model = parse(
        "g (float s) => (float[8192] y) { y = DequantizeLinear(packed, s) }", opset=21, ir_version=10
    )
    model.graph.initializer.append(
        helper.make_tensor("packed", onnx.TensorProto.UINT4, [8192], bytes(4096), True)
    )
    for name in "ab":
        onnx.save(deepcopy(model), tmp_path / name, save_as_external_data=True, location=f"{name}.data")
    assert not is_source(tmp_path / "a", tmp_path / "b")


def test_a_slightly_wrong_scale_fails_within_the_limits(project):
    project.write("net.onnx", encoder().SerializeToString())
    np.savez(project / "x.npz", ids=IDS)
    project.write("damaged.onnx", b"")
    project.rules(DAMAGING.format(mode="int8-dynamic", limits=""))
    project.build("sound")
    model = onnx.load(project.path("sound"))
    model.graph.initializer.append(numpy_helper.from_array(np.array(1.01, np.float32), "more"))
    at, last = next((at, node) for at, node in enumerate(model.graph.node) if node.output == ["k"])
    last.output[0] = "right"
    model.graph.node.insert(at + 1, helper.make_node("Mul", ["right", "more"], ["k"]))
    project.write("damaged.onnx", model.SerializeToString())
    assert 'with its rounding taken out, output "y"' in project.failure("damaged")
