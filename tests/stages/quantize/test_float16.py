"""Float16 models, judged by onnx's reference implementation. ONNX Runtime's CPU would compute in float32."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from modelmake.core.store.bundle import Bundle
from modelmake.stage_args.onnx import LinkArgs, WeightTable
from modelmake.stage_args.quantize import AnalyzeFloat16Args, FoldArgs, NarrowArgs, Scheme
from modelmake.stage_args.samples import FileSamples, SamplesArgs
from modelmake.stages import samples as samples_stage
from modelmake.stages.onnx import link
from modelmake.stages.onnx.scopes import all_graphs, all_nodes
from modelmake.stages.quantize import fold, narrow
from modelmake.stages.quantize.float16 import analyze
from tests.stages.onnx.small_models import derived, floats, import_model, linked, parse, run

HALF = onnx.TensorProto.FLOAT16
X, W, V = floats(8, 32), floats(32, 32, seed=1) / 6, floats(32, 32, seed=2) / 6
PLAIN = "g (float[b,32] x) => (float[b,32] y)"
RMS_NORM = "s = Mul(h, h)\n m = ReduceMean<axes=[1]>(s)\n e = Add(m, eps)\n r = Sqrt(e)\n n = Div(h, r)"


def model_of(body, head=PLAIN, opset=17, domains=None, functions="", **constants):
    """`w` and `v` are ordinary weights."""
    constants = {
        name: np.asarray(value, np.float32) for name, value in ({"w": W, "v": V} | constants).items()
    }
    return parse(f"{head} {{ {body} }}\n{functions}", opset, domains=domains, **constants)


def as_files(job, graph, tables):
    args = {"graph": graph, "weights": [WeightTable(slots=table) for table in tables], "metadata": {}}
    return {"graph": graph, **link.run(job, LinkArgs(**args, external_data=True, extras=None))}


def narrowed(job, model, *samples, exclude=(), kept=None):
    """The model in float16. With `kept`, those nodes stay in float32 in place of the ones that are found."""
    source = import_model(job, model)
    folding = fold.run(job, FoldArgs(graph=source["graph"], table=1))
    folded, data = as_files(job, folding["graph"], derived(job, folding["recipes"], [source["slots"]])), None
    if samples:
        paths = [job.scratch / f"{index}.npz" for index in range(len(samples))]
        for path, sample in zip(paths, samples, strict=True):
            np.savez(path, **sample)
        sources = [FileSamples(label=path.name, paths=[path]) for path in paths]
        data = samples_stage.run(job, SamplesArgs(sources=sources))["samples"]
    found = analyze.run(
        job,
        AnalyzeFloat16Args(**folded, without_plugins=None, samples=data, inherited=False, calibration=None),
    )
    chosen = found["kept"] if kept is None else Bundle(data={analyze.FLOAT32_NODES: {"": kept}})
    result = narrow.run(job, NarrowArgs(**folding, scheme=Scheme(mode="fp16"), kept=chosen, exclude=exclude))
    return linked(job, result["graph"], derived(job, result["recipes"], [source["slots"]]))


def error(model, source, **feeds):
    """The worst error of a row of any output in true float16, over that row's largest element."""
    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(model).run(None, feeds)
    errors = [
        np.abs(actual - expected).max(-1) / np.maximum(np.abs(expected).max(-1), 1e-30)
        for actual, expected in zip(results, run(source, **feeds).values(), strict=True)
    ]
    return max(np.nan_to_num(rows, nan=np.inf).max() for rows in errors)


def stored_as_half(model):
    return {t.name for graph in all_graphs(model.graph) for t in graph.initializer if t.data_type == HALF}


def round_trips(model):
    casts = [node for node in all_nodes(model.graph.node) if node.op_type == "Cast"]
    down = {node.output[0] for node in casts if node.attribute[0].i == HALF}
    return [node.name for node in casts if node.input[0] in down]


