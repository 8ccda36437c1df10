import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from modelmake.core.base.errors import StageError
from tests.stages.onnx.small_models import dense, floats, merged, parse, run, shapes, unary

X, Y = floats(2, 3), floats(2, 3, seed=1)
FORK = parse("g (float[n,3] x) => (float[n,3] neg, float[n,3] abs) { neg = Neg(x)\n abs = Abs(x) }")
SUB = parse("g (float[n,3] p, float[n,3] q) => (float[n,3] difference) { difference = Sub(p, q) }")
THROUGH = parse("g (float[n,3] x) => (float[n,3] x) {}")


def names(model):
    return [value.name for value in model.graph.input], [value.name for value in model.graph.output]


def test_a_chain_keeps_plain_names_outside_and_prefixes_those_inside(job):
    model = merged(job, unary("Neg"), unary("Relu"), unary("Sqrt"))
    assert names(model) == (["input"], ["output"])
    assert [node.output[0] for node in model.graph.node] == ["K00-output", "K01-output", "output"]
    assert_allclose(run(model, input=X)["output"], np.sqrt(np.maximum(-X, 0)), rtol=1e-6)


def test_the_only_output_feeds_the_only_input(job):
    model = merged(job, SUB, FORK)
    assert names(model) == (["p", "q"], ["neg", "abs"])
    assert_array_equal(run(model, p=X, q=Y)["neg"], Y - X)


def test_what_is_left_unconnected_is_exposed_in_part_order(job):
    model = merged(job, FORK, SUB, io_maps=[[("abs", "q")]])
    assert names(model) == (["x", "p"], ["neg", "difference"])
    assert_array_equal(run(model, x=X, p=Y)["difference"], Y - abs(X))


def test_only_names_that_clash_are_prefixed(job):
    model = merged(job, unary("Neg"), unary("Abs"), FORK, connect={})
    assert names(model) == (["K00-input", "K01-input", "x"], ["K00-output", "K01-output", "neg", "abs"])


def test_an_input_and_an_output_of_one_name_are_told_apart(job):
    last = parse("g (float[n,3] y) => (float[n,3] x) { x = Relu(y) }")
    assert names(merged(job, FORK, last, io_maps=[[("neg", "y")]])) == (["K00-x"], ["abs", "K01-x"])


def test_one_output_feeds_two_inputs(job):
    product = parse("g (float[n,3] p, float[n,3] q) => (float[n,3] y) { y = Mul(p, q) }")
    model = merged(job, unary("Relu"), product, io_maps=[[("output", "p"), ("output", "q")]])
    assert_array_equal(run(model, input=X)["y"], np.maximum(X, 0) ** 2)


def test_a_diamond_is_wired_whatever_the_order_of_its_parts(job):
    connect = {"a.p": "b.output", "a.q": "c", "b.input": "d.neg", "c": "d.neg"}
    model = merged(job, SUB, unary("Relu"), unary("Abs"), FORK, connect=connect)
    assert names(model) == (["x"], ["difference", "abs"])
    assert_array_equal(run(model, x=X)["difference"], np.maximum(-X, 0) - abs(X))


@pytest.mark.parametrize(
    ("connect", "name"), [({"b.input": "a.x"}, "x"), ({"a.x": "image", "b.input": "image"}, "image")]
)
def test_parts_share_an_input(job, connect, name):
    model = merged(job, FORK, unary("Relu"), connect=connect)
    assert names(model) == ([name], ["neg", "abs", "output"])
    assert_array_equal(run(model, **{name: X})["output"], np.maximum(X, 0))


@pytest.mark.parametrize("position", range(3))
def test_a_part_whose_output_is_its_input(job, position):
    parts = [unary("Neg"), unary("Relu")]
    parts.insert(position, THROUGH)
    model = merged(job, *parts)
    (given,), (taken,) = names(model)
    assert_array_equal(run(model, **{given: X})[taken], np.maximum(-X, 0))


