import numpy as np
import onnx
import pytest

from modelmake import UsageError
from tests.stages.onnx.classifier import operators, set_up, weights
from tests.stages.onnx.small_models import dense, floats, parse, run
from tests.stages.tflite.tiny import save_model


def test_constants_are_folded_nodes_fused_and_shapes_fixed(project):
    set_up(project)
    rules = """
        net = onnx_file("net", "net.onnx", samples="data/*.npz", metadata={"v": 1})
        optimize("fast", net, shapes={"batch": 1})
    """
    project.rules(rules)
    project.build()
    assert not operators(project.path("fast")).keys() & {"BatchNormalization", "Transpose"}
    manifest = project.manifest("fast")
    assert [(v["name"], v["shape"]) for v in manifest["outputs"]] == [("logits", [1, 10]), ("label", [1])]
    assert manifest["verification"]["data"] == "samples"
    image = floats(1, 3, 8, 8)
    ours, theirs = run(project.path("fast"), image=image), run(project / "net.onnx", image=image)
    np.testing.assert_allclose(ours["logits"], theirs["logits"], atol=1e-5)

    project.edit("rules/main.py", '{"v": 1}', '{"v": 2, "classes": ["a", "b"]}')
    assert {entry.partition(":")[2] for entry in project.build().ran()} == {"link", "verify"}
    metadata = {entry.key: entry.value for entry in onnx.load(project.path("fast")).metadata_props}
    assert metadata == {"v": "2", "classes": '["a", "b"]'}

    set_up(project, **weights(seed=9))
    assert project.build().ran("optimize") == []
    assert project.output("fast") == project.clean_build().output("fast")


def test_awkward_graphs_keep_their_results_and_their_names(project):
    norm = {name: value for name, value in weights().items() if name in ("gain", "shift", "mean", "variance")}
    models = {
        "epsilon": parse(
            "g (float[3] x) => (float[3] y) { r = Relu(x)\n s = Add(r, e)\n y = Log(s) }",
            e=np.array(1e-10, np.float32),
        ),
        "copies": parse(
            "g (float[3] x) => (float[3] x, float[3] a, float[3] b, float[3] c)"
            "{ a = Neg(x)\n b = Neg(x)\n c = Identity(x) }"
        ),
        "constant": parse(
            "g (float[3] x) => (float[3] y, float[3] z) { y = Neg(w)\n z = Neg(w) }", w=floats(3)
        ),
        "shared": parse(
            """g (float[1,3,5,5] x) => (float[1,8,3,3] y) {
                a = Conv(x, w)\n n = BatchNormalization(a, gain, shift, mean, variance)
                b = Conv(x, w)\n m = Neg(x)\n c = Conv(m, w)\n y = Sum(n, b, c) }""",
            w=floats(8, 3, 3, 3),
            **norm,
        ),
        "old-softmax": parse(
            "g (float[3] x) => (float[1,2,3] y) { s = Softmax<axis=1>(w)\n y = Add(x, s) }",
            11,
            w=floats(1, 2, 3),
        ),
        "batch-statistics": parse(
            """g (float[2,3,5,5] x) => (float[2,8,3,3] y) {
                a = Conv(x, w)
                y, m, v = BatchNormalization<training_mode=1>(a, gain, shift, mean, variance) }""",
            w=floats(8, 3, 3, 3),
            **norm,
        ),
        "sparse": parse("g (float[3] x) => (float[3] y) { y = Add(x, w) }"),
    }
    values, indices = (
        onnx.numpy_helper.from_array(floats(1), "w"),
        onnx.numpy_helper.from_array(np.array([2])),
    )
    models["sparse"].graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [3]))
    for name, model in models.items():
        project.write(f"{name}.onnx", model.SerializeToString())
    project.rules("\n".join(f'optimize("{name}", "{name}.onnx")' for name in models))
    project.build(keep_going=True)
    for name, model in models.items():
        manifest = project.manifest(name)
        assert manifest["verification"]["status"] == "passed"
        assert [value["name"] for value in manifest["inputs"]] == ["x"]
        assert [value["name"] for value in manifest["outputs"]] == [
            value.name for value in model.graph.output
        ]


def test_bad_shapes_are_explained(project):
    set_up(project)
    project.rules('optimize("fast", "net.onnx", shapes={"bach": 1})')
    assert 'Did you mean "batch"?' in project.failure()
    project.rules('optimize("fast", "net.onnx", shapes={"image": [1, 3, 9, 9]})')
    assert "has the shape [batch,3,8,8]" in project.failure()
    project.rules('optimize("fast", "net.onnx", shapes={"batch": 0})')
    with pytest.raises(UsageError, match="a size of 1 or more"):
        project.attempt()


