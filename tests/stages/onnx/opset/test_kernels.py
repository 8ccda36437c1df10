"""The table of ONNX Runtime's kernels."""

import subprocess
import sys
from itertools import product

import onnxruntime
import pytest

from modelmake.stages.onnx.opset.kernels import kernels
from tests.stages.onnx.opset.write_kernel_table import installed_kernels, versions_of


def combinations(operator, first, last, takes):
    variables = sorted(takes)
    return {(operator, first, last, *variables, *kinds) for kinds in product(*(takes[v] for v in variables))}


@pytest.mark.skipif(onnxruntime.get_device() != "CPU", reason="the GPU package crashes when it is asked")
def test_the_table_is_that_of_the_installed_runtime():
    """If this fails after an upgrade, run write_kernel_table.py."""
    installed = (combinations(k.op_name, *versions_of(k), k.type_constraints) for k in installed_kernels())
    listed = (
        combinations(operator, versions[0], versions[-1], takes)
        for operator, rows in kernels().items()
        for versions, takes in rows
    )
    assert set().union(*listed) == set().union(*installed)


def test_a_conversion_asks_the_runtime_nothing():
    code = """if True:
        import sys
        from modelmake.stages.onnx.opset import convert_opset
        from onnx.parser import parse_model

        text = '<ir_version: 9, opset_import: ["": 20]> g (float[2] x) => (float[2] y) { y = Gelu(x) }'
        assert "Erf" in [node.op_type for node in convert_opset(parse_model(text), 17).graph.node]
        assert "onnxruntime" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)
