"""Wrong values are caught, and rounding, ties, NaN and randomness are not taken for them."""

import itertools
import math

import numpy as np
import pytest

from modelmake.core.base.errors import StageError
from tests.stages.onnx.small_models import floats, parse, unary

F32 = np.float32


def scaled(factor, dtype=F32, kind="float"):
    return parse(f"g ({kind}[b,16] x) => ({kind}[b,16] y) {{ y = Mul(x, k) }}", k=np.array(factor, dtype))


def deep(depth, dtype, kind, width=64):
    """A residual network, and the same in numpy, which sums in another order and rounds at each step."""
    weights = {f"w{i}": (floats(width, width, seed=i) / width**0.5).astype(dtype) for i in range(depth)}
    body = "\n".join(
        f"m{i} = MatMul(h{i}, w{i})\n t{i} = Tanh(m{i})\n h{i + 1} = Add(h{i}, t{i})" for i in range(depth)
    )
    model = parse(f"g ({kind}[b,{width}] h0) => ({kind}[b,{width}] h{depth}) {{ {body} }}", **weights)

    def forward(h0):
        for weight in weights.values():
            h0 = h0 + np.tanh((h0.astype(np.float64) @ weight).astype(dtype))
        return h0

    return model, forward


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_the_tolerance_follows_the_scale_of_the_output(verify, scale):
    assert verify(scaled(scale), lambda x: x * F32(scale * (1 + 3e-7)))["status"] == "passed"
    with pytest.raises(StageError, match='output "y" differs'):
        verify(scaled(scale), lambda x: x * F32(scale * 1.001))


def test_a_small_output_is_not_hidden_by_a_large_one(verify):
    model = parse(
        "g (float[b,4] x) => (float[b,4] big, float[b,4] small) { big = Div(x, k)\n small = Mul(x, k) }",
        k=np.array(1e-6, F32),
    )
    with pytest.raises(StageError, match='output "small"'):
        verify(model, lambda x: (x / F32(1e-6), x * F32(2e-6)))


@pytest.mark.parametrize("fill", [-1e4, -3e38, -np.inf])
def test_masked_scores_do_not_hide_an_error_in_the_rest(verify, fill):
    bias = np.array([0] * 2 + [fill] * 14, F32)
    model = parse("g (float[b,16] x) => (float[b,16] y) { y = Add(x, bias) }", bias=bias)
    assert verify(model, lambda x: x + bias)["max_error"] == 0
    with pytest.raises(StageError, match="differs"):
        verify(model, lambda x: x * F32(1.002) + bias)


@pytest.mark.parametrize(("dtype", "kind", "fault"), [(F32, "float", 1.002), (np.float16, "float16", 1.1)])
def test_a_deep_network_passes_and_a_small_fault_in_it_does_not(verify, dtype, kind, fault):
    model, forward = deep(40, dtype, kind)
    assert verify(model, forward)["max_error"] > 0
    with pytest.raises(StageError, match="differs"):
        verify(model, lambda h0: forward(h0) * dtype(fault))


def test_float16_inside_a_float32_model_widens_the_tolerance(verify):
    text = "g (float[b,9] x) => (float[b,9] y) { h = Cast<to=10>(x)\n e = Exp(h)\n y = Cast<to=1>(e) }"
    assert verify(text, lambda x: np.exp(x.astype(np.float16)).astype(F32))["status"] == "passed"


def test_an_output_that_is_all_rounding_passes(verify):
    text = """g (float[b,50] x) => (float[b,1] y) {
        mean = ReduceMean<axes=[1]>(x)\n centred = Sub(x, mean)\n y = ReduceMean<axes=[1]>(centred) }"""
    model = parse(text, opset=17)
    report = verify(model, lambda x: (x - x.mean(1, keepdims=True)).mean(1, keepdims=True))
    assert report["rounding_or_ties"] == ["y"]
    with pytest.raises(StageError, match="differs"):
        verify(model, lambda x: np.full((len(x), 1), 1e-4, F32))


def test_a_sigmoid_near_zero_passes(verify):
    model = parse(
        "g (float[b,9] x) => (float[b,9] y) { s = Sub(x, k)\n y = Sigmoid(s) }", k=np.array(15, F32)
    )
    assert verify(model, lambda x: 1 / (1 + np.exp(15 - x)))["status"] == "passed"