def test_the_standard_domain_may_be_spelled_out(project):
    model = dense(0)
    model.opset_import[0].domain = "ai.onnx"
    project.write("net.onnx", model.SerializeToString())
    project.rules('optimize("fast", "net.onnx")\nquantize("half", "net.onnx", mode="fp16")')
    project.build()
    x = floats(2, 32)
    for target, error in (("fast", 1e-5), ("half", 0.05)):
        ours, theirs = (run(path, input=x)["output"] for path in (project.path(target), dense(0)))
        np.testing.assert_allclose(ours, theirs, atol=error)


@pytest.mark.slow
def test_attention_is_fused_for_onnx_runtime_and_can_then_be_quantized(project):
    save_model(project / "bert", "bert")
    project.rules("""
        net = export("net", model="./bert")
        quantize("small", optimize("fused", net, runtime="onnxruntime"), portable=False)
        optimize("standard", net)
    """)
    project.build()
    for target in ("fused", "small"):
        kinds = project.manifest(target)["operators"]
        assert (kinds["com.microsoft::MultiHeadAttention"], "Softmax" in kinds) == (2, False)
    assert project.manifest("standard")["opsets"].keys() == {"ai.onnx"}
    # The second text is all padding, and eager attention gives zeros for it.
    ids, mask = np.array([[2, 5, 3, 0]] * 2), np.array([[1, 1, 1, 0], [0] * 4])
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    ours, theirs = (run(project.path(name), **feeds)["last_hidden_state"] for name in ("fused", "net"))
    np.testing.assert_allclose(ours, theirs, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize(("scores", "fused"), [("Div(p, root)", 1), ("Tanh(p)", 0)])
def test_an_attention_is_fused_if_its_scale_is_a_weight_and_else_there_is_a_warning(project, scores, fused):
    text = f"""g (float[b,2,s,4] q, float[b,2,s,4] k, float[b,2,s,4] v) => (float[b,s,2,4] y) {{
        t = Transpose<perm=[0,1,3,2]>(k)\n p = MatMul(q, t)\n d = {scores}\n w = Softmax<axis=-1>(d)
        h = MatMul(w, v)\n y = Transpose<perm=[0,2,1,3]>(h) }}"""
    project.write("net.onnx", parse(text, root=np.array(2, np.float32)).SerializeToString())
    project.rules('optimize("fast", "net.onnx", runtime="onnxruntime")')
    assert len(project.build().warnings["fast"]) == 1 - fused
    assert operators(project.path("fast"))["MultiHeadAttention"] == fused


@pytest.mark.parametrize(
    ("settings", "extra", "fused"),
    [
        ("<scale=0.3>", "Neg(q)", True),
        ("<is_causal=1>", "Neg(q)", False),
        ("<left_window_size=2>", "Neg(q)", False),
        ("", "Neg(keys)", False),
    ],
    ids=["plain", "causal", "window", "cache read twice"],
)
def test_an_attention_extends_its_own_cache_where_that_changes_nothing(project, settings, extra, fused):
    new, old = "float[b,2,s,4]", "float[b,2,p,4]"
    text = f"""<ir_version: 13, opset_import: ["": 25]>
        g (float[b,4,s,4] q, {new} k, {new} v, {old} old_keys, {old} old_values)
            => (float[b,s,16] y, float[b,2,t,4] keys, float[b,2,t,4] values, float[b,?,?,4] other)
        <float[b,4,s,4] h, int64[3] joined = {{0, 0, 16}}> {{
        keys = Concat<axis=2>(old_keys, k)\n values = Concat<axis=2>(old_values, v)\n other = {extra}
        h = Attention{settings}(q, keys, values)
        turned = Transpose<perm=[0,2,1,3]>(h)\n y = Reshape(turned, joined) }}"""
    project.write("net.onnx", onnx.parser.parse_model(text).SerializeToString())
    project.rules('optimize("fast", "net.onnx", runtime="onnxruntime")')
    project.build()
    (attention,) = (n for n in onnx.load(project.path("fast")).graph.node if n.op_type == "Attention")
    assert attention.output[1:] == (["keys", "values"] if fused else [])
    shapes = {"q": (2, 4, 3, 4), "k": (2, 2, 3, 4), "v": (2, 2, 3, 4)}
    shapes |= dict.fromkeys(["old_keys", "old_values"], (2, 2, 5, 4))
    rng = np.random.default_rng(0)
    feeds = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    ours, theirs = (run(path, **feeds) for path in (project.path("fast"), project / "net.onnx"))
    for name, expected in theirs.items():
        np.testing.assert_allclose(ours[name], expected, atol=1e-6)
