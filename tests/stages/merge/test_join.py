import io

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle
from modelmake.stage_args.merge import MergeSamplesArgs, PartsReference
from modelmake.stages.merge import reference, samples
from tests.stages.onnx.small_models import (
    dense,
    floats,
    import_model,
    merge_graphs,
    merged,
    parse,
    run,
    unary,
)

X = floats(2, 3)
HEAD = "g (float[n,3] input) => (float[n,3] output)"
LOCAL = {"local": 1}


def branch(then, otherwise):
    return f"""{{
        total = ReduceSum<keepdims=0>(input)
        zero = Constant<value_float=0.0>()
        positive = Greater(total, zero)
        output = If(positive) <
            then_branch = yes () => (float[n,3] t) {{ t = {then} }},
            else_branch = no () => (float[n,3] t) {{ t = {otherwise} }}>
    }}"""


def function(name, body):
    return f'<domain: "local", opset_import: ["": 18, "local": 1]> {name} (x) => (y) {{ y = {body} }}'


@pytest.mark.parametrize("sign", [1, -1])
def test_an_if_body_uses_an_outer_initializer(job, sign):
    w = floats(3, seed=1)
    part = parse(HEAD + branch("Add(input, w)", "Mul(input, w)"), w=w)
    x = sign * abs(X)
    assert_array_equal(run(merged(job, unary("Neg"), part), input=-x)["output"], x + w if sign > 0 else x * w)


def test_a_loop_body_uses_an_outer_initializer_and_the_connected_input(job):
    body = "b (int64 i, bool go, float[n,3] s) => (bool on, float[n,3] r)"
    body += "{ on = Identity(go)\n r = Sum(s, w, input) }"
    part = parse(
        HEAD + f'{{ output = Loop(times, "", input) <body = {body}> }}', w=floats(3), times=np.array(2)
    )
    once = 3 * X + 2 * floats(3)
    assert_allclose(run(merged(job, part, part), input=X)["output"], 3 * once + 2 * floats(3), atol=1e-5)


def test_a_local_function_is_called_inside_if(job):
    part = parse(
        HEAD + branch("local.Twice(input)", "Neg(input)") + function("Twice", "Add(x, x)"), domains=LOCAL
    )
    model = merged(job, part, part)
    assert [entry.name for entry in model.functions] == ["Twice"]
    assert_array_equal(run(model, input=abs(X))["output"], 4 * abs(X))


def test_a_local_function_named_like_a_standard_operator(job):
    text = HEAD + "{ t = local.Relu(input)\n output = Relu(t) }"
    parts = [parse(text + function("Relu", body), domains=LOCAL) for body in ("Neg(x)", "Add(x, x)")]
    assert_array_equal(run(merged(job, *parts), input=X)["output"], 2 * np.maximum(-X, 0))


def test_equal_functions_that_call_unequal_ones_stay_apart(job):
    text = HEAD + "{ output = local.Outer(input) }" + function("Outer", "local.Inner(x)")
    parts = [parse(text + function("Inner", body), domains=LOCAL) for body in ("Neg(x)", "Add(x, x)")]
    assert_array_equal(run(merged(job, *parts), input=X)["output"], -2 * X)


def test_sparse_initializers_survive(job):
    part = parse(HEAD + "{ output = Add(input, w) }")
    values, indices = map(onnx.numpy_helper.from_array, (np.float32([5]), np.int64([1])), ("w", ""))
    part.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [3]))
    graph = merge_graphs(job, [import_model(job, part)["graph"]] * 2)["graph"]
    model = onnx.ModelProto.FromString(job.store.read(graph.files["graph"]))
    assert len(model.graph.sparse_initializer) == 2
    assert_allclose(run(model, input=X)["output"], X + np.float32([0, 10, 0]), atol=1e-6)


def test_the_same_part_twice_has_its_weights_once(job):
    part, x = dense(1), floats(2, 32)
    model = merged(job, part, dense(2), part)
    assert len(model.graph.initializer) == 4
    expected = run(part, input=run(dense(2), input=run(part, input=x)["output"])["output"])
    assert_allclose(run(model, input=x)["output"], expected["output"], rtol=1e-5)


