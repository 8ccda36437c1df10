from modelmake.core.base.toposort import toposort

NEEDS = {"app": ["net", "data"], "net": ["weights", "data"], "report": ["app"], "weights": [], "data": []}


def test_each_node_comes_once_after_its_needs_in_the_order_given():
    assert toposort(["report", "data"], NEEDS.get) == ["weights", "data", "net", "app", "report"]


def test_a_node_that_is_done_is_left_out_with_what_only_it_needs():
    assert toposort(["app", "net"], NEEDS.get, done={"net"}) == ["data", "app"]


def test_a_chain_may_be_longer_than_the_recursion_limit():
    assert toposort([50_000], lambda n: [n - 1] if n else []) == list(range(50_001))