@pytest.mark.parametrize(
    "body",
    [
        "y = Gelu(s)",
        "d = Div(s, root)\n e = Erf(d)\n p = Add(e, one)\n h = Mul(p, half)\n y = Mul(s, h)",
        "y = Scan<num_scan_inputs=1, body = row (float[500] r) => (float[500] o) { o = Gelu(r) }>(s)",
    ],
)
def test_the_tail_of_a_gelu_passes_and_its_approximation_does_not(verify, body):
    constants = {"k": 5, "root": 2**0.5, "one": 1, "half": 0.5}
    text = f"g (float[b,500] x) => (float[b,500] y) {{ s = Sub(x, k)\n {body} }}"
    model = parse(text, opset=20, **{name: np.array(value, F32) for name, value in constants.items()})

    def exact(x):
        return ((x - 5) * np.vectorize(math.erfc)((5 - x) / 2**0.5) / 2).astype(F32)

    def approximate(x):
        return (x - 5) / (1 + np.exp(-F32(1.702) * (x - 5)))

    assert verify(model, exact)["status"] == "passed"
    with pytest.raises(StageError, match="differs"):
        verify(model, approximate)


def test_pixels_on_a_rounding_edge_may_differ_and_others_may_not(verify):
    text = "g (float[b,20000] x) => (uint8[b,20000] y) { s = Sigmoid(x)\n m = Mul(s, k)\n y = Cast<to=2>(m) }"
    model = parse(text, k=np.array(255, F32))
    report = verify(model, lambda x: (255 / (1 + np.exp(-x))).astype(np.uint8))
    assert report["rounding_or_ties"] == ["y"]
    with pytest.raises(StageError, match="no tolerance for uint8"):
        verify(model, lambda x: (255.01 / (1 + np.exp(-x))).astype(np.uint8))


def test_explicit_tolerances_replace_the_default(verify):
    def source(x):
        return x * F32(1.01)

    assert verify(scaled(1), source, rtol=0.02)["status"] == "passed"
    assert verify(scaled(1), source, atol=0.1)["status"] == "passed"
    with pytest.raises(StageError, match="tolerance of 1e-09"):
        verify(scaled(1), lambda x: x * F32(1.000001), atol=1e-9)


TOP = """g (float[b,12] x) => (float[b,4] values, int64[b,4] indices) {
    r = Round(x)\n k = Constant<value_ints=[4]>()\n values, indices = TopK(r, k) }"""


def last_of_ties(x):
    indices = np.argsort(np.round(x), 1, kind="stable")[:, ::-1][:, :4]
    return np.take_along_axis(np.round(x), indices, 1), indices


def test_ties_may_be_broken_either_way(verify):
    assert verify(TOP, last_of_ties)["rounding_or_ties"] == ["indices"]


@pytest.mark.parametrize(
    "spoil", [lambda i: (i + 1) % 12, lambda i: i[:, ::-1], lambda i: i[:, [0, 0, 2, 3]], lambda i: i - 12]
)
def test_wrong_indices_fail_beside_right_values(verify, spoil):
    with pytest.raises(StageError, match='output "indices"'):
        verify(TOP, lambda x: (last_of_ties(x)[0], spoil(last_of_ties(x)[1])))


def test_what_is_gathered_by_tied_indices_may_differ_too(verify):
    text = """g (float[b,12] x) => (float[b,4] y) {
        r = Round(x)\n k = Constant<value_ints=[4]>()\n v, i = TopK(r, k)
        y = GatherElements<axis=1>(x, i) }"""
    assert verify(text, lambda x: np.take_along_axis(x, last_of_ties(x)[1], 1))["status"] == "passed"
    with pytest.raises(StageError, match="differs"):
        verify(text, lambda x: np.take_along_axis(x, last_of_ties(x)[1], 1) + F32(0.01))


def test_argmax_may_differ_on_a_near_tie_only(verify):
    text = "g (float[b,1] x) => (int64[b] y) { s = Mul(x, w)\n y = ArgMax<axis=1, keepdims=0>(s) }"
    assert verify(parse(text, w=np.array([1, 1.0000002], F32)), lambda x: np.zeros(len(x), np.int64))
    with pytest.raises(StageError, match="differs"):
        verify(parse(text, w=np.array([1, 1.01], F32)), lambda x: np.zeros(len(x), np.int64))


