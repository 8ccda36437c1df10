"""Each way in which Polygraphy's `replace` corrupts a model, and others like them."""

import numpy as np
import onnx
import pytest

from tests.stages.onnx.small_models import floats, parse, run
from tests.stages.plugins.plugin_folders import (
    ALPHA,
    QUICK_GELU,
    branching,
    chain,
    fixed,
    gate,
    gated,
    graph,
    looping,
    operators,
)

X = floats(3, 4)
SIGMOID = 1 / (1 + np.exp(-ALPHA * X))


def valid(replacement):
    onnx.checker.check_model(replacement.model, full_check=True)
    return replacement.model


def test_another_consumer_of_the_input_stays_connected(plugins):
    plugins.add("gate", gate(**QUICK_GELU))
    model = valid(plugins.replace(graph(gated("x", "y") + "z = Abs(x)", outputs="y z", alpha=ALPHA)))
    assert operators(model) == ["QuickGelu", "Abs"]
    assert not model.graph.initializer
    np.testing.assert_allclose(run(model, x=X)["y"], X * SIGMOID, atol=1e-6)
    np.testing.assert_array_equal(run(model, x=X)["z"], np.abs(X))


@pytest.mark.parametrize(
    "use",
    [
        "z = Identity(y_g)",
        """on = Constant<value=bool {1}>()
           z = If(on) <then_branch = a () => (float[n,4] p) { p = Identity(y_g) },
                       else_branch = b () => (float[n,4] q) { q = Neg(y_g) }>""",
    ],
)
def test_an_inner_tensor_that_is_used_elsewhere_stays_computed(plugins, use):
    plugins.add("gate", gate(**QUICK_GELU))
    model = valid(plugins.replace(graph(gated("x", "y") + use, outputs="y z", alpha=ALPHA)))
    assert operators(model)[:3] == ["Mul", "Sigmoid", "QuickGelu"]
    np.testing.assert_allclose(run(model, x=X)["z"], SIGMOID, atol=1e-6)


def test_an_inner_tensor_that_is_an_output_stays_computed(plugins):
    plugins.add("gate", gate(**QUICK_GELU))
    model = valid(plugins.replace(graph(gated("x", "y"), outputs="y y_s", alpha=ALPHA)))
    assert operators(model) == ["Mul", "QuickGelu"]
    np.testing.assert_allclose(run(model, x=X)["y_s"], ALPHA * X)


def test_a_node_that_also_gives_another_tensor_stays_for_that_one(plugins):
    plugins.add("fused", fixed((["x"], ["y"])))
    source = graph("y, b = Split<axis=1, num_outputs=2>(x)\nz = Neg(b)", outputs="y z", kind="float[n,?]")
    result = plugins.replace(source)
    assert operators(valid(result)) == ["Split", "Fused", "Neg"]
    assert result.verify()["max_error"] == 0


def test_dead_nodes_and_unused_weights_of_the_source_are_left_alone(plugins):
    plugins.add("gate", gate())
    model = valid(plugins.replace(graph(gated("x", "y") + "dead = Neg(x)", alpha=ALPHA, spare=floats(4))))
    assert operators(model) == ["Gate", "Neg"]
    assert [tensor.name for tensor in model.graph.initializer] == ["spare"]


def test_of_overlapping_matches_the_earlier_wins(plugins):
    plugins.add("twice", chain("twice", "Neg", "Neg"))
    result = plugins.replace(graph("a = Neg(x)\nb = Neg(a)\ny = Neg(b)"))
    assert operators(valid(result)) == ["Twice", "Neg"]
    skipped = 'the instance that gives "y" overlaps the instance that gives "b", of plugin "twice"'
    assert result.plugins == {"twice": {"op": "Twice", "replaced": 1, "skipped": [skipped]}}
    assert skipped in plugins.warnings[0]
    assert result.config[0]["instances"] == [{"inputs": ["x"], "outputs": ["b"]}]
    assert result.verify()["max_error"] == 0


