"""A node that is converted by copying an earlier one's result must be right in its own place."""

import pytest

from tests.stages.onnx.opset.comparing import assert_converts, converted, floats, ints, parse


def test_repeated_layers_keep_their_own_values_and_names():
    layers = "\n".join(
        f'["norm{n}"] h{n}, mean{n} = LayerNormalization(x{n}, gain{n})\n x{n + 1} = Gelu(h{n})'
        for n in range(3)
    )
    inputs = "float[a,4] x0, float[4] gain0, float[4] gain1, float[4] gain2"
    model = parse(20, f"g ({inputs}) => (float[a,4] x3, float[a,1] mean1, float[a,1] mean2) {{ {layers} }}")
    feeds = {"x0": floats(3, 4)} | {f"gain{n}": floats(4, seed=n) for n in range(3)}
    assert_converts(model, feeds, 11, 13, 17)
    nodes = converted(model, 13).graph.node
    names = [node.name for node in nodes if node.name]
    assert len(names) == len(set(names))
    assert {n.name: n.output[0] for n in nodes if "norm" in n.name} == {f"norm{n}": f"h{n}" for n in range(3)}


@pytest.mark.parametrize(
    "pair",
    [
        "p = ReduceMax(x, zero)\n q = ReduceMax(x, one)",
        "p = Softmax<axis = 0>(x)\n q = Softmax<axis = 1>(x)",
        "p = LayerNormalization<axis = 0>(x, x)\n q = LayerNormalization<axis = 0>(x, y)",
        "p = LayerNormalization<axis = 0>(x, y)\n q = LayerNormalization<axis = 0>(x, y, y)",
    ],
)
def test_nodes_that_differ_in_one_thing_are_converted_apart(pair):
    head = "g (float[3,3] x, float[3,3] y) => (float[a,b] p, float[a,b] q)"
    model = parse(20, f"{head} <int64[1] zero = {{0}}, int64[1] one = {{1}}> {{ {pair} }}")
    assert_converts(model, {"x": floats(3, 3), "y": floats(3, 3, seed=1)}, 11, 13)


def test_what_was_learnt_upstream_of_one_node_is_not_assumed_of_the_next():
    # The first shape holds -1, and so no zero. The second looks the same, and holds one.
    model = parse(
        18,
        """g (float[?,?] x, float[?,?] y, int64[1] n, int64[2] other) => (float[?,?] p, float[?,?] q)
        <int64[1] rest = {-1}> {
            shape = Concat<axis = 0>(n, rest)
            p = Reshape<allowzero = 1>(x, shape)
            q = Reshape<allowzero = 1>(y, other)
        }""",
    )
    for value in (*model.graph.input[:2], *model.graph.output):
        for axis, dimension in enumerate(value.type.tensor_type.shape.dim):
            dimension.dim_param = f"{'in' if value.name in 'xy' else 'out'}{axis}"
    assert_converts(model, {"x": floats(2, 3), "y": floats(3, 0), "n": ints(3), "other": ints(0, 5)}, 13)
