"""A check reaches branches, bounds and extreme values, and is inconclusive about what it cannot reach."""

import re

import numpy as np
import pytest

from modelmake.core.base.errors import StageError
from modelmake.stage_args.verify import QualityLimits
from modelmake.stages.onnx.slots import Dimension
from tests.stages.onnx.small_models import floats, parse, unary

F32 = np.float32
NEGATES = """<then_branch = t () => (float[b,4] p) { p = Neg(x) },
    else_branch = e () => (float[b,4] q) { q = Abs(x) }>"""


def branching(condition, inputs="", **constants):
    text = f"g (float[b,4] x{inputs}) => (float[b,4] y) {{ {condition}\n [gate] y = If(c) {NEGATES} }}"
    return parse(text, **{name: np.asarray(value) for name, value in constants.items()})


CONDITIONS = {
    "a rate": (branching("c = Equal(n, k)", ", int64 n", k=16000), lambda x, n: n == 16000),
    "a flag": (branching("c = Not(n)", ", bool n"), lambda x, n: not n),
    "a threshold": (
        branching("m = ReduceMin<keepdims=0>(x)\n c = Greater(m, k)", k=F32(700)),
        lambda x: x.min() > 700,
    ),
    "two inputs": (
        branching("u = Equal(n, k)\n v = Less(m, j)\n c = And(u, v)", ", int64 n, int64 m", k=77, j=-40),
        lambda x, n, m: n == 77 and m < -40,
    ),
    "a size": (
        branching("s = Shape<end=1>(x)\n c = Greater(s, k)", k=[3000]),
        lambda x: len(x) > 3000,
    ),
}


@pytest.mark.parametrize("name", CONDITIONS)
def test_a_rare_branch_is_reached(verify, name):
    model, is_taken = CONDITIONS[name]
    assert verify(model, lambda x, **more: -x if is_taken(x, **more) else abs(x))["status"] == "passed"
    with pytest.raises(StageError, match="differs"):
        verify(model, lambda x, **more: -2 * x if is_taken(x, **more) else abs(x))


def test_a_branch_that_no_case_takes_is_named(verify):
    model = branching("h = Mul(n, n)\n c = Equal(h, k)", ", int64 n", k=12345**2)
    report = verify(model, lambda x, n: abs(x))
    assert report["status"] == "inconclusive"
    assert 'the then branch of If "gate"; give `samples` whose "n" take it' in report["reason"]


def test_a_branch_that_the_ranges_or_the_shapes_rule_out_is_no_doubt(verify):
    model = CONDITIONS["a size"][0]
    assert verify(model, lambda x: abs(x), dimensions={"b": Dimension(2, 1, 64)})["status"] == "passed"
    squeeze = branching("s = Shape<start=1>(x)\n c = Equal(s, k)", k=[1])
    assert verify(squeeze, lambda x: abs(x))["status"] == "passed"


@pytest.mark.parametrize(
    "outer",
    [
        """y = If(yes) <then_branch = a () => (float[b,4] r) {{ {} }},
            else_branch = z () => (float[b,4] s) {{ s = Abs(x) }}>""",
        """y = Loop(one, yes, x) <body = a (int64 i, bool go, float[b,4] v) => (bool on, float[b,4] r) {{
            on = Identity(go)\n {} }}>""",
    ],
)
def test_a_branch_within_a_branch_or_a_loop_is_reached(verify, outer):
    body = outer.format(f"c = Equal(n, k)\n r = If(c) {NEGATES}")
    text = f"g (float[b,4] x, int64 n) => (float[b,4] y) {{ yes = Greater(n, zero)\n {body} }}"
    model = parse(text, k=np.array(500), zero=np.array(0), one=np.array(1))
    is_loop = "Loop" in outer
    assert (
        verify(model, lambda x, n: -x if n == 500 else x if is_loop and n <= 0 else abs(x))["status"]
        == "passed"
    )
    with pytest.raises(StageError, match="changed to take another branch"):
        verify(model, lambda x, n: x if is_loop and n <= 0 else abs(x))


