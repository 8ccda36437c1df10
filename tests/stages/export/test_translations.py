"""Operators at their edges give what eager torch gives."""

import logging
import math
from functools import cache
from unittest import mock

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
import torch
from onnx_ir.passes.common import InlinePass
from torch.onnx._internal.exporter._registration import ONNXRegistry

from modelmake.stages.export.translations import registry_for
from modelmake.stages.onnx.opset import convert_opset, set_ir_version
from modelmake.stages.onnx.simplify import simplify
from modelmake.stages.torch_private import export_to_onnx

pytestmark = pytest.mark.slow

# x and y are floats, n and m are int64, and m is never 0. Each has 5 rows, of a dynamic length.
FLOATS = (
    "F.logsigmoid(x)",
    "F.binary_cross_entropy_with_logits(x, torch.ones_like(y), reduction='none')",
    "torch.logaddexp(x, y)",
    "torch.logaddexp2(x, 2 * y)",
    "x.logcumsumexp(0)",
    "x.logcumsumexp(-1)",
    "x.log1p()",
    "x.expm1()",
    "torch.special.xlog1py(x, y)",
    "x.hypot(y.nan_to_num(1, 1, 1))",
    "x.copysign(y)",
    "x.signbit()",
    "x.fmax(y)",
    "x.angle()",
    "x % y",
    "x.clone().remainder_(3)",
    "x % 4",
    "7 % y",
    "x // y",
    "torch.div(x.clamp(-100, 100), 3, rounding_mode='floor')",
    "x.clamp(-2, 2).nan_to_num().cumprod(1).neg()",
    "x.cummax(1).values",
    "x.cummin(0).indices",
    "x.nan_to_num().amax(keepdim=True).neg()",
    "x.diagonal(1)",
)
# ONNX Runtime has no `Atan` or `Erf` for float64.
NARROW_FLOATS = ("torch.atan2(x, y)", "x.erfc()")
OTHERS = (
    "torch.special.erfcx(x)",
    "torch.special.log_ndtr(x)",
    "x.sigmoid().log()",
    "(x.sigmoid() + 1e-8).log2()",
    "(-x.abs() - 1).sigmoid().clamp(min=1e-30).logit()",
    "torch.view_as_complex(torch.stack([x, y], -1)).angle()",
    "(x.double() * 1e300).isinf()",
    "torch.linalg.vector_norm(x.nan_to_num(1, 1, 1), keepdim=True)",
    "x // 0.1",
    "x % 0.1",
    "torch.div(x.double(), 0.1, rounding_mode='trunc')",
    "torch.div(n, 7, rounding_mode='trunc')",
    "torch.div(n, m, rounding_mode='trunc')",
    "torch.div(n, m, rounding_mode='floor')",
    "n.clone().div_(-7, rounding_mode='floor')",
    "torch.div(2**40, m, rounding_mode='floor')",
    "n // m",
    "n.int() // 7",
    "n % m",
    "2**40 % m",
    "n[:, :1] + -(-n.shape[1] // 4)",
    "n**7",
    "n**0",
    "n.int() ** 3",
    "n**m",
    "2**m",
    "(-3) ** m",
    "n.prod()",
    "n.prod(0, keepdim=True)",
    "n.int().prod(-1)",
    "n.prod(1, dtype=torch.int32)",
    "n.cumprod(1)",
    "n.sum()",
    "n.sum(-1, keepdim=True)",
    "n.sum(0, dtype=torch.int32)",
    "n[:, :0].sum(1)",
    "n[:, :0].prod(1)",
    "n.int().cumsum(1)",
    "n.cummax(1).indices",
    "n.diagonal(-1, 1, 0)",
    "(n % 100).mean(0, dtype=torch.float64)",
    "n.to(torch.int8).div(7, rounding_mode='floor')",
    "F.hardtanh(n, -5, 2**25 + 1)",
    "n << (m % 70)",
    "n >> (m % 70)",
    "n.relu()",
    "n.floor()",
    "n.isnan()",
    "n.isfinite()",
    "n.to(torch.uint8) << 3",
    "n.to(torch.uint8) >> 1",
    "(torch.tensor([2**60 + 1, -(2**60) - 1]) // 7).sum()",
)
EDGES = (
    0.0,
    -0.0,
    1,
    -1,
    20,
    -20,
    50,
    -50,
    100,
    -100,
    0.3,
    -0.7,
    1.6,
    3.25,
    -8,
    1e-3,
    -1e-9,
    math.inf,
    -math.inf,
    math.nan,
)
EVERYTHING = FLOATS + NARROW_FLOATS + OTHERS
SCANS = (
    "x.logcumsumexp(1)",
    "n.cumprod(1)",
    "n.prod(0)",
    "n.prod(1)",
    "n.sum(0)",
    "n.sum(1)",
    "n**m",
    "n.diagonal()",
)


class Expressions(torch.nn.Module):
    def __init__(self, texts):
        super().__init__()
        self.texts = texts

    def forward(self, x, y, n, m):
        names = {"torch": torch, "F": torch.nn.functional, "x": x, "y": y, "n": n, "m": m}
        return [eval(text, names) for text in self.texts]