def test_a_composite_that_only_passes_its_input_on(job):
    assert_array_equal(run(merged(job, THROUGH), x=X)["x"], X)
    assert_array_equal(run(merged(job, THROUGH, THROUGH), **{"K00-x": X})["K01-x"], X)


def test_outputs_are_chosen_renamed_and_kept(job):
    outputs = {"last": "output", "again": "b.output", "between": "a.neg"}
    model = merged(job, FORK, unary("Relu"), io_maps=[[("neg", "input")]], outputs=outputs)
    results = run(model, x=X)
    assert list(results) == ["last", "again", "between"]
    assert_array_equal(list(results.values()), [np.maximum(-X, 0), np.maximum(-X, 0), -X])


def test_an_inner_value_becomes_an_output_and_what_follows_it_is_dropped(job):
    model = merged(job, dense(1), dense(2), outputs=["a.product"])
    assert shapes(model.graph.output) == {"product": ["batch", 32]}
    assert [tensor.name for tensor in model.graph.initializer] == ["K00-w"]
    x = floats(2, 32)
    assert_allclose(run(model, input=x)["product"], x @ floats(32, 32, seed=1), atol=1e-5)


def test_a_composite_of_composites_whose_names_look_prefixed(job):
    inner = merged(job, unary("Neg"), unary("Abs"), connect={})
    model = merged(job, unary("Relu"), inner, unary("Neg"), connect={"c.input": "a.output"})
    results = run(model, **{"input": X, "K00-input": Y, "K01-input": X})
    assert list(results) == ["K00-output", "K01-output", "output"]
    assert_array_equal(list(results.values()), [-Y, abs(X), -np.maximum(X, 0)])


def test_an_input_with_a_default_stays_optional_until_it_is_connected(job):
    scaled = parse("g (float[2,3] x, float[2,3] k) => (float[2,3] y) { y = Mul(x, k) }", k=Y)
    model = merged(job, unary("Neg"), scaled)
    assert_array_equal(run(model, input=X)["y"], -X * Y)
    assert_array_equal(run(model, input=X, k=X)["y"], -X * X)
    model = merged(job, unary("Neg"), scaled, io_maps=[[("output", "k")]])
    assert not model.graph.initializer
    assert_array_equal(run(model, input=X, x=X)["y"], -X * X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r'which input of "b" .*\nIts inputs are: p, q'),
        ({"io_maps": [[("outptu", "p")]]}, '"a" has no output "outptu". Did you mean "output"'),
        ({"io_maps": [[("output", "difference")]]}, '"b" has no input "difference"'),
        ({"connect": {"a": "b.difference", "a.input": "x"}}, "a.input is connected twice"),
        ({"connect": {}, "outputs": ["diference"]}, 'Did you mean "difference"'),
        ({"connect": {"b.p": "x"}, "outputs": {"x": "a.output"}}, 'two of the .* named "x"'),
    ],
)
def test_bad_wiring_is_explained(job, options, message):
    with pytest.raises(StageError, match=message):
        merged(job, unary("Neg"), SUB, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("parts", "io_maps"),
    [
        ([unary("Neg"), unary("Relu"), unary("Abs")], None),
        ([FORK, SUB, FORK], [[("abs", "q")], [("difference", "x")]]),
        ([FORK], None),
    ],
)
def test_prefixed_names_and_results_are_those_of_kornia(job, parts, io_maps):
    from kornia.onnx import ONNXSequential

    peer = ONNXSequential(*parts, io_maps=io_maps)
    session = peer.get_session()
    model = merged(job, *parts, io_maps=io_maps, prefix_io=True)
    assert names(model) == ([v.name for v in session.get_inputs()], [v.name for v in session.get_outputs()])
    feeds = dict(zip(names(model)[0], (X, Y), strict=False))
    assert_array_equal(list(run(model, **feeds).values()), peer(*feeds.values()))
