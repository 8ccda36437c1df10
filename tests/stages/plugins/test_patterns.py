"""Plugin folders, configs and `replace_with_plugin`, sound and faulty."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from modelmake.core.base.errors import DamageError
from tests.stages.onnx.small_models import floats, import_model, run
from tests.stages.plugins.plugin_folders import ALPHA, branching, chain, fixed, gate, gated, graph, operators

SOURCE = graph("a = Neg(x)\nb = Abs(a)\ny = Exp(b)")
CONFIG = "name: fused\nop: Fused\ninstances:\n- inputs: [x]\n  outputs: [b]\n"
SHIFT = """
def get_plugin_metadata():
    return {"name": "shift", "op": "Shift"}

def get_matching_subgraphs(graph):
    return [{"inputs": ["x"], "outputs": ["y"], "attributes": {"by": graph.tensors()["w"].values}}]
"""


def attributes(model):
    return [{a.name: onnx.helper.get_attribute_value(a) for a in n.attribute} for n in model.graph.node]


def test_each_folder_has_its_own_modules(plugins):
    for name, operator in (("first", "Neg"), ("second", "Exp")):
        late = """
        from . import shapes as relative
        import shapes
        match = get_matching_subgraphs

        def get_matching_subgraphs(graph):
            import json, later
            return [m | {"attributes": {"n": [shapes.N, relative.N, later.N, json.N]}} for m in match(graph)]
        """
        plugins.add(name, chain(name, operator), late)
        for module in ("shapes", "later", "json"):
            plugins.add(name, f"N = {len(name)}", file=f"{module}.py")
    assert attributes(plugins.replace(SOURCE).model) == [{"n": [5] * 4}, {}, {"n": [6] * 4}]


def test_each_pattern_has_its_own_registered_methods(plugins):
    for name, ends in (("first", ("x", "a")), ("second", ("b", "y"))):
        registering = f"""
        import onnx_graphsurgeon as gs

        @gs.Graph.register()
        def ends(graph):
            return {ends}

        def get_matching_subgraphs(graph):
            yield {{"inputs": graph.ends()[:1], "outputs": graph.ends()[1:]}}
        """
        plugins.add(name, fixed(name=name, op=name.title()), registering)
    assert operators(plugins.replace(SOURCE).model) == ["First", "Abs", "Second"]


def test_a_pattern_that_fails_on_a_body_says_so(plugins):
    plugins.add("fused", fixed(), "def get_matching_subgraphs(graph):\n    graph.inputs[0]")
    assert 'It was given the body "y.then_branch"' in plugins.refusal(branching())


def test_a_pattern_that_changes_its_graph_harms_nothing(plugins):
    plugins.add("a", fixed(name="a"), "def get_matching_subgraphs(graph):\n    graph.nodes.clear()")
    plugins.add("b", chain("b", "Abs"))
    assert operators(plugins.replace(SOURCE).model) == ["Neg", "B", "Exp"]


def test_include_and_exclude(plugins):
    for name, operator in (("neg", "Neg"), ("exp", "Exp")):
        plugins.add(name, chain(name, operator, op=f"My{operator}"))
    config = plugins.replace(SOURCE).config_text
    plugins.add("broken", "raise RuntimeError")
    for options in ({}, {"config": config}):
        assert operators(plugins.replace(SOURCE, include=["neg"], **options).model) == ["MyNeg", "Abs", "Exp"]
        result = plugins.replace(SOURCE, exclude=["neg", "broken"], **options)
        assert operators(result.model) == ["Neg", "Abs", "MyExp"]
        assert 'Did you mean "neg"?' in plugins.refusal(SOURCE, exclude=["negs"], **options)


@pytest.mark.parametrize("config", [None, CONFIG], ids=["matching", "config"])
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (
            "import no_such_module",
            "importing it raised ModuleNotFoundError: No module named 'no_such_module'",
        ),
        ("def broken(:", "importing it raised SyntaxError"),
        ("raise SystemExit(0)", "importing it raised SystemExit"),
        ("def get_plugin_metadata(): return {'name': 'fused'}", 'a plugin needs "op"'),
        ("def get_plugin_metadata(): return {'op': 'F', 'domian': 'a'}", 'Did you mean "domain"?'),
        ("def replace_with_plugin(**_): 1 / 0", "replace_with_plugin() raised ZeroDivisionError"),
    ],
)
def test_a_faulty_pattern_is_never_passed_over(plugins, config, fault, message):
    plugins.add("fused", fixed((["x"], ["b"])), fault)
    refusal = plugins.refusal(SOURCE, config=config)
    assert refusal.startswith("plugins/fused/pattern.py: ")
    assert message in refusal


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return graph.nodes[9]", "get_matching_subgraphs() raised IndexError"),
        ("return {'inputs': ['x']}", "must return a list of instances"),
        ("return [{'inputs': 'x', 'outputs': ['b']}]", 'needs "inputs", a list'),
        ("return [{'inputs': ['x'], 'outputs': []}]", "needs outputs"),
        ("return [{'inputs': ['x'], 'outputs': ['b'], 'attrs': {}}]", 'Did you mean "attributes"?'),
        ("return [{'inputs': ['x'], 'outputs': ['b'], 'attributes': {'k': None}}]", 'attribute "k" must be'),
        ("return [{'inputs': ['x'], 'outputs': ['b'], 'attributes': {'k': len}}]", 'attribute "k" must be'),
        ("return [{'inputs': ['x'], 'outputs': ['b'], 'attributes': {'k': 2**70}}]", 'attribute "k" must be'),
    ],
)
def test_bad_matches(plugins, body, message):
    plugins.add("fused", fixed(), f"def get_matching_subgraphs(graph):\n    {body}")
    assert message in plugins.refusal(SOURCE)


def test_no_match_is_an_error_unless_it_is_allowed(plugins):
    Path("plugins").mkdir()
    assert "holds no plugin" in plugins.refusal(SOURCE)
    plugins.add("sine", chain("sine", "Sin"))
    assert "Give the folder above it" in plugins.refusal(SOURCE, plugin_dir="plugins/sine")
    assert "(tried: sine)" in plugins.refusal(SOURCE)
    assert "lists no instance" in plugins.refusal(SOURCE, config="")
    result = plugins.replace(SOURCE, allow_no_match=True)
    assert (operators(result.model), result.config) == (operators(SOURCE), [])
    assert result.verify()["status"] == "passed"


def test_two_plugins_cannot_have_one_name(plugins):
    plugins.add("a", fixed())
    plugins.add("b", fixed())
    assert 'plugins/a/pattern.py has the name "fused" too' in plugins.refusal(SOURCE)


def test_attributes_of_every_kind_survive_the_config(plugins):
    given = (
        "{'i': np.int64(3), 'f': np.float32(0.5), 'on': True, 'text': '1e5', 'pair': (1, 2.5), 'none': []}"
    )
    matching = f"return [{{'inputs': ['x'], 'outputs': ['y'], 'attributes': {given}}}]"
    plugins.add("fused", "import numpy as np", fixed(), f"def get_matching_subgraphs(graph):\n    {matching}")
    result = plugins.replace(SOURCE)
    assert attributes(result.model) == [
        {"i": 3, "f": 0.5, "on": 1, "text": b"1e5", "pair": [1, 2.5], "none": []}
    ]
    assert plugins.replace(SOURCE, result.config_text).model == result.model


def test_a_config_replaces_exactly_what_it_lists(plugins):
    plugins.add("gate", gate(domain="acme"))
    source = graph(gated("x", "a") + gated("a", "y"), alpha=ALPHA)
    config = "{name: gate, op: Gate, instances: [{inputs: [a], outputs: [y], attributes: {alpha: 2e-1}}]}"
    model = plugins.replace(source, config).model
    assert operators(model) == ["Mul", "Sigmoid", "Mul", "Gate"]
    assert (model.graph.node[3].domain, attributes(model)[3]) == ("acme", {"alpha": np.float32(0.2)})


def test_a_config_finds_a_pattern_by_the_name_in_its_metadata(plugins):
    plugins.add("another_folder", fixed(domain="acme"))
    assert plugins.replace(SOURCE, CONFIG).model.graph.node[0].domain == "acme"
    assert not plugins.warnings
    assert operators(plugins.replace(SOURCE, CONFIG.replace("fused", "lost")).model) == ["Fused", "Exp"]
    assert 'plugin "lost" has no pattern' in plugins.warnings[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_may_be_saved_on_windows(plugins, encoding):
    windows = f"---\n{CONFIG}---\n".replace("\n", "\r\n").encode(encoding)
    assert plugins.replace(SOURCE, windows).files == plugins.replace(SOURCE, CONFIG).files


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("name: [", "is not valid YAML"),
        ("- name: fused", 'a plugin is a dict with a "name"'),
        ("{name: fused, op: Fused}", 'it needs "instances"'),
        (CONFIG + "op: Other", 'the duplicate key "op"'),
        (CONFIG.replace("[b]", "!!python/tuple [b]"), "is not valid YAML"),
    ],
)
def test_bad_configs(plugins, config, message):
    refusal = plugins.refusal(SOURCE, config=config, config_label="my.yaml")
    assert refusal.startswith("my.yaml: ")
    assert message in refusal


def test_weights_in_a_config_hold_while_the_pattern_still_reads_the_same(plugins):
    plugins.add("shift", SHIFT)
    source = graph("y = Add(x, w)", w=floats(1, 4))
    result = plugins.replace(source)
    assert attributes(result.model) == [{"by": floats(4).tolist()}]
    assert plugins.replace(source, result.config_text).model == result.model
    retrained = graph("y = Add(x, w)", w=floats(1, 4, seed=1))
    assert "Match again" in plugins.refusal(retrained, config=result.config_text)


def test_a_pattern_cannot_swallow_damage_to_the_store(plugins, job, monkeypatch):
    swallowing = "def get_matching_subgraphs(graph):\n    try: graph.tensors()['w'].values\n    except: pass"
    plugins.add("fused", fixed(), swallowing)
    source = graph("y = Add(x, w)", w=floats(64, 4))
    imported = import_model(job, source)
    job.store.checked_path(imported["slots"].files["w"]).write_bytes(b"rot")
    monkeypatch.setattr("tests.stages.plugins.plugin_folders.import_model", lambda *_: imported)
    with pytest.raises(DamageError):
        plugins.replace(source)


def custom(*lines):
    start = "def replace_with_plugin(graph, input_tensors, output_tensors, attrs=None, op=None):"
    return "\n    ".join([start, *lines])


CUT = "for t in input_tensors: t.outputs.clear()", "for t in output_tensors: t.inputs.clear()"


def test_a_custom_replacement_cannot_disconnect_its_neighbours(plugins):
    steps = (
        "(turned,) = graph.layer(op='Transpose', inputs=[input_tensors[1]], outputs=['turned'])",
        "inputs = [input_tensors[0], turned, [0.5]]",
        "graph.layer(op=op, inputs=inputs, outputs=output_tensors, attrs={'layout': 'rows'})",
        "graph.cleanup().toposort()",
    )
    reference = "def reference(x, w, half, layout):\n    return x @ w.T"
    plugins.add("fused", fixed((["x", "w"], ["a"]), (["a", "w"], ["y"])), custom(*CUT, *steps), reference)
    source = graph("a = MatMul(x, w)\ny = MatMul(a, w)\nturned = Abs(x)", outputs="y turned", w=floats(4, 4))
    result = plugins.replace(source)
    onnx.checker.check_model(result.model, full_check=True)
    assert operators(result.model) == ["Transpose", "Fused", "Transpose", "Fused", "Abs"]
    assert result.verify()["plugins"] == {"fused": "reference"}


@pytest.mark.parametrize("ir_version", [3, 9])
@pytest.mark.parametrize("change", ["w.values = 2 * w.values", "w.values[:] *= 2"])
def test_a_custom_replacement_changes_a_weight_for_itself_alone(plugins, change, ir_version):
    steps = (
        "w = input_tensors[1]",
        change,
        "graph.layer(op=op, inputs=input_tensors, outputs=output_tensors)",
    )
    plugins.add("fused", fixed((["x", "w"], ["y"]), op="Mul"), custom(*CUT, *steps))
    w, x = floats(4), floats(2, 4)
    source = graph(
        "a = Mul(x, w)\ny = Add(a, a)\nz = Add(x, w)", outputs="y z", opset=8, ir_version=ir_version, w=w
    )
    if ir_version == 3:
        source.graph.input.append(onnx.helper.make_tensor_value_info("w", 1, [4]))
    outputs = run(plugins.replace(source).model, x=x)
    np.testing.assert_array_equal([outputs["y"], outputs["z"]], [2 * x * w, x + w])


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (["return None"], "left as it is by replace_with_plugin()"),
        (CUT, "must leave a node that gives each of the outputs"),
        (
            ["graph.layer(op=op, inputs=input_tensors, outputs=output_tensors)"],
            'left two nodes that give "y"',
        ),
        ([*CUT, "graph.layer(op=op, inputs=['new'], outputs=output_tensors)"], "which no node gives"),
        ([*CUT, "graph.layer(op=op, inputs=input_tensors[:1], outputs=output_tensors)"], 'the weight "w"'),
    ],
)
def test_bad_custom_replacements(plugins, steps, message):
    plugins.add("fused", fixed((["x", "w"], ["y"])), custom(*steps))
    assert message in plugins.refusal(graph("y = Add(x, w)", w=floats(4)))


CENTRED = "w = Constant<value=float[4] {1, 2, 3, 4}>()\na = Sub(x, w)\ny = Relu(a)"


def test_a_pattern_finds_the_constant_nodes_of_the_file(plugins):
    matching = """
    import onnx_graphsurgeon as gs

    def get_matching_subgraphs(graph):
        pattern = gs.GraphPattern()
        mean = pattern.add("mean", "Constant")
        pattern.set_output_tensors([pattern.add("sub", "Sub", inputs=[pattern.variable(), mean])])
        return [
            {"inputs": ["x"], "outputs": ["a"], "attributes": {"mean": m["mean"].onnx_node.attrs["value"]}}
            for m in pattern.match_all(graph)
        ]
    """
    plugins.add("fused", fixed(), matching)
    model = plugins.replace(graph(CENTRED)).model
    assert attributes(model) == [{"mean": [1, 2, 3, 4]}, {}]
    assert not model.graph.initializer


@pytest.mark.parametrize(("change", "factor"), [("pass", 1), ("w.values = 2 * w.values", 2)])
def test_a_custom_replacement_finds_the_constant_node_of_an_input(plugins, change, factor):
    steps = (
        "w = input_tensors[1].inputs[0].attrs['value']",
        change,
        "graph.layer(op=op, inputs=input_tensors, outputs=output_tensors)",
    )
    plugins.add("fused", fixed((["x", "w"], ["y"]), op="Mul"), custom(*CUT, *steps))
    model, x = plugins.replace(graph(CENTRED)).model, floats(2, 4)
    assert (operators(model), len(model.graph.initializer)) == (["Mul"], 1)
    np.testing.assert_allclose(run(model, x=x)["y"], x * [1, 2, 3, 4] * factor, rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "expected"),
    [("output_tensors[0].inputs[0].attrs['alpha'] = 0.25", -0.25), ("input_tensors[1].values[:] *= 4", -2)],
)
def test_a_custom_replacement_may_change_only_an_attribute_or_a_value(plugins, change, expected):
    plugins.add("fused", fixed((["x", "w"], ["y"])), custom(change))
    source = graph("a = Mul(x, w)\ny = LeakyRelu<alpha=0.5>(a)", w=np.ones(4, np.float32))
    assert (run(plugins.replace(source).model, x=-np.ones((1, 4), np.float32))["y"] == expected).all()


def test_a_new_constant_has_the_dtype_that_it_asks_for(plugins):
    steps = (
        "import numpy, onnx_graphsurgeon as gs",
        "k = gs.Constant('k', numpy.float32([1.5]), export_dtype=16)",
        "graph.layer(op=op, inputs=[*input_tensors, k], outputs=output_tensors)",
    )
    plugins.add("fused", fixed((["x"], ["y"])), custom(*CUT, *steps))
    (tensor,) = plugins.replace(SOURCE).model.graph.initializer
    assert (tensor.data_type, tensor.raw_data) == (onnx.TensorProto.BFLOAT16, b"\xc0\x3f")


def test_a_custom_replacement_takes_attributes_that_no_node_could_hold(plugins):
    steps = (
        "import numpy",
        "by = numpy.float32(attrs['by']['rows'])",
        "graph.layer(op='MatMul', inputs=[*input_tensors, by], outputs=output_tensors)",
    )
    matching = SHIFT.replace('graph.tensors()["w"].values', '{"rows": graph.tensors()["w"].values.tolist()}')
    plugins.add("shift", matching, custom(*CUT, *steps))
    w, x = floats(4, 4), floats(2, 4)
    source = graph("y = Gemm(x, w)", w=w)
    result = plugins.replace(source)
    np.testing.assert_allclose(run(result.model, x=x)["y"], x @ w, rtol=1e-5)
    assert plugins.replace(source, result.config_text).model == result.model


def test_names_and_versions_in_a_config_are_as_they_were_typed(plugins):
    source = graph("a = Neg(x)\nb = Abs(a)\nc = Sin(b)\ny = Exp(c)")
    for node in source.graph.node:
        for side in (node.input, node.output):
            side[:] = [{"a": "8", "b": "010", "c": "1.10"}.get(name, name) for name in side]
    instance = "{inputs: [010], outputs: [1.10], attributes: {version: 2}}"
    model = plugins.replace(source, f"{{name: f, op: Fused, version: 1.10, instances: [{instance}]}}").model
    assert operators(model) == ["Neg", "Abs", "Fused", "Exp"]
    assert attributes(model)[2] == {"version": 2, "plugin_version": b"1.10"}


@pytest.mark.parametrize(
    "rewiring",
    [
        "for user in list(old.outputs): user.inputs[user.inputs.index(old)] = new",
        "graph.outputs = [new if tensor is old else tensor for tensor in graph.outputs]",
    ],
)
def test_a_custom_replacement_may_move_the_users_of_an_output_to_a_new_tensor(plugins, rewiring):
    steps = (
        "(old,), (new,) = output_tensors, graph.layer(op=op, inputs=input_tensors, outputs=['new'])",
        rewiring,
        "graph.cleanup().toposort()",
    )
    plugins.add("fused", fixed((["x"], ["b"]), op="Abs"), custom(*steps))
    model, x = plugins.replace(SOURCE).model, floats(2, 4)
    assert operators(model) == ["Abs", "Exp"]
    np.testing.assert_allclose(run(model, x=x)["y"], np.exp(abs(x)), rtol=1e-6)
