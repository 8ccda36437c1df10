"""`int4` and `int8-weights`."""

import re

import numpy as np
import onnx
import pytest
import torch

from modelmake import UsageError
from modelmake.core.store.blobs import Store
from modelmake.stages.onnx.slots import Graph
from modelmake.stages.recipes.steps import round_to_blocks
from modelmake.stages.verify.classifiers import Evidence, guess_classes
from modelmake.stages.verify.onnx_graph import GraphAnalysis
from tests.stages.onnx.classifier import operators, set_up
from tests.stages.onnx.small_models import floats, parse, run
from tests.stages.quantize.test_unrounded import DAMAGING

TIED = """g (int64[b,s] ids) => (float[b,s,100] y) {
    e = Gather(table, ids)\n a = MatMul(e, w)\n h = Tanh(a)
    head = Transpose(table)\n y = MatMul(h, head) }"""


def tied(project, width=64):
    weights = {"table": floats(100, width), "w": floats(width, width, seed=1) / 8}
    project.write("net.onnx", parse(TIED, **weights).SerializeToString())
    np.savez(project / "ids.npz", ids=np.arange(100).reshape(4, 25))
    return weights


def rounded(matrix, bits, size, symmetric):
    """Each row in blocks, to the nearest step."""
    rows = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % size)))
    blocks, top = rows.reshape(-1, size), 2**bits - 1
    if symmetric:
        peak = np.take_along_axis(blocks, np.abs(blocks).argmax(1, keepdims=True), 1)
        step, zero = peak / -(2 ** (bits - 1)), 2 ** (bits - 1)
    else:
        low, high = np.minimum(blocks.min(1, keepdims=True), 0), np.maximum(blocks.max(1, keepdims=True), 0)
        step = (high - low) / top
        zero = np.round(-low / step)
    integers = np.clip(np.round(blocks / step + zero), 0, top)
    return ((integers - zero) * step).reshape(rows.shape)[:, : matrix.shape[1]]


@pytest.mark.parametrize(
    ("mode", "bits", "width", "size", "symmetric"),
    [
        ("int4", 4, 64, 32, True),
        ("int4", 4, 40, 16, False),
        ("int8-weights", 8, 72, 32, False),
        ("int8-weights", 8, 64, 64, True),
    ],
)
def test_a_tied_table_is_stored_once_and_computes_as_rounded_weights_do(
    project, mode, bits, width, size, symmetric
):
    weights = tied(project, width)
    options = f'mode="{mode}", block_size={size}, symmetric={symmetric}'
    project.rules(f'quantize("small", "net.onnx", {options}, samples="ids.npz", min_cosine=0.9)')
    project.build()
    onnx.checker.check_model(project.path("small"))
    kinds = project.manifest("small")["operators"]
    assert (kinds["com.microsoft::MatMulNBits"], kinds["com.microsoft::GatherBlockQuantized"]) == (2, 1)
    packed = [t for t in onnx.load(project.path("small")).graph.initializer if len(t.dims) == 3]
    assert sorted(tensor.dims[0] for tensor in packed) == [width, 100]

    table, w = (rounded(matrix, bits, size, symmetric) for matrix in (weights["table"], weights["w"].T))
    ids = np.array([[0, 99, -1, 7]])
    np.testing.assert_allclose(
        run(project.path("small"), ids=ids)["y"], np.tanh(table[ids] @ w.T) @ table.T, atol=1e-4
    )
    report = project.manifest("small")["verification"]
    assert report["status"] == "passed"
    assert report["max_error_rounded_source"] < 1e-4 < report["max_error"]
    assert report["size"] < (bits + 6) / 32 * report["source_size"]


HEADS = """g (int64[b,s] ids, float[b,8,width] x) => (float[b,s,64] e, float[b,4,10] y, float[b,10] out) {
    e = Gather(table, ids)\n h = MatMul(x, w)
    best, places = TopK<axis=1>(h, four)\n y = MatMul(best, first)
    mean = ReduceMean<keepdims=0>(h, one)\n out = MatMul(mean, second) }"""