def test_an_output_that_is_always_empty_or_nan_is_inconclusive(verify):
    text = "g (float[b] x) => (float[?] y) { far = Greater(x, k)\n y = Compress(x, far) }"
    report = verify(parse(text, k=np.array(1e6, F32)), lambda x: -x[x > 1e6])
    assert (report["status"], report["summary"]) == ("inconclusive", 'output "y" was empty in every case')
    text = "g (float[b] x) => (float[b] y) { y = Mul(x, k) }"
    assert "NaN" in verify(parse(text, k=np.array(np.nan, F32)), lambda x: x * F32(np.nan))["reason"]


BOUNDS = {"b": Dimension(2, 1, 32), "n": Dimension(8, 0, 5000)}


@pytest.mark.parametrize(
    ("is_wrong", "size"),
    [
        (lambda b, n: n == 0, "n=0"),
        (lambda b, n: b == 1 and n == 0, "b=1, n=0"),
        (lambda b, n: b * n > 150_000, "b=32, n=5000"),
        (lambda b, n: b == 1 and n > 4000, "b=1, n=5000"),
    ],
)
def test_the_corners_of_the_ranges_are_checked(verify, is_wrong, size):
    model = parse(
        "g (float[b,n] x) => (float[b,1] y) { axis = Constant<value_ints=[1]>()\n y = ReduceSum(x, axis) }"
    )
    with pytest.raises(StageError, match=rf"the check made up the size {size}\. .*`ranges`"):
        verify(model, lambda x: x.sum(1, keepdims=True) + 50 * is_wrong(*x.shape), dimensions=BOUNDS)


def test_a_bound_that_the_source_refuses_is_rounded_down(verify):
    dimensions = {"n": Dimension(64, None, 1000)}
    report = verify(
        unary("Identity", "float[n]"), lambda input: input.reshape(-1, 32).ravel(), dimensions=dimensions
    )
    assert max(report["sizes"]["n"]) == 992


def test_a_size_too_costly_to_run_is_inconclusive(verify):
    text = """g (float[b,n,4] x) => (float[b,n,4] y) {
        t = Transpose<perm=[0,2,1]>(x)\n s = MatMul(x, t)\n y = MatMul(s, x) }"""

    def check(high):
        return verify(text, lambda x: x @ x.transpose(0, 2, 1) @ x, dimensions={"n": Dimension(8, 1, high)})

    assert (check(2000)["status"], max(check(2000)["sizes"]["n"])) == ("passed", 2000)
    report = check(100_000)
    assert report["status"] == "inconclusive"
    assert "n=100000 is too costly to run; narrow `ranges`" in report["reason"]


@pytest.mark.parametrize("shape", ["", "[2]", "[b,3]"])
def test_a_fault_at_extreme_floats_is_found(verify, shape):
    text = f"g (float{shape} x) => (float{shape} y) {{ s = Sigmoid(x)\n y = Log(s) }}"
    with pytest.raises(StageError, match=r"(?s)zeros and large values.*made up these values.*`samples`"):
        verify(text, lambda x: -np.logaddexp(F32(0), -x))


def test_a_fault_at_large_integers_is_found(verify):
    text = "g (int64[b] n) => (int64[b] y) { f = Cast<to=1>(n)\n y = Cast<to=7>(f) }"
    with pytest.raises(StageError, match="zeros and large values"):
        verify(text, lambda n: n)


def test_an_input_that_decides_a_size_gets_no_large_value(verify):
    seen = []

    def source(n):
        seen.append(abs(n))
        return np.arange(0, n)

    model = parse("g (int64 n) => (int64[?] y) { y = Range(a, n, d) }", a=np.array(0), d=np.array(1))
    assert verify(model, source)["status"] == "passed"
    assert max(seen) < 10