def test_of_overlapping_plugins_the_larger_wins_and_then_the_first_by_name(plugins):
    plugins.add("a", chain("a", "Neg", "Abs"))
    plugins.add("c", chain("c", "Neg", "Abs", "Exp"))
    plugins.add("b", chain("b", "Abs", "Exp", "Sin"))
    result = plugins.replace(graph("p = Neg(x)\nq = Abs(p)\nr = Exp(q)\ny = Sin(r)"))
    assert operators(valid(result)) == ["Neg", "B"]


def test_instances_may_share_what_prepares_a_constant(plugins):
    plugins.add("fused", fixed((["x", "w"], ["a"]), (["a", "w"], ["y"])))
    result = plugins.replace(graph("t = Transpose(w)\na = MatMul(x, t)\ny = MatMul(a, t)", w=floats(4, 4)))
    assert operators(valid(result)) == ["Fused", "Fused"]
    assert result.verify()["max_error"] == 0


def test_a_match_in_a_body_that_is_replaced_whole_is_skipped(plugins):
    plugins.add("gate", gate())
    plugins.add("fused", fixed((["x", "alpha"], ["y"])))
    result = plugins.replace(branching())
    assert operators(valid(result)) == ["Fused"]
    assert len(result.plugins["gate"]["skipped"]) == 2
    assert result.verify()["max_error"] == 0


@pytest.mark.parametrize("body", ["a = MatMul(x, w)\ny = Relu(a)", "t = Transpose(w)\ny = MatMul(x, t)"])
def test_a_weight_cannot_vanish(plugins, body):
    plugins.add("fused", fixed((["x"], ["y"])))
    source = graph(body, w=floats(4, 4))
    config = "{name: fused, op: Fused, instances: [{inputs: [x], outputs: [y]}]}"
    for refusal in (plugins.refusal(source), plugins.refusal(source, config=config)):
        assert 'plugin "fused"' in refusal
        assert 'the weight "w" (float32[4, 4])' in refusal


def test_a_scalar_must_be_read_unless_a_config_lists_the_instance(plugins):
    plugins.add("gate", gate(alpha="len(alpha.shape) + 1.702"))
    source = graph(gated("x", "y"), alpha=ALPHA)
    assert 'the weight "alpha"' in plugins.refusal(source)
    config = "{name: gate, op: Gate, instances: [{inputs: [x], outputs: [y]}]}"
    assert operators(plugins.replace(source, config).model) == ["Gate"]


def test_shapes_axes_and_literals_are_not_weights(plugins):
    plugins.add("fused", fixed((["x"], ["y"])))
    body = "half = Constant<value=float {0.5}>()\na = Mul(x, half)\ny = Reshape(a, shape)"
    result = plugins.replace(graph(body, shape=np.array([-1, 4])))
    assert operators(valid(result)) == ["Fused"]
    assert result.verify()["max_error"] == 0


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        (["x"], ["y"], 'also uses "other", which is not among its inputs'),
        (["other"], ["y"], 'also uses "inner", which is not among its inputs'),
        ([], ["y"], "which is not among its inputs"),
        (["x", "othre"], ["y"], 'there is no tensor "othre". Did you mean "other"?'),
        (["x"], ["iner"], 'there is no tensor "iner". Did you mean "inner"?'),
        (["x"], ["u"], '"u" cannot be an output'),
    ],
)
def test_an_instance_must_fit_the_graph(plugins, inputs, outputs, message):
    plugins.add("fused", fixed((inputs, outputs)))
    source = graph("far = Neg(u)\nother = Abs(far)\ninner = Neg(x)\ny = Add(inner, other)", inputs="x u")
    assert message in plugins.refusal(source)


def test_an_instance_that_would_feed_itself_is_refused(plugins):
    plugins.add("fused", fixed((["x", "b"], ["a", "y"])))
    assert "would need its own output" in plugins.refusal(graph("a = Neg(x)\nb = Abs(a)\ny = Add(b, x)"))


def test_the_consumer_of_an_early_output_moves_after_the_plugin(plugins):
    plugins.add("fused", fixed((["x"], ["a", "y"])))
    result = plugins.replace(graph("a = Neg(x)\nz = Abs(a)\ny = Exp(a)", outputs="y z"))
    assert operators(valid(result)) == ["Fused", "Abs"]