def inputs(dtype, length):
    """From a length of 80, x and y hold every pair of edges."""
    random = np.random.default_rng(length)
    pairs = random.permutation([(x, y) for x in EDGES for y in EDGES])
    x, y = (torch.tensor(np.resize(column, (5, length))).to(dtype) for column in pairs.T)
    bounds = 2 ** random.choice([2, 6, 25, 33, 62], (2, 5, length))
    n, m = torch.tensor(random.integers(-bounds, bounds))
    return x, y, n, torch.where(m == 0, 1, m)


# Under pytest's log handlers, torch records a stack for each step, which doubles the time.
@mock.patch.object(logging.getLogger("torch.__trace"), "handlers", [])
def export(texts, dtype, registry):
    model = export_to_onnx(
        Expressions(texts).eval(),
        inputs(dtype, 9),
        registry=registry,
        dynamic_shapes=[{1: torch.export.Dim.DYNAMIC}] * 4,
        verbose=False,
        optimize=False,
        opset_version=registry.opset_version,
    ).model
    InlinePass()(model)
    simplify(model)
    return ir.to_proto(model)


@cache
def exported(texts, dtype, opset):
    return export(texts, dtype, registry_for(opset, None))


def differences(model, texts, dtype, lengths=(1, 2, 8, 9, 80)):
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    rtol, atol = {torch.float16: (2e-3, 1e-3), torch.float32: (2e-5, 1e-37), torch.float64: (1e-12, 1e-300)}[
        dtype
    ]
    found = {}
    for length in lengths:
        tensors = inputs(dtype, length)
        results = session.run(
            None, {name: value.numpy() for name, value in zip("xynm", tensors, strict=True)}
        )
        for text, actual, expected in zip(texts, results, Expressions(texts)(*tensors), strict=True):
            try:
                torch.testing.assert_close(
                    torch.tensor(actual),
                    expected,
                    rtol=rtol if expected.is_floating_point() else 0,
                    atol=atol if expected.is_floating_point() else 0,
                    equal_nan=True,
                )
            except AssertionError as error:
                found[text] = str(error)
    return found


@pytest.mark.parametrize(
    ("texts", "dtype", "opset"),
    [
        (EVERYTHING, torch.float32, 18),
        (FLOATS + NARROW_FLOATS, torch.float16, 20),
        (FLOATS, torch.float64, 20),
    ],
    ids=["float32", "float16", "float64"],
)
def test_edge_values_give_what_torch_gives(texts, dtype, opset):
    assert differences(exported(texts, dtype, opset), texts, dtype) == {}


@pytest.mark.parametrize("opset", [11, 13, 17])
def test_they_stay_right_in_older_opsets(opset):
    model = convert_opset(exported(EVERYTHING, torch.float32, 18), opset)
    set_ir_version(model, None)
    assert differences(model, EVERYTHING, torch.float32) == {}


def test_scans_and_reductions_take_an_empty_axis_and_a_long_one():
    assert differences(exported(SCANS, torch.float32, 25), SCANS, torch.float32, lengths=(0, 1025)) == {}


def test_common_operators_keep_the_graph_that_torch_gives():
    texts = (
        "F.gelu(x * 2 + 1).relu().sigmoid() / y",
        "F.layer_norm(x.T, [5]).softmax(-1).log()",
        "(x**2).mean(-1).rsqrt() + x.sum(1) + x.amax(1) + x.prod(1)",
        "x[:, : x.shape[1] // 2].floor() // 2",
        "(n // 2 % 3).cumsum(1) + (n > 0).sum(1, keepdim=True)",
    )
    stock = export(texts, torch.float32, ONNXRegistry.from_torchlib(20))
    ours = exported(texts, torch.float32, 20)
    assert onnx.printer.to_text(ours.graph) == onnx.printer.to_text(stock.graph)


def test_a_build_is_right_at_the_edges_unless_the_users_table_says_otherwise(exports, project):
    exports.forward(
        "return nn.functional.logsigmoid(x), x.logcumsumexp(0), n.div(7, rounding_mode='trunc'), n.prod()",
        parameters="x, n",
    )
    declared = {"inputs": {"x": "float32[b]", "n": "int64[b]"}, "optimize": False}
    exports.build(**declared)
    feeds = {"x": np.float32([-100, -20, 0, 100]), "n": np.int64([1790208592, -(2**31) - 1, 1, 1])}
    expected = exports.eager()(*map(torch.tensor, feeds.values()))
    torch.testing.assert_close([torch.tensor(result) for result in exports.run(**feeds)], list(expected))

    project.write(
        "models/table.py",
        """
        import torch
        from onnxscript import opset18 as op

        TABLE = {torch.ops.aten.log_sigmoid: lambda x: op.Abs(x)}
        """,
    )
    exports.build(**declared, custom_translation_table="models/table.py:TABLE", verify=False)
    np.testing.assert_array_equal(exports.run(**feeds)[0], [100, 20, 0, 100])
