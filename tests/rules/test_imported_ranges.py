"""The keyword `ranges` of `onnx_file`."""

import pytest

from modelmake import UsageError
from tests.stages.onnx.small_models import unary


@pytest.fixture(autouse=True)
def model(project):
    project.write("net.onnx", unary("Relu", "float[batch,?]").SerializeToString())


def test_checks_keep_to_the_ranges_in_the_targets_that_follow_too(project):
    project.rules("""
        net = onnx_file("net", "net.onnx", ranges={"batch": (3, 40), "input[1]": (20, 33)})
        optimize("fast", convert("old", net, opset=13))
    """)
    project.build()
    for name in ("net", "old", "fast"):
        sizes = project.manifest(name)["verification"]["sizes"]
        assert {dimension: (min(run), max(run)) for dimension, run in sizes.items()} == {
            "batch": (3, 40),
            "input[1]": (20, 33),
        }


def test_a_wrong_range_is_named(project):
    project.rules('onnx_file("net", "net.onnx", ranges={"bach": (1, 4)})')
    error = project.failure()
    assert 'Did you mean "batch"?' in error
    assert "They have batch, input[1]." in error
    project.rules('onnx_file("net", "net.onnx", ranges={"batch": 4})')
    with pytest.raises(UsageError, match=r"must be \(lowest, highest\)"):
        project.attempt()