@pytest.mark.parametrize("mode", ["int4", "int8-weights", "int8-dynamic"])
def test_a_quantized_model_is_checked_on_the_inputs_and_by_the_rules_of_its_source(project, mode):
    weights = {name: floats(64, 10, seed=seed) for seed, name in enumerate(("first", "second"))}
    weights |= {"table": floats(100, 64), "w": floats(96, 64), "four": np.array([4]), "one": np.array([1])}
    project.write("net.onnx", parse(HEADS, **weights).SerializeToString())
    project.rules(f'quantize("small", "net.onnx", mode="{mode}")')
    project.build()
    assert "MatMul" not in project.manifest("small")["operators"]
    analysis = GraphAnalysis(Graph(onnx.load(project.path("small"))))
    assert analysis.interface().index_limits == {"ids": 100}
    assert analysis.interface().implied_sizes == {("x", 2): 96}
    assert not analysis.traits()["y"].is_reordered
    assert guess_classes("out", floats(2, 10), analysis.traits()["out"]).evidence == Evidence.LIKELY


def test_a_rounded_output_is_told_by_the_layer_that_computes_it():
    text = """g (float[b,64] x) => (float[b,10] out) {
        scores = MatMul(x, w)\n q = QuantizeLinear(scores, step)\n out = DequantizeLinear(q, step) }"""
    analysis = GraphAnalysis(Graph(parse(text, w=floats(64, 10), step=np.array(0.1, np.float32))))
    assert guess_classes("out", floats(2, 10), analysis.traits()["out"]).evidence == Evidence.LIKELY


@pytest.mark.parametrize("symmetric", [False, True])
def test_convolutions_and_gemms_are_taken_and_a_layer_can_be_excluded(project, symmetric):
    set_up(project, opset=11)
    project.rules(f"""
        quantize("bytes", "net.onnx", mode="int8-weights", symmetric={symmetric}, samples="data/*.npz")
        quantize("nibbles", "net.onnx", mode="int4", exclude="hidden", samples="data/*.npz", min_cosine=0.9)
        engine("compiled", "nibbles", min_cosine=0.999)
    """)
    project.build()
    assert [operators(project.path("bytes"))[kind] for kind in ("DequantizeLinear", "MatMulNBits")] == [1, 2]
    assert [operators(project.path("nibbles"))[kind] for kind in ("DequantizeLinear", "MatMulNBits")] == [
        0,
        1,
    ]
    for target in ("bytes", "nibbles", "compiled"):
        assert project.manifest(target)["verification"]["status"] == "passed"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ('mode="int4", block_size=24', "16, 32, 64, 128 or 256"),
        ('mode="int8-dynamic", block_size=64', 'block_size is for mode="int4"'),
        ('mode="fp16", symmetric=True', 'symmetric is for mode="int4"'),
        ('mode="int4", portable=False', 'portable is for mode="int8-dynamic"'),
        ('mode="int4", calibration_method="percentile"', 'calibration_method is for mode="int8"'),
        ('mode="int8", calibration="ids.npz", calibration_method="entropy"', '"minmax", "percentile"'),
        ("auto_exclude=True", "auto_exclude needs real inputs"),
    ],
)
def test_a_keyword_of_another_mode_is_refused(project, arguments, message):
    tied(project)
    project.rules(f'quantize("small", "net.onnx", {arguments})')
    with pytest.raises(UsageError, match=message):
        project.attempt()


def swap_nibbles(model):
    tensor = next(t for t in model.graph.initializer if t.name == "w_quantized")
    packed = onnx.numpy_helper.to_array(tensor)
    tensor.CopyFrom(onnx.numpy_helper.from_array(packed << 4 | packed >> 4, tensor.name))


def exchange_activation(model):
    next(node for node in model.graph.node if node.op_type == "Tanh").op_type = "Softsign"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (swap_nibbles, 'the weight "w" is not a rounding'),
        (exchange_activation, "against its source on the same rounded weights"),
    ],
)
def test_damage_is_refused_however_low_the_limits_are(project, damage, message):
    tied(project)
    (project / "ids.npz").rename(project / "x.npz")
    rules = DAMAGING.format(mode="int4", limits="min_cosine=-1")
    project.rules(rules.replace('calibration="x.npz"', "min_cosine=0.9"))
    project.build("sound")
    damage(model := onnx.load(project.path("sound")))
    project.write("damaged.onnx", model.SerializeToString())
    assert message in project.failure("damaged")