def test_an_unsorted_top_k_may_come_in_any_order(verify):
    def source(x):
        return tuple(np.roll(side, 1, 1) for side in last_of_ties(x))

    assert verify(TOP.replace("TopK", "TopK<sorted=0>"), source)["status"] == "passed"


def test_nan_must_be_in_both_or_in_neither(verify):
    assert verify(unary("Log"), lambda input: np.log(input))["status"] == "passed"
    with pytest.raises(StageError, match="gives nan"):
        verify(unary("Log"), lambda input: np.log(np.abs(input)))
    with pytest.raises(StageError, match="source nan"):
        verify(unary("Abs"), lambda input: np.sqrt(input) ** 2)


def test_a_nan_from_outside_the_domain_that_a_kernel_drops_is_no_fault(verify):
    text = "g (float[b,9] x) => (float[b] y) { l = Log(x)\n y = ReduceMax<axes=[1], keepdims=0>(l) }"

    assert verify(parse(text, opset=17), lambda x: np.log(x).max(1))["status"] == "passed"
    assert verify(parse(text, opset=17), lambda x: np.log(x.min(1)) * 0 + np.log(x.max(1)))
    with pytest.raises(StageError, match="differs"):
        verify(parse(text, opset=17), lambda x: np.log(x).min(1))


NOISY = """g (float[b,3] x) => (float[b,3] noisy, float[b,3] plain) {
    n = RandomNormalLike(x)\n noisy = Add(x, n)\n plain = Neg(x) }"""


def noise(x):
    return np.random.default_rng().standard_normal(x.shape, F32)


def test_only_the_random_outputs_go_uncompared(verify):
    report = verify(NOISY, lambda x: (x + noise(x), -x))
    assert report["random_outputs"] == ["noisy"]
    assert report == verify(NOISY, lambda x: (x + noise(x), -x))
    with pytest.raises(StageError, match='output "plain"'):
        verify(NOISY, lambda x: (x + noise(x), x))
    with pytest.raises(StageError, match="another shape"):
        verify(NOISY, lambda x: (noise(x)[:, :2], -x))


def test_only_the_random_overload_of_a_function_goes_uncompared(verify):
    text = """g (float[b,3] x) => (float[b,3] noisy, float[b,3] plain) {
        noisy = own.Step:noisy(x)\n plain = own.Step:plain(x) }
    <domain: "own", overload: "noisy", opset_import: ["": 18]> Step (x) => (y) { y = RandomNormalLike(x) }
    <domain: "own", overload: "plain", opset_import: ["": 18]> Step (x) => (y) { y = Neg(x) }"""
    model = parse(text, ir_version=10, domains={"own": 1})
    assert verify(model, lambda x: (noise(x), -x))["random_outputs"] == ["noisy"]


def test_randomness_on_one_side_only_is_a_fault(verify):
    with pytest.raises(StageError, match="does not vary in the source"):
        verify(NOISY, lambda x: (x, -x))
    with pytest.raises(StageError, match="another result each time"):
        verify(unary("Identity"), lambda input: input + noise(input))