def assert_mended(job, source, samples, trial, halves=("w", "v")):
    """Narrowing every node breaks the model on `trial`, and narrowing the chosen ones does not."""
    with np.errstate(over="ignore"):
        assert error(narrowed(job, source, kept=[]), source, **trial) > 0.1
    model = narrowed(job, source, *samples)
    assert error(model, source, **trial) < 0.02
    assert stored_as_half(model) & {"w", "v"} == set(halves)
    assert round_trips(model) == []


def between_layers(body, **options):
    """`body` makes `n` of `h`."""
    return model_of(f"h = MatMul(x, w)\n {body}\n y = MatMul(n, v)", **options)


def with_row(scale):
    return X * np.float32([[scale]] + [[1]] * 7)


def test_an_ordinary_model_is_float16_throughout_and_keeps_its_names(job):
    weight = W.copy()
    weight[:3, :3] = 1e-9
    body = "a = LayerNormalization<epsilon=1e-12>(h, gain, bias)\n g = Gemm(a, v, bias)\n n = Softmax(g)"
    source = between_layers(body, w=weight, gain=np.ones(32), bias=np.full(32, 1e-9))
    model = narrowed(job, source, {"x": X})
    assert [node.output[0] for node in model.graph.node] == ["x/float16", *"hagn", "y/float16", "y"]
    assert stored_as_half(model) == {"w", "v", "gain", "bias"}
    assert error(model, source, x=X) < 0.02


@pytest.mark.parametrize(
    ("body", "sampled", "tried"),
    [
        (RMS_NORM, 300, 300),
        ("s = Mul(h, h)\n n = Div(s, big)", 40, 100),
        ("e = Exp(h)\n t = ReduceSum(e, last)\n n = Div(e, t)", 2.5, 5),
        ("s = ReduceSumSquare<axes=[1]>(h)\n r = Sqrt(s)\n n = Div(h, r)", 100, 100),
    ],
)
def test_values_that_overflow_on_the_samples_or_on_somewhat_larger_inputs(job, body, sampled, tried):
    source = between_layers(f"last = Constant<value_ints=[1]>()\n {body}", eps=1e-3, big=1000)
    assert_mended(job, source, [{"x": X}, {"x": X * sampled}, {"x": X}], {"x": X * tried})


def test_without_samples_seeded_inputs_find_an_overflow(job):
    source = between_layers("a = Mul(h, big)\n s = Mul(a, a)\n q = Reshape(s, same)\n n = Sqrt(q)", big=300)
    source.graph.initializer.append(onnx.numpy_helper.from_array(np.int64([-1, 32]), "same"))
    assert_mended(job, source, [], {"x": X})


@pytest.mark.parametrize("scale", [1e6, 1e-8])
def test_inputs_and_outputs_outside_the_range(job, scale):
    source = model_of(
        "a = Mul(x, down)\n h = MatMul(a, w)\n n = MatMul(h, v)\n y = Mul(n, up)", down=1 / scale, up=scale
    )
    assert_mended(job, source, [{"x": X * scale}], {"x": X * scale})


def test_a_tiny_feature_that_is_standardized(job):
    spread = np.float32([1e-9] * 8 + [1] * 24)
    body = "c = Sub(x, mean)\n a = Div(c, spread)\n n = MatMul(a, w)\n y = MatMul(n, v)"
    source = model_of(body, mean=spread / 2, spread=spread)
    assert_mended(job, source, [{"x": X * spread}], {"x": X * spread})


