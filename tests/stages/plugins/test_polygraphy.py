"""Beside the real Polygraphy: the same result where it is right, and the right one where it is not."""

from pathlib import Path

import onnx
import pytest
import yaml
from polygraphy.tools.plugin.subtool.match import Match
from polygraphy.tools.plugin.subtool.replace import Replace

from tests.stages.onnx.small_models import floats
from tests.stages.plugins.plugin_folders import ALPHA, chain, gate, gated, graph, nodes, operators

FORK = """
from polygraphy import mod

gs = mod.lazy_import("onnx_graphsurgeon>=0.5.0")

def get_plugin_metadata():
    return {"name": "fork", "op": "Fork"}

def get_matching_subgraphs(graph):
    pattern = gs.GraphPattern()
    left = pattern.add("left", "Left", inputs=[pattern.variable()])
    join = pattern.add("join", "Join", lambda node: node.attrs["k"] < 5, [left, pattern.variable()])
    pattern.set_output_tensors([pattern.add(op, op, inputs=[join]) for op in ("Up", "Down")])
    return [
        {
            "inputs": [tensor.name for tensor in match.inputs],
            "outputs": [tensor.name for tensor in match.outputs],
            "attributes": {"twice": 2 * match.get("join").attrs["k"], "taps": [1, 2], "mode": "fast"},
        }
        for match in pattern.match_all(graph)
    ]
"""
DENSE = """
import onnx_graphsurgeon as gs

def get_plugin_metadata():
    return {"name": "dense", "op": "Dense"}

def get_matching_subgraphs(graph):
    relus = [node for node in graph.nodes if node.op == "Relu"]
    return [{"inputs": [t.name for t in n.i().inputs], "outputs": [n.outputs[0].name]} for n in relus]
"""
THROUGH_POLYGRAPHY = """
def replace_with_plugin(graph, input_tensors, output_tensors, attrs=None, op=None):
    from polygraphy.tools.plugin.subtool.replace import default_replace_with_plugin

    return default_replace_with_plugin(graph, input_tensors, output_tensors, {"tile": 8}, op)
"""
FORKS = graph(
    """l = Left(x)\nj = Join<k=1>(l, u)\np = Up(j)\nq = Down(j)
    m = Left(p)\nk = Join<k=9>(m, q)\ny = Up(k)\nz = Down(k)""",
    inputs="x u",
    outputs="y z",
)
LAYERS = graph(
    "a = MatMul(x, w)\nb = Relu(a)\n"
    + gated("b", "c")
    + "d = MatMul(c, v)\ne = Relu(d)\nf = Sin(e)\ny = Cos(f)",
    w=floats(4, 4),
    v=floats(4, 4, seed=1),
    alpha=ALPHA,
)


def polygraphy_config(source):
    onnx.save(source, "model.onnx")
    Match().match_plugin("model.onnx", "plugins")
    return Path("config.yaml").read_text()


def polygraphy_model(config):
    Path("config.yaml").write_text(config)
    Replace().replace_plugin("model.onnx", "plugins")
    return onnx.load("replaced.onnx")


def weights(model):
    return {t.name: onnx.numpy_helper.to_array(t).tolist() for t in model.graph.initializer}


@pytest.mark.parametrize(
    ("source", "patterns"),
    [
        (FORKS, {"fork": FORK}),
        (LAYERS, {"dense": DENSE + THROUGH_POLYGRAPHY}),
        (LAYERS, {"dense": DENSE, "gate": gate(), "wave": chain("wave", "Sin", "Cos"), "fork": FORK}),
    ],
    ids=["two outputs", "custom replacement", "several plugins"],
)
def test_both_find_the_same_instances_and_make_the_same_nodes(plugins, source, patterns):
    for name, text in patterns.items():
        plugins.add(name, text)
    config = polygraphy_config(source)
    ours, theirs = plugins.replace(source), polygraphy_model(config)

    assert ours.config == sorted(yaml.safe_load_all(config), key=lambda plugin: plugin["name"])
    assert nodes(ours.model) == nodes(theirs) != nodes(source)
    assert weights(ours.model) == weights(theirs)
    assert plugins.replace(source, config).model == ours.model
    assert nodes(polygraphy_model(ours.config_text)) == nodes(theirs)


def test_its_own_default_replacement_is_safe_here(plugins):
    plugins.add("gate", gate(), THROUGH_POLYGRAPHY)
    source = graph(gated("x", "y") + "z = Abs(x)", outputs="y z", alpha=ALPHA)
    assert ("Abs", [], ["z"], []) in nodes(polygraphy_model(polygraphy_config(source)))
    assert ("Abs", ["x"], ["z"], []) in nodes(plugins.replace(source).model)


def test_the_order_of_its_documents_does_not_matter(plugins):
    plugins.add("a", chain("a", "Neg", "Abs"))
    plugins.add("b", chain("b", "Abs", "Exp"))
    source = graph("p = Neg(x)\nq = Abs(p)\ny = Exp(q)")
    documents = list(yaml.safe_load_all(polygraphy_config(source)))
    first, second = (plugins.replace(source, yaml.dump_all(order)) for order in (documents, documents[::-1]))
    assert first.files == second.files
    assert operators(first.model) == ["A", "Exp"]
