"""The node test cases that ship in the onnx package, with their own expected outputs."""

import pytest

from benchmarks.convert import node_cases, ours, outcome


@pytest.fixture(scope="module")
def cases():
    return list(node_cases())


def assert_share_is_right(cases, opset, share):
    outcomes = {case.name: outcome(case, ours, opset) for case in cases}
    assert {name: result.detail for name, result in outcomes.items() if result.kind == "wrong"} == {}
    assert sum(result.kind == "right" for result in outcomes.values()) >= share * len(cases) > 1000


@pytest.mark.parametrize("opset", [13, 17])
def test_nearly_all_convert_and_none_is_wrong(cases, opset):
    assert_share_is_right(cases, opset, 0.98)


@pytest.mark.parametrize(("opset", "share"), [(11, 0.95), (28, 0.99)])
def test_none_is_wrong_at_the_ends_of_the_range(cases, opset, share):
    # The expanded cases take most of the time, and repeat the others.
    assert_share_is_right([case for case in cases if "expanded" not in case.name], opset, share)
