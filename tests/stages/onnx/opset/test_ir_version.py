import numpy as np
import onnx
import pytest

from modelmake.core.base.errors import StageError
from modelmake.stages.onnx.opset import lowest_ir_version, set_ir_version
from tests.stages.onnx.opset.comparing import assert_gives, converted, floats, parse

RELU = "g (float[2] x) => (float[2] y) { y = Relu(x) }"
CALL = 'g (float[2] x) => (float[2] y) { y = local.F(x) } <domain: "local", opset_import: ["": 13]> '


@pytest.mark.parametrize(
    ("opset", "version"), [(11, 6), (13, 7), (14, 7), (17, 8), (20, 9), (21, 10), (28, 14)]
)
def test_the_default_is_the_lowest_for_the_opset(opset, version):
    assert lowest_ir_version(parse(opset, RELU)) == version


@pytest.mark.parametrize(
    ("text", "imports", "version", "named"),
    [
        (CALL + "F (a) => (b) { b = Relu(a) }", ', "local": 1', 8, "local functions"),
        (CALL + "F <k: int = 1> (a) => (b) { b = Relu(a) }", ', "local": 1', 9, "default attributes"),
        ("g (optional(float[2]) x) => (float[2] y) { y = other.Op(x) }", ', "other": 1', 8, "optional"),
        ("g (seq(int4[2]) x) => (float[2] y) { y = other.Op(x) }", ', "other": 1', 10, "int4"),
        (RELU, ', "ai.onnx.ml": 5', 10, "ai.onnx.ml opset 5"),
    ],
)
def test_what_the_model_uses_raises_it(text, imports, version, named):
    model = parse(13, text, imports)
    assert model.ir_version == version
    with pytest.raises(StageError, match=f"(?s){named}.*lowest that would work is {version}"):
        set_ir_version(model, version - 1)


def test_a_request_is_checked_against_the_opset():
    model = parse(17, RELU)
    set_ir_version(model, 10)
    assert model.ir_version == 10
    with pytest.raises(StageError, match="opset 17: IR version 8"):
        set_ir_version(model, 7)
    with pytest.raises(StageError, match="no IR version"):
        set_ir_version(model, onnx.IR_VERSION + 1)


def test_the_weights_of_ir_version_3_stay_constants():
    model = parse(8, "g (float[2] x, float[2] w) => (float[2] y) <float[2] w = {1, 2}> { y = Add(x, w) }")
    model.ir_version = 3
    assert lowest_ir_version(model) == 3
    result = converted(model, 13)
    assert [value.name for value in result.graph.input] == ["x"]
    assert_gives(result, {"x": floats(2)}, [floats(2) + np.float32([1, 2])])