@pytest.mark.parametrize(
    ("head", "constants"),
    [
        ("p = MatMul(n, last)\n y = Add(p, bias)", {"last": V * ([1e-9] + [1] * 31), "bias": np.zeros(32)}),
        ("p = Add(n, bias)\n y = Softmax(p)", {"bias": [-20] + [0] * 31}),
    ],
)
def test_an_output_with_one_tiny_channel(job, head, constants):
    source = model_of(f"h = MatMul(x, w)\n n = MatMul(h, v)\n {head}", **constants)
    model = narrowed(job, source, {"x": X})
    actual, expected = ReferenceEvaluator(model).run(None, {"x": X})[0][:, 0], run(source, x=X)["y"][:, 0]
    assert np.abs(actual - expected).max() < 0.05 * np.abs(expected).max()
    assert stored_as_half(model) >= {"w", "v"}


@pytest.mark.parametrize("scale", [1e6, 1e-8])
def test_weights_outside_the_range(job, scale):
    source = between_layers("a = MatMul(h, odd)\n n = Mul(a, back)", odd=W * scale, back=1 / scale)
    assert_mended(job, source, [], {"x": X})


@pytest.mark.parametrize(
    ("body", "opset"),
    [
        (RMS_NORM, 17),
        ("tiny = Constant<value=float {1e-12}>()\n" + RMS_NORM.replace("eps", "tiny"), 17),
        (RMS_NORM.replace("n = Div(h, r)", "i = Reciprocal(r)\n n = Mul(h, i)"), 17),
        (RMS_NORM.replace("r = Sqrt(e)\n n = Div", "r = Pow(e, root)\n n = Mul"), 17),
        ("l = ReduceL2<axes=[1]>(h)\n c = Max(l, eps)\n n = Div(h, c)", 17),
        ("a = Abs(h)\n c = Clip(a, eps)\n n = Log(c)", 17),
        ("a = Abs(h)\n c = Clip<min=1e-12>(a)\n n = Log(c)", 9),
    ],
)
def test_an_epsilon_guards_a_row_of_zeros_that_no_sample_had(job, body, opset):
    source = between_layers(body, opset=opset, eps=1e-12, root=-0.5)
    assert_mended(job, source, [{"x": X}], {"x": with_row(0)})


def test_a_variance_that_an_epsilon_in_an_attribute_does_not_cover(job):
    body = "n = BatchNormalization<epsilon=1e-12>(h, one, zero, zero, spread)"
    source = between_layers(body, one=[1e-4] + [1] * 31, zero=np.zeros(32), spread=[1e-8] + [1] * 31)
    assert_mended(job, source, [], {"x": X})


@pytest.mark.parametrize(
    ("body", "scale"),
    [
        ("s = Mul(h, h)\n m = ReduceMean<axes=[1]>(s)\n r = Sqrt(m)\n n = Div(h, r)", 1e-4),
        ("p = Softmax(h)\n n = Log(p)", 10),
        ("p = Sigmoid(h)\n q = Sub(one, p)\n n = Log(q)", 5),
    ],
)
def test_small_values_in_one_row_that_are_magnified_later(job, body, scale):
    assert_mended(job, between_layers(body, one=1), [{"x": with_row(scale)}], {"x": with_row(scale)})


@pytest.mark.parametrize("rows", ["8192", "t"])
def test_a_long_sum_inside_an_operator(job, rows):
    head = f"g (float[{rows},32] x) => (float[1,32] y)"
    source = between_layers("a = Abs(h)\n n = ReduceMean<axes=[0]>(a)", head=head)
    assert_mended(job, source, [], {"x": floats(8192, 32)})


def test_a_variance_that_is_the_difference_of_two_means(job):
    body = """m = ReduceMean<axes=[1]>(h)\n mm = Mul(m, m)\n s = Mul(h, h)\n ms = ReduceMean<axes=[1]>(s)
        d = Sub(ms, mm)\n e = Add(d, eps)\n n = Sqrt(e)"""
    head = "g (float[b,32] x) => (float[b,32] y)"
    source = model_of(
        f"p = MatMul(x, w)\n h = Add(p, offset)\n {body}\n y = MatMul(n, v)",
        head,
        eps=1e-6,
        offset=28,
        v=V[:1],
    )
    assert_mended(job, source, [{"x": X}], {"x": X})


