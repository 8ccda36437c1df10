import pytest

from modelmake import UsageError
from modelmake.core.base.errors import StageError
from modelmake.runtime import TensorSpec
from modelmake.stages.engines.profile import Profile
from modelmake.stages.onnx.slots import Dimension
from modelmake.stages.verify.interface import Interface
from tests.stages.onnx.small_models import unary


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ('backend="tensorRT"', 'Did you mean "tensorrt"?'),
        ('precision="fp16"', "Build it from a quantize()"),
        ('backend="tensorrt", precision="int8"', 'no precision "int8".\nUse "fp16"'),
        ('backend="tensorrt", precision="half"', 'one of "fp32", "tf32", "fp16"'),
        ("ranges=[1, 8]", "ranges must be a dict"),
        ('ranges={"batch": (1, None)}', "(lowest, usual, highest)"),
        ('ranges={"batch": (8, 1)}', "must rise"),
        ('ranges={"batch": (1, 9, 8)}', "must rise"),
        ('ranges={"batch": 0}', "1 or more"),
        ('architectures="sm_89"', 'is for backend="tensorrt"'),
        ('backend="tensorrt", architectures=["ada"]', '["sm_86", "sm_89"]'),
        ('plugins="kernels.py"', "only TensorRT has plugins in Python"),
        ('plugins="libmissing.so"', "libmissing.so does not exist"),
        ('plugins="hf://owner/name/libops.so"', "files of the project"),
        ('backend="executorch", plugins="libops.so"', "linked into the app"),
        ('backend="executorch"', '"net.onnx" is not an export() target'),
        ("min_cosine=2", "from -1 to 1"),
        ("external_data=True", 'unknown keyword "external_data"'),
    ],
)
def test_a_bad_declaration_is_refused(project, keywords, words):
    project.write("net.onnx", unary("Relu").SerializeToString())
    project.rules(f'engine("fast", "net.onnx", {keywords})')
    with pytest.raises(UsageError, match=r"rules/main\.py:2") as raised:
        project.attempt()
    assert words in str(raised.value)


def test_an_engine_is_no_source_for_an_onnx_rule(project):
    project.write("net.onnx", unary("Relu").SerializeToString())
    project.rules('convert("old", engine("fast", "net.onnx"), opset=13)')
    with pytest.raises(UsageError, match='"fast" is not an ONNX model'):
        project.attempt()


def test_a_profile_takes_the_rules_ranges_over_the_sources():
    inputs = [
        TensorSpec("ids", "int64", ("batch", "past")),
        TensorSpec("mask", "bool", ("batch", "past + 1")),
    ]
    source = Interface(inputs, {"batch": Dimension(2, None, 64), "past": Dimension(16, 4, 512)})
    lowest, usual, highest = Profile(source, {"batch": [4, None, 8]}).shapes()
    assert (lowest["mask"], usual["mask"], highest["mask"]) == ((4, 5), (4, 17), (8, 513))
    with pytest.raises(StageError, match="the source holds only from 4 to 512"):
        Profile(source, {"past": [1, None, 128]})


def test_the_range_that_is_suggested_is_one_that_the_source_holds():
    source = Interface([TensorSpec("x", "float32", ("side",))], {"side": Dimension(224, 32)})
    with pytest.raises(StageError, match=r'ranges=\{"side": \(32, 224\)\}'):
        Profile(source, {}).require_bounds("TensorRT")
