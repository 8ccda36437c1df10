"""A failed quantization names its layers as their author did, and `exclude` takes those names."""

import numpy as np
import onnx
import pytest

from tests.stages.onnx.lossy import detector, listed, set_up, table
from tests.stages.onnx.small_models import floats, parse, run

SOURCES = {
    "plain": ('"net.onnx"', ""),
    "optimized": ('optimize("fast", "net.onnx")', ""),
    "merged": ('merge("both", {"pre": "pre.onnx", "net": optimize("fast", "net.onnx")})', "net:"),
    "all": (
        """convert("old", optimize("fast", merge("outer", {"pre": "pre.onnx", "rest": merge("inner",
            {"copy": "pre.onnx", "net": prefix("own", "net.onnx", "own/")}, prefixes=["a_", ""])},
            prefixes=["pre.", "rest."], outputs={"y": "rest.own/y"})), opset=13, ir_version=7)""",
        "rest:net:",
    ),
}


def declare(project, source, keywords):
    project.rules(f'quantize("small", {source}, mode="int8", calibration="x.npz", {keywords})')


def write_identity(project, x):
    kind = f"float[b,{','.join(map(str, x.shape[1:]))}]"
    project.write("pre.onnx", parse(f"g ({kind} x) => ({kind} z) {{ z = Identity(x) }}").SerializeToString())


def quantized_nodes(project):
    """The names of the nodes that read a quantized weight."""
    graph = onnx.load(project.path("small")).graph
    stored = {tensor.name for tensor in graph.initializer}
    weights = {n.output[0] for n in graph.node if n.op_type == "DequantizeLinear" and n.input[0] in stored}
    return [node.name for node in graph.node if weights.intersection(node.input)]


@pytest.mark.parametrize(
    ("make", "layer", "route"),
    [
        (detector, "head", "optimized"),
        (detector, "head", "all"),
        (table, "first", "plain"),
        (table, "first", "merged"),
        (table, "first", "all"),
    ],
)
def test_the_worst_layer_is_named_and_excluding_it_mends_the_model(project, make, layer, route):
    x = set_up(project, make)
    write_identity(project, x)
    source, part = SOURCES[route]
    declare(project, source, "min_cosine=1")
    assert listed(project.failure("small"))[0] == part + layer

    for name in dict.fromkeys([layer, part + layer]):
        declare(project, source, f'exclude="{name}"')
        project.build("small")
        assert project.manifest("small")["verification"]["status"] == "passed"
        assert len(quantized_nodes(project)) == 1
        ours, theirs = (run(path, x=x)["y"][:, -1] for path in (project.path("small"), project / "net.onnx"))
        assert np.square(ours - theirs).mean() < 0.01 * theirs.var()


def two_heads(project):
    for seed, name in enumerate(("a", "b")):
        text = """g (float[b,8] x) => (float[b,8] y) {
            val_0 = Transpose("head.weight")\n [product] h = MatMul(x, val_0)\n [again] y = MatMul(h, w) }"""
        weights = {"head.weight": floats(8, 8, seed=seed), "w": floats(8, 8, seed=seed + 2)}
        project.write(f"{name}.onnx", parse(text, **weights).SerializeToString())
    np.savez(project / "x.npz", x=floats(32, 8))


def test_a_name_reaches_every_part_unless_it_says_which(project):
    two_heads(project)
    source = 'optimize("fast", merge("both", {"a": "a.onnx", "head": "b.onnx"}))'
    every = {"K00-product", "K00-again", "K01-product", "K01-again"}
    for pattern, excluded in {
        "head": {"K00-product", "K01-product"},
        "product": {"K00-product", "K01-product"},
        "a:head": {"K00-product"},
        "head:*": {"K01-product", "K01-again"},
        "K01-head": {"K01-product"},
        "K01-val_0": {"K01-product"},
        "K01-again": {"K01-again"},
    }.items():
        declare(project, source, f'exclude="{pattern}"')
        project.build("small")
        assert every - set(quantized_nodes(project)) == excluded, pattern
    declare(project, source, 'exclude="a:haed"')
    assert 'Did you mean "a:head"' in project.failure("small")


def test_a_layer_of_a_part_that_comes_twice_keeps_its_shared_weight_in_float(project):
    two_heads(project)
    np.savez(project / "x.npz", p=floats(32, 8), q=floats(32, 8, seed=1))
    source = 'merge("twins", {"l": "a.onnx", "r": "a.onnx"}, connect={"l.x": "p", "r.x": "q"})'
    declare(project, source, 'exclude="r:head"')
    project.build("small")
    assert quantized_nodes(project) == ["K00-again", "K01-again"]


def test_renaming_a_part_rebuilds_only_what_excludes_by_its_name(project):
    two_heads(project)
    declare(project, 'merge("both", {"a": "a.onnx", "b": "b.onnx"})', 'exclude="head"')
    project.build()
    project.edit("rules/main.py", '"b": ', '"c": ')
    assert project.build().ran() == []

    project.edit("rules/main.py", '"head"', '"a:head"')
    project.build()
    project.edit("rules/main.py", '{"a": "a.onnx", "c": ', '{"c": "a.onnx", "a": ')
    project.build()
    assert "K01-product" not in quantized_nodes(project)
    assert project.output("small") == project.clean_build().output("small")


def test_a_model_from_the_torchscript_exporter_has_its_modules_in_its_nodes_names(project):
    model, x = detector()
    for node in model.graph.node:
        node.input[:] = [name.replace("head.weight", "onnx::Conv_7") for name in node.input]
    model.graph.node[2].name = "/neck/neck.1/head/Conv"
    next(tensor for tensor in model.graph.initializer if tensor.name == "head.weight").name = "onnx::Conv_7"
    set_up(project, lambda: (model, x))
    declare(project, 'optimize("fast", "net.onnx")', "min_cosine=1")
    assert listed(project.failure("small"))[0] == "neck.1.head"
    declare(project, 'optimize("fast", "net.onnx")', 'exclude="neck.1.head"')
    project.build("small")
    assert quantized_nodes(project) == ["node_conv"]


def test_a_node_without_weights_is_placed_by_the_layer_before_it(project):
    text = """g (float[b,3,8,8] x) => (float[b,5,8,8] y) {
        boxes = Conv(x, "boxes.weight")\n scores = Conv(x, "scores.weight")
        [node_cat] y = Concat<axis=1>(boxes, scores) }"""
    weights = {"boxes.weight": floats(4, 3, 1, 1) * 300, "scores.weight": floats(1, 3, 1, 1) / 10}
    set_up(project, lambda: (parse(text, **weights), floats(8, 3, 8, 8)))
    source = 'merge("both", {"net": "net.onnx", "post": "post.onnx"})'
    text = "g (float[b,5,8,8] z) => (float[b,5,8,8] y) { y = Neg(z) }"
    project.write("post.onnx", parse(text).SerializeToString())
    declare(project, source, "min_cosine=1")
    error = project.failure("small")
    assert listed(error)[0] == "net:node_cat"
    assert '(Concat, after "net:scores")' in error
    declare(project, source, 'exclude="net:node_cat"')
    project.build("small")
    x = floats(8, 3, 8, 8)
    ours, theirs = (run(path, x=x)["y"][:, 4] for path in (project.path("small"), project / "net.onnx"))
    assert np.abs(ours + theirs).max() < 0.1 * theirs.std()