def test_the_scores_inside_an_attention_operator(job):
    head = "g (float[1,8,32] x) => (float[1,8,32] y)"
    source = between_layers("n = Attention<q_num_heads=1, kv_num_heads=1>(h, h, h)", head=head, opset=23)
    assert_mended(job, source, [{"x": X[None] * 300}], {"x": X[None] * 300})


def test_a_softmax_over_more_classes_than_float16_counts(job):
    source = model_of("y = Softmax(x)", "g (float[1,70000] x) => (float[1,70000] y)")
    assert_mended(job, source, [], {"x": np.zeros((1, 70000), np.float32)}, halves=())


def test_sizes_as_floats(job):
    body = """rows = Shape<end=1>(h)\n count = Cast<to=1>(rows)\n top = ReduceMax<axes=[0]>(h)
        share = Div(top, count)\n n = Mul(share, count)"""
    source = between_layers(body, head="g (float[t,32] x) => (float[1,32] y)")
    assert_mended(job, source, [{"x": X}], {"x": floats(70000, 32)})


@pytest.mark.parametrize(
    "masking",
    [
        "hide = Sub(one, mask)\n bias = Mul(hide, fill)\n a = Add(h, bias)",
        "keep = Cast<to=9>(mask)\n bias = Where(keep, zero, fill)\n a = Add(h, bias)",
        "keep = Cast<to=9>(mask)\n a = Where(keep, h, fill)",
    ],
)
def test_a_mask_that_hides_nothing_in_the_samples(job, masking):
    head = "g (float[b,32] x, float[b,32] mask) => (float[b,32] y)"
    source = between_layers(masking + "\n n = Softmax(a)", head=head, one=1, zero=0, fill=-3e38)
    mask = np.float32(np.arange(32) < np.arange(8)[:, None] * 4)
    assert_mended(job, source, [{"x": X, "mask": np.ones_like(X)}], {"x": X, "mask": mask})


def test_a_mask_of_infinities(job):
    source = between_layers("a = Add(h, causal)\n n = Softmax(a)", causal=[0] * 16 + [-np.inf] * 16)
    model = narrowed(job, source, {"x": X})
    assert error(model, source, x=X) < 0.02
    assert stored_as_half(model) >= {"w", "v"}


SQUARED = "s = Mul(h, h)\n r = Sqrt(s)"
BRANCHES = f"""n = If(flag) <
    then_branch = yes () => (float[b,32] r) {{ {SQUARED} }},
    else_branch = no () => (float[b,32] r) {{ s = Relu(h)\n r = MatMul(s, w) }}>"""


@pytest.mark.parametrize("sampled", [True, False])
def test_a_branch_that_the_samples_take_or_do_not(job, sampled):
    source = between_layers(BRANCHES, head="g (float[b,32] x, bool flag) => (float[b,32] y)")
    sample = {"x": X * 300, "flag": np.array(sampled)}
    job.warn = (warnings := []).append
    assert_mended(job, source, [sample], sample | {"flag": np.array(True)})
    warnings.clear()
    narrowed(job, source, sample)
    # Only the other branch has a weight, and so a node in float16.
    assert any("no input reached the branch" in text for text in warnings) == sampled


def test_a_loop_whose_values_grow(job):
    body = """steps = Constant<value=int64 {3}>()\n go = Constant<value=bool {1}>()
        last = Loop(steps, go, h) <body = step (int64 i, bool c, float[b,32] u) => (bool d, float[b,32] r) {
            d = Identity(c)\n s = Mul(u, u)\n t = Sqrt(s)\n r = Mul(t, ten) }>
        n = Div(last, ten)"""
    assert_mended(job, between_layers(body, ten=10), [{"x": X * 2}], {"x": X * 2})


