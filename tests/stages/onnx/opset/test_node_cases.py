"""The node test cases that ship in the onnx package, with their own expected outputs."""

import pytest

from benchmarks.convert import node_cases, ours, outcome


@pytest.fixture(scope="module")
def cases():
    return list(node_cases())


@pytest.mark.parametrize(("opset", "share"), [(11, 0.96), (13, 0.98), (17, 0.98), (28, 0.99)])
def test_nearly_all_convert_and_none_is_wrong(cases, opset, share):
    outcomes = {case.name: outcome(case, ours, opset) for case in cases}
    assert {name: result.detail for name, result in outcomes.items() if result.kind == "wrong"} == {}
    assert sum(result.kind == "right" for result in outcomes.values()) >= share * len(cases) > 1500