@pytest.mark.parametrize(("source", "count"), [(branching(), 2), (looping(), 1)], ids=["If", "Loop"])
def test_matches_inside_bodies_are_replaced(plugins, source, count):
    plugins.add("gate", gate(**QUICK_GELU))
    result = plugins.replace(source)
    model = valid(result)
    assert (operators(model).count("QuickGelu"), operators(model).count("Sigmoid")) == (count, 0)
    for x in (np.abs(X), -np.abs(X)):
        np.testing.assert_allclose(run(model, x=x)["y"], run(source, x=x)["y"], atol=1e-6)
    assert plugins.replace(source, result.config_text).model == model


def test_a_name_that_two_bodies_have_needs_its_graph(plugins):
    refusal = plugins.refusal(
        branching(), config="{name: a, op: A, instances: [{inputs: [x], outputs: [t]}]}"
    )
    assert '"y.then_branch", "y.else_branch"' in refusal


def test_graph_patterns_work_on_a_tensor_that_a_body_uses_too(plugins):
    plugins.add("total", chain("total", "ReduceSum"))
    assert operators(valid(plugins.replace(branching())))[0] == "Total"


@pytest.mark.parametrize(("ir_version", "opset"), [(8, 15), (10, 21)])
def test_all_else_about_the_model_is_kept(plugins, ir_version, opset):
    plugins.add("gate", gate(version=2, namespace="acme"))
    source = parse(
        f"""g (float[n,4] x) => (float[n,4] y) {{ {gated("x", "a")} y = local.Twice(a) }}
        <domain: "local", opset_import: ["": {opset}]> Twice (p) => (q) {{ q = Add(p, p) }}""",
        opset,
        ir_version,
        {"local": 1},
        alpha=ALPHA,
    )
    onnx.helper.set_model_props(source, {"labels": "cat,dog"})
    source.doc_string, source.model_version, source.producer_name = "about", 7, "maker"
    model = valid(plugins.replace(source))

    node = model.graph.node[0]
    assert node.domain == "trt.plugins"
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    assert attributes == {"alpha": ALPHA, "plugin_version": b"2", "plugin_namespace": b"acme"}
    assert list(model.graph.value_info) == [onnx.helper.make_tensor_value_info("a", 1, ["n", 4])]
    assert model.opset_import.pop() == onnx.helper.make_opsetid("trt.plugins", 1)
    for side in (model, source):
        for field in ("node", "initializer", "value_info"):
            side.graph.ClearField(field)
    assert model == source


def test_a_standard_operator_stays_in_the_default_domain(plugins):
    plugins.add("fused", fixed((["x"], ["y"]), op="Softplus"))
    source = graph("one = Constant<value=float {1}>()\ne = Exp(x)\ns = Add(e, one)\ny = Log(s)")
    result = plugins.replace(source)
    assert [(node.domain, node.op_type) for node in valid(result).graph.node] == [("", "Softplus")]
    assert result.verify()["plugins"] == {"fused": "kernel"}

    plugins.add("fused", fixed((["x"], ["y"], {"tile": 4}), op="Softplus"))
    assert 'give its metadata a "domain"' in plugins.refusal(source)


@pytest.mark.parametrize("seed", range(25))
def test_random_instances_in_random_graphs_keep_every_output(plugins, seed):
    rng = np.random.default_rng(seed)
    operands = {"x": []}
    for number in range(25):
        operands[f"t{number}"] = [str(name) for name in rng.choice(list(operands)[-4:], rng.integers(1, 3))]
    body = "\n".join(
        f"{name} = {'Sin' if len(used) == 1 else 'Sub'}({', '.join(used)})"
        for name, used in operands.items()
        if used
    )
    instances = []
    for output in map(str, rng.choice(list(operands)[1:], 8)):
        inner = [name for name in operands[output] if name != "x" and rng.random() < 0.7]
        inputs = {used for name in (output, *inner) for used in operands[name]} - set(inner)
        instances.append((sorted(inputs), [output]))
    plugins.add("fused", fixed(*instances))
    outputs = {"t24", *rng.choice(list(operands)[1:], 4)}
    result = plugins.replace(graph(body, outputs=" ".join(sorted(outputs))))

    facts = result.plugins["fused"]
    assert operators(valid(result)).count("Fused") == facts["replaced"] == 8 - len(facts["skipped"])
    assert result.verify()["max_error"] == 0