def test_a_scan(job):
    body = """last, n = Scan(zero, h) <num_scan_inputs=1, body = step (float[32] u, float[32] e)
        => (float[32] k, float[32] r) { k = Identity(u)\n s = Mul(e, e)\n r = Sqrt(s) }>"""
    assert_mended(job, between_layers(body, zero=np.zeros(32)), [{"x": X * 300}], {"x": X * 300})


def test_a_local_function(job):
    function = f'<domain: "own", opset_import: ["": 17]> Size (h) => (r) {{ {SQUARED} }}'
    source = between_layers("n = own.Size(h)", domains={"own": 1}, functions=function)
    assert_mended(job, source, [{"x": X * 300}], {"x": X * 300})


def test_a_weight_that_an_excluded_layer_shares_is_not_rounded(job):
    source = model_of("[first] h = MatMul(x, w)\n n = MatMul(h, w)\n y = MatMul(n, v)")
    model = narrowed(job, source, exclude=["first"])
    assert stored_as_half(model) == {"v"}
    assert error(model, source, x=X) < 0.02


def test_a_model_that_cannot_run_here_keeps_its_epsilon_and_warns(project):
    body = f"p = MatMul(x, w)\n h = acme.Twice(p)\n {RMS_NORM}\n y = MatMul(n, v)"
    project.write("net.onnx", model_of(body, domains={"acme": 1}, eps=1e-12).SerializeToString())
    project.rules('quantize("half", "net.onnx", mode="fp16")')
    assert "only the constants were checked" in project.compile("build").stderr
    model = onnx.load(project.path("half"))
    assert stored_as_half(model) == {"w", "v"}

    class Twice(onnx.reference.op_run.OpRun):
        op_domain = "acme"

        def _run(self, x):
            assert x.dtype == np.float32
            return (2 * x,)

    ours, theirs = (
        ReferenceEvaluator(path, new_ops=[Twice]).run(None, {"x": with_row(0)})[0]
        for path in (model, str(project / "net.onnx"))
    )
    np.testing.assert_allclose(ours, theirs, atol=0.02)


@pytest.mark.parametrize(
    "rules",
    [
        'quantize("half", onnx_file("net", "net.onnx", samples="low.npz"), mode="fp16", samples="x.npz")',
        'quantize("half", onnx_file("net", "net.onnx", samples="x.npz"), mode="fp16", calibration="low.npz")',
        'quantize("half", "net.onnx", mode="fp16", calibration="x.npz")',
    ],
)
def test_the_rule_takes_its_samples_else_inherited_ones_else_calibration(project, rules):
    source = between_layers("[square] s = Mul(h, h)\n [root] n = Sqrt(s)")
    project.write("net.onnx", source.SerializeToString())
    np.savez(project / "x.npz", x=X * 300)
    np.savez(project / "low.npz", x=X)
    project.rules(rules)
    project.build("half")
    assert project.manifest("half")["float32_nodes"] == {"large values": ["square", "root"]}
    assert error(onnx.load(project.path("half")), source, x=X * 300) < 0.02


def test_other_samples_with_the_same_findings_narrow_nothing_again(project):
    project.write("net.onnx", between_layers(RMS_NORM, eps=1e-3).SerializeToString())
    project.rules('quantize("half", "net.onnx", mode="fp16", samples="x.npz")')
    for scale in (300, 310):
        np.savez(project / "x.npz", x=X * scale)
        report = project.build()
    assert (report.ran("calibrate"), report.ran("quantize")) == (["half"], [])
    assert project.output("half") == project.clean_build().output("half")


def test_a_transposed_batch_before_a_product_loads_in_onnxruntime(project):
    model = model_of(
        "t = Transpose<perm=[1,0,2]>(x)\n y = MatMul(t, w)", "g (float[b,n,32] x) => (float[n,b,32] y)"
    )
    project.write("net.onnx", model.SerializeToString())
    project.rules('quantize("half", "net.onnx", mode="fp16")')
    assert project.build().targets["half"]["verification"]["cosine"] > 0.9999