@pytest.mark.parametrize(("name", "operator"), [("w", "Tanh"), ("table", "Tanh"), ("", "Softsign")])
def test_a_fault_in_folding_is_refused(project, name, operator):
    weights = tied(project)
    (project / "ids.npz").rename(project / "x.npz")
    wrong = {key: value * np.float32(1.01) if key == name else value for key, value in weights.items()}
    project.write("wrong.onnx", parse(TIED.replace("Tanh", operator), **wrong).SerializeToString())
    project.write("damaged.onnx", b"")
    rules = DAMAGING.format(mode="int4", limits="min_cosine=-1")
    rules = rules.replace('"net.onnx", mode', '"wrong.onnx", min_cosine=0.9, mode').replace(
        ', calibration="x.npz"', ""
    )
    project.rules(rules.replace("fold(rule, source", 'fold(rule, import_file(rule, "file", "wrong.onnx")'))
    project.build("sound")
    project.write("damaged.onnx", project.path("sound").read_bytes())
    assert "before its weights are rounded" in project.failure("damaged")


@pytest.mark.parametrize("mode", ["int4", "int8-weights"])
def test_a_source_may_have_a_layer_that_rounds_its_activations(project, mode):
    text = """g (float[b,64] x) => (float[b,64] y) {
        h = com.microsoft.MatMulNBits<K=64, N=64, bits=4, block_size=32, accuracy_level=4>(x, packed, scales)
        y = MatMul(h, w) }"""
    packed, scales, _ = round_to_blocks(floats(64, 64) / 8, transposed=0, bits=4, block_size=32, symmetric=1)
    weights = {"packed": packed, "scales": scales, "w": floats(64, 64, seed=1) / 8}
    project.write("net.onnx", parse(text, domains={"com.microsoft": 1}, **weights).SerializeToString())
    project.rules(f'quantize("small", "net.onnx", mode="{mode}", min_cosine=0.9)')
    project.build()
    assert project.manifest("small")["verification"]["max_error_rounded_source"] < 1e-5


WIDE = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.wide, self.head = torch.nn.Linear(512, 2048, bias=False), torch.nn.Linear(2048, 256)

    def forward(self, x):
        return self.head(self.wide(x).tanh().mean(1))
"""


def wide(project, options):
    """A MatMul and a Gemm, whose weights are saved in bfloat16."""
    torch.manual_seed(0)
    shapes = {"wide.weight": (2048, 512), "head.weight": (256, 2048), "head.bias": (256,)}
    state = {name: (torch.randn(shape) / 30).bfloat16() for name, shape in shapes.items()}
    torch.save(state, project / "net.pt")
    project.write("net.py", WIDE)
    np.savez(project / "x.npz", x=floats(4, 3, 512))
    project.rules(f"""
        net = export("net", model="net.py:Net", weights="net.pt", inputs={{"x": "float32[b,3,512]"}})
        quantize("small", net, mode="int4", samples="x.npz", {options})
    """)
    return [tensor.float().numpy() for tensor in state.values()]


def test_large_weights_are_rounded_and_checked_without_a_transposed_copy(project):
    *matrices, _ = wide(project, "min_cosine=0.9")
    project.build()
    report = project.manifest("small")["verification"]
    assert report["max_error_rounded_source"] < 1e-4 < report["max_error"]
    stored = {path.read_bytes() for path in Store(project.store).entries("blobs")}
    for matrix in matrices:
        for part in round_to_blocks(matrix.T, transposed=0, bits=4, block_size=32, symmetric=0):
            assert part.tobytes() in project.path("small").read_bytes()
        assert matrix.tobytes() in stored
        assert matrix.T.tobytes() not in stored


def test_a_loss_in_large_weights_names_their_layers(project):
    wide(project, "min_cosine=0.99999")
    error = project.failure()
    assert re.search(r"wide\b.*\bMatMul", error)
    assert re.search(r"head\b.*\bGemm", error)