def test_opsets_ir_versions_and_metadata_are_brought_together(job):
    # Until opset 13, Softmax takes all the axes from `axis` on.
    old = unary("Softmax<axis=1>", "float[2,3,4]", opset=9, ir_version=4)
    new = unary("Softmax<axis=1>", "float[2,3,4]", opset=21, ir_version=10)
    onnx.helper.set_model_props(old, {"version": "1", "author": "a"})
    onnx.helper.set_model_props(new, {"version": "2"})
    model, x = merged(job, old, new), floats(2, 3, 4)
    assert (model.ir_version, [(entry.domain, entry.version) for entry in model.opset_import]) == (
        10,
        [("", 21)],
    )
    assert {entry.key: entry.value for entry in model.metadata_props} == {"version": "2", "author": "a"}
    first = np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)
    assert_allclose(
        run(model, input=x)["output"], np.exp(first) / np.exp(first).sum(1, keepdims=True), rtol=1e-5
    )


def test_a_part_with_the_default_versions_of_make_model(job):
    model = merged(job, onnx.helper.make_model(unary("Neg").graph), unary("Relu"))
    assert_array_equal(run(model, input=X)["output"], np.maximum(-X, 0))


def test_the_weights_of_an_ir_3_part_do_not_become_inputs(job):
    text = "g (float[n,3] x, float[3] w) => (float[n,3] y) { y = Add(x, w) }"
    model = merged(job, parse(text, opset=8, ir_version=3, w=floats(3)), unary("Neg"))
    assert [value.name for value in model.graph.input] == ["x"]
    assert_array_equal(run(model, x=X)["output"], -(X + floats(3)))


def test_other_domains_meet_only_where_their_nodes_keep_their_meaning(job):
    parts = [unary("ai.onnx.ml.Binarizer", domains={"ai.onnx.ml": version}) for version in (1, 3)]
    assert_array_equal(run(merged(job, *parts), input=X)["output"], X > 0)
    parts = [unary("acme.Blur", domains={"acme": version}) for version in (1, 2)]
    with pytest.raises(StageError, match='"a" uses Blur from version 1 of "acme"'):
        merged(job, *parts)


def test_the_reference_runs_the_parts_in_turn(job):
    parts = [import_model(job, model) for model in (dense(1), unary("Relu", "float[n,32]"))]
    outputs = {"inner": "a.product", "last": "b.output", "given": "a.input"}
    wiring = merge_graphs(job, [part["graph"] for part in parts], outputs=outputs)["wiring"]
    wiring = Bundle.decode(wiring.encode())
    x = floats(2, 32)
    results = reference.load(job, PartsReference(parts=[part["original"] for part in parts], wiring=wiring))(
        {"input": x}
    )
    product = x @ floats(32, 32, seed=1)
    assert list(results) == list(outputs)
    assert_allclose(
        list(results.values()), [product, np.maximum(product + floats(32, seed=101), 0), x], atol=1e-5
    )


def stored(job, label, *given):
    files = {}
    for index, sample in enumerate(given):
        for name, array in sample.items():
            np.save(encoded := io.BytesIO(), array)
            files[f"{index}/{name}"] = job.store.put(encoded.getvalue())
    return Bundle(files, {"names": [f"{label}{index}" for index in range(len(given))]})


def test_samples_are_inherited_for_exposed_inputs_and_joined_where_their_sizes_agree(job):
    add = parse("g (float[n,3] input, float[n,3] k) => (float[n,3] output) { output = Add(input, k) }")
    graphs = [import_model(job, model)["graph"] for model in (unary("Neg"), add, unary("Abs"))]
    first = stored(job, "a", {"input": X}, {"input": X})
    second = stored(job, "b", {"input": -X, "k": 2 * X}, {"input": floats(5, 3), "k": floats(5, 3)})
    composite = merge_graphs(job, graphs, prefix_io=True)
    result = samples.run(job, MergeSamplesArgs(**composite, samples=[first, second, first]))["samples"]
    assert result.data["names"] == ["a0 with b0", "a1", "b1"]
    assert result.files == {
        "0/K00-input": first.files["0/input"],
        "0/K01-k": second.files["0/k"],
        "1/K00-input": first.files["1/input"],
        "2/K01-k": second.files["1/k"],
    }