@pytest.mark.parametrize("period", [3, 5, 8])
def test_a_source_that_drifts_is_not_excused_as_rounding(verify, period):
    runs = itertools.count()

    def source(x):
        return x * F32(1.001 + 0.001 * (next(runs) // period))

    with pytest.raises(StageError, match="changes from run to run"):
        verify(scaled(1), source)


def test_a_source_that_drifts_is_blamed_and_the_seeded_values_are_not(verify):
    peak = [10.0]

    def source(x):
        peak[0] = max(peak[0], float(np.abs(x).max()))
        return x / F32(peak[0])

    with pytest.raises(StageError, match="changes from run to run") as failure:
        verify(scaled(0.1), source)
    assert "made up" not in str(failure.value)
    assert "large values" not in str(failure.value)


@pytest.mark.parametrize(("flushed_below", "is_sound"), [(np.finfo(F32).tiny, True), (1e-20, False)])
def test_flushing_denormals_is_no_fault(verify, flushed_below, is_sound):
    text = """g (float[b,9] x) => (float[b,9] y) {
        p = Softmax(x)\n small = Less(p, least)\n kept = Where(small, zero, p)\n y = Log(kept) }"""
    model = parse(text, least=np.array(flushed_below, F32), zero=np.array(0, F32))

    def source(x):
        weights = np.exp(x - x.max(1, keepdims=True))
        return np.log(weights / weights.sum(1, keepdims=True))

    if is_sound:
        assert verify(model, source)["status"] == "passed"
    else:
        with pytest.raises(StageError, match="gives -inf"):
            verify(model, source)


def test_a_random_operator_that_has_no_effect_excuses_nothing(verify):
    text = "g (float[b,9] x) => (float[b,9] y) { n = RandomNormalLike<scale=1e-30>(x)\n y = Add(x, n) }"
    assert verify(text, lambda x: x * F32(1.0000002))["status"] == "passed"
    with pytest.raises(StageError, match="differs"):
        verify(text, lambda x: x * F32(1.01))


def test_a_coin_toss_gives_the_same_report_each_time(verify):
    text = "g (float[1] x) => (bool[1] y) { n = RandomNormalLike(x)\n y = Greater(n, k) }"
    model = parse(text, k=np.array(0, F32))
    reports = [verify(model, lambda x: noise(x) > 0) for _ in range(8)]
    assert all(report == reports[0] for report in reports)


def test_a_random_shape_is_not_compared(verify):
    text = "g (float[40] x) => (int64[1,n] y) { n = RandomNormalLike(x)\n r = Relu(n)\n y = NonZero(r) }"
    report = verify(text, lambda x: np.array(np.nonzero(noise(x) > 0)))
    assert report["status"] == "inconclusive"
    assert report["summary"].startswith('output "y" is random')


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda input: input.astype(np.float64), "another dtype"),
        (lambda input: input[None], "another shape"),
        (lambda input: {"other": input}, "other names"),
    ],
)
def test_names_dtypes_and_shapes_must_agree(verify, source, message):
    with pytest.raises(StageError, match=message):
        verify(unary("Identity"), source)


def test_sequences_and_maps_are_compared_by_element(verify):
    text = """g (float[b,2] x) => (seq(map(int64, float)) y) {
        y = ai.onnx.ml.ZipMap<classlabels_int64s=[3, 7]>(x) }"""
    model = parse(text, domains={"ai.onnx.ml": 3})
    assert verify(model, lambda x: [{3: row[0], 7: row[1]} for row in x])["max_error"] == 0
    with pytest.raises(StageError, match=r'"y\[0\].values" differs'):
        verify(model, lambda x: [{3: row[1], 7: row[0]} for row in x])


def test_a_source_may_write_to_its_input(verify):
    assert verify(unary("Neg"), lambda input: np.negative(input, out=input))["max_error"] == 0


def test_a_failure_keeps_the_artifact_and_its_inputs(verify, job):
    with pytest.raises(StageError, match=r"input: float32\[2,3\].*\n.*error is .* tolerance of"):
        verify(unary("Relu"), lambda input: np.abs(input))
    kept = job.log_folder / "rejected"
    assert (kept / "model.onnx").is_file()
    inputs, expected = np.load(kept / "inputs.npz"), np.load(kept / "expected.npz")
    np.testing.assert_array_equal(expected["output"], np.abs(inputs["input"]))


def test_an_operator_with_no_kernel_is_reported_as_not_run(verify):
    model = parse("g (float[2] x) => (float[2] y) { y = acme.Fused(x) }", domains={"acme": 1})
    for report in (verify(model), verify(model, lambda x: x)):
        assert report["status"] == "not run"
        assert "Fused" in report["reason"]


@pytest.mark.parametrize("body", ["y = Nonsense(x)", "s = Constant<value_ints=[7]>()\n y = Reshape(x, s)"])
def test_quick_fails_a_graph_that_is_invalid_or_does_not_run(verify, body):
    assert verify(unary("Relu")) == {"level": "quick", "status": "passed", "summary": "runs"}
    with pytest.raises(StageError, match=r"Nonsense|Reshape"):
        verify(f"g (float[b,3] x) => (float[n] y) {{ {body} }}")