def test_rounding_at_extreme_values_is_no_fault(verify):
    weight = floats(16, 16)
    text = "g (float[b,16] x) => (float[b,16] y) { m = MatMul(x, w)\n y = Softmax(m) }"

    def source(x):
        logits = x.astype(np.float64) @ weight
        weights = np.exp(logits - logits.max(1, keepdims=True))
        return (weights / weights.sum(1, keepdims=True)).astype(F32)

    assert verify(parse(text, w=weight), source)["status"] == "passed"


def on_sizes(condition, then="Neg(x)"):
    """A model whose condition `c` is computed from the sizes `b` and `n`, and constants such as `k3`."""
    text = f"""g (float[rows,columns] x) => (float[rows,columns] y) {{
        s = Shape(x)\n b = Gather(s, k0)\n n = Gather(s, k1)\n {condition}
        [gate] y = If(c) <then_branch = t () => (float[rows,columns] p) {{ p = {then} }},
            else_branch = e () => (float[rows,columns] q) {{ q = Abs(x) }}> }}"""
    return parse(text, **{f"k{n}": np.array(int(n)) for n in set(re.findall(r"\bk(\d+)", text))})


UP_TO_50 = dict.fromkeys(("rows", "columns"), Dimension(None, 1, 50))
HUNDREDS = "h = Div(n, k100)\n c = Equal(h, k3)"
# BitwiseAnd has no formula.
BITS = "h = BitwiseAnd(n, k{0})\n c = Equal(h, k{0})"
SIZE_CONDITIONS = {
    "hundreds": (HUNDREDS, lambda b, n: n // 100 == 3, None, "columns=300"),
    "product": (
        "h = Size(x)\n c = Equal(h, k600)",
        lambda b, n: b * n == 600,
        UP_TO_50,
        "rows=24, columns=25",
    ),
    "linear": (
        "h = Mul(n, k3)\n i = Add(h, k100)\n c = Greater(b, i)",
        lambda b, n: b > 3 * n + 100,
        None,
        "rows=107, columns=2",
    ),
    "small": ("h = Mod(n, k7)\n c = Equal(h, k6)", lambda b, n: n % 7 == 6, None, "columns=6"),
    "no formula": (BITS.format(1024), lambda b, n: n & 1024, None, "columns=1024"),
}


@pytest.mark.parametrize("name", SIZE_CONDITIONS)
def test_a_branch_on_sizes_is_solved_for_and_a_fault_in_it_names_the_size(verify, name):
    condition, is_taken, dimensions, size = SIZE_CONDITIONS[name]

    def source(x):
        return -x if is_taken(*x.shape) else abs(x)

    assert verify(on_sizes(condition), source, dimensions=dimensions)["status"] == "passed"
    with pytest.raises(StageError, match=rf"made up the size {size}\. .*`ranges`"):
        verify(on_sizes(condition, "Relu(x)"), source, dimensions=dimensions)


@pytest.mark.parametrize(
    ("condition", "dimensions"),
    [
        ("h = Mul(b, n)\n c = Equal(h, k601)", UP_TO_50),
        (HUNDREDS, UP_TO_50),
        ("h = Size(s)\n c = Equal(h, k3)", None),
        (BITS.format(64), {"rows": Dimension(2, 1, 3), "columns": Dimension(8, 1, 50)}),
    ],
)
def test_a_branch_that_no_size_in_range_takes_needs_no_case(verify, condition, dimensions):
    assert verify(on_sizes(condition), lambda x: abs(x), dimensions=dimensions)["status"] == "passed"


def refusing_300(x):
    if x.shape[1] // 100 == 3:
        raise ValueError
    return abs(x)


@pytest.mark.parametrize(
    ("condition", "reason"),
    [
        ("h = BitwiseXor(n, k4096)\n c = Equal(h, k1365)", "no size was found that takes the then branch"),
        ("c = Greater(n, k3000000000)", "columns=3000000001, which is too costly"),
        (HUNDREDS, "columns=300, at which no case could be run"),
    ],
)
def test_a_branch_on_sizes_that_is_not_reached_is_inconclusive(verify, condition, reason):
    report = verify(on_sizes(condition), refusing_300)
    assert report["status"] == "inconclusive"
    assert reason in report["reason"]
    assert "`ranges`" in report["reason"]


def test_a_branch_is_reached_at_a_multiple_that_the_source_accepts(verify):
    def source(x):
        x.reshape(len(x), -1, 8)
        return -x if x.shape[1] // 100 == 3 else abs(x)

    report = verify(on_sizes(HUNDREDS), source)
    assert (report["status"], max(report["sizes"]["columns"])) == ("passed", 304)


def test_a_branch_in_which_the_artifact_cannot_run_is_a_fault(verify):
    model = on_sizes(HUNDREDS + "\n wrong = Add(s, k1)", "Reshape(x, wrong)")
    with pytest.raises(StageError, match="fails on an input that its source accepts"):
        verify(model, lambda x: abs(x))


def test_a_shape_that_depends_on_values_is_no_branch_on_sizes(verify):
    condition = "far = Greater(x, j)\n at = NonZero(far)\n s = Size(at)\n c = Greater(s, k)"
    model = branching(condition, j=F32(700), k=0)
    with pytest.raises(StageError, match="changed to take another branch"):
        verify(model, lambda x: abs(x), dimensions={"b": Dimension(2, 1, 4)})


OFFSET = np.array([1000, 2000, 3000, 4000], F32)


@pytest.mark.parametrize("on", ["a rate", "a size"])
@pytest.mark.parametrize(
    ("ending", "rare", "status"),
    [
        ("Add(z, offset)", lambda x: -x, "passed"),
        ("Add(z, offset)", lambda x: x, "inconclusive"),
        ("Add(z, offset)", lambda x: -2 * x, "inconclusive"),
        ("ArgMax<axis=1, keepdims=0>(z)", lambda x: -x, "passed"),
        ("ArgMax<axis=1, keepdims=0>(z)", lambda x: x, "inconclusive"),
    ],
)
def test_a_lossy_branch_that_no_sample_takes_is_held_to_all_limits(verify, stored, on, ending, rare, status):
    is_floats = ending.startswith("Add")
    condition = "c = Equal(n, k)" if on == "a rate" else "s = Shape<end=1>(x)\n c = Greater(s, k)"
    text = f"""g (float[b,4] x, int64 n) => ({"float[b,4]" if is_floats else "int64[b]"} y) {{
        {condition}\n z = If(c) {NEGATES}\n y = {ending} }}"""

    def source(x, n):
        z = rare(x) if (n == 60 if on == "a rate" else len(x) > 60) else abs(x)
        return z + OFFSET if is_floats else z.argmax(1)

    samples = stored({"x": floats(16, 4), "n": np.array(1)})
    report = verify(
        parse(text, k=np.array(60), offset=OFFSET), source, samples=samples, limits=QualityLimits()
    )
    assert report["status"] == status


def test_a_lossy_branch_is_not_compared_by_a_case_that_could_not_fail(verify, stored):
    text = f"""g (float[b,4] x, int64 n) => (int64[b] y) {{
        c = Equal(n, k)\n z = If(c) {NEGATES}\n y = ArgMax<axis=1, keepdims=0>(z) }}"""
    # In the rare branch, every row gives class 0.
    x = abs(floats(16, 4))
    x[:, 0] = 0
    report = verify(
        parse(text, k=np.array(60)),
        lambda x, n: (-x if n == 60 else abs(x)).argmax(1),
        samples=stored({"x": x, "n": np.array(1)}),
        limits=QualityLimits(),
    )
    assert report["status"] == "inconclusive"
    assert 'give `samples` whose "n" take it' in report["reason"]
