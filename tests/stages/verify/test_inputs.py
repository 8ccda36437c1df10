"""The inputs that a check chooses suit the model, and show faults at other sizes and on padding."""

import numpy as np
import pytest

from modelmake.core.base.errors import StageError
from modelmake.stages.onnx.slots import Dimension
from tests.stages.onnx.small_models import floats, parse, unary


def recording(function):
    def source(**feeds):
        result = function(**feeds)
        source.calls.append(feeds)
        return result

    source.calls = []
    return source


def same(input):
    return input


@pytest.mark.parametrize("is_wrong", [lambda n: n == 1, lambda n: n % 2, lambda n: n > 16, lambda n: n == 4])
def test_a_fault_at_another_batch_size_is_caught(verify, is_wrong):
    with pytest.raises(StageError, match="differs"):
        verify(unary("Identity"), lambda input: input + bool(is_wrong(len(input))))


def test_dimensions_get_different_sizes_and_each_gets_one(verify):
    source = recording(same)
    dimensions = dict.fromkeys("hw", Dimension(example=16))
    report = verify(unary("Identity", "float[b,h,w]"), source, dimensions=dimensions)
    shapes = [call["input"].shape for call in source.calls]
    assert shapes[0] == (2, 16, 16)
    assert any(len({1, 2, 16, *shape}) == 6 for shape in shapes)
    assert all(1 in sizes for sizes in report["sizes"].values())


def test_bounds_are_kept_and_reached(verify):
    report = verify(unary("Identity", "float[n]"), same, dimensions={"n": Dimension(6, 4, 40)})
    assert (min(report["sizes"]["n"]), max(report["sizes"]["n"])) == (4, 40)


def test_sizes_that_the_source_refuses_are_skipped_and_others_tried(verify):
    def source(input):
        return input.reshape(-1, 32).reshape(-1)

    sizes = verify(unary("Identity", "float[n]"), source, dimensions={"n": Dimension(224)})["sizes"]["n"]
    assert len(sizes) > 1
    assert all(size % 32 == 0 for size in sizes)


def test_a_size_that_only_the_artifact_refuses_is_a_fault(verify):
    text = "g (float[b,3] input) => (float[n] y) { s = Constant<value_ints=[6]>()\n y = Reshape(input, s) }"
    with pytest.raises(StageError, match="fails on an input that its source accepts"):
        verify(text, lambda input: input.ravel())


def test_unnamed_dimensions_that_must_be_equal_vary_together(verify):
    text = "g (float[?,?] a, float[?,?] b) => (float[?,?] y) { y = Add(a, b) }"
    sizes = verify(text, lambda a, b: np.stack([a, b]).sum(0))["sizes"]
    assert sizes["a[0]"] == sizes["b[0]"]
    assert {1, 2, 3} <= set(sizes["a[0]"])


def test_a_dimension_may_be_a_formula(verify):
    model = parse("g (float[n] a, float[m] b) => (float[m] y) { t = Concat<axis=0>(a, a)\n y = Add(t, b) }")
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "2*n"
    assert len(verify(model, lambda a, b: np.tile(a, 2) + b)["sizes"]["n"]) > 2


def test_a_size_that_a_weight_demands_is_found(verify):
    model = parse("g (float[?,?,?,?] x) => (float[?,?,?,?] y) { y = Conv(x, w) }", w=floats(2, 5, 3, 3))
    assert verify(model)["status"] == "passed"


def test_indices_cover_their_table_and_stay_inside(verify):
    table = floats(300, 4)
    text = "g (int64[b,s] ids) => (float[b,s,4] y) { shifted = Add(ids, two)\n y = Gather(table, shifted) }"
    source = recording(lambda ids: table[ids + 2])
    verify(parse(text, table=table, two=np.array(2)), source)
    seen = np.concatenate([call["ids"].ravel() for call in source.calls])
    assert seen.min() == 0
    assert 280 < seen.max() < 298


def test_images_cover_their_whole_range(verify):
    source = recording(same)
    verify(unary("Identity", "uint8[b,3,32,32]"), source)
    assert np.unique(source.calls[0]["input"]).size == 256


@pytest.mark.parametrize("kind", ["int64", "bool", "float"])
@pytest.mark.parametrize("name", ["attention_mask", "key_padding_mask"])
def test_a_fault_that_shows_only_with_or_only_without_padding_is_caught(verify, kind, name):
    text = f"g (float[1,6] x, {kind}[1,6] {name}) => (float[1,6] y) {{ y = Identity(x) }}"
    for is_wrong in (lambda mask: mask.all() != mask.any(), lambda mask: mask.all() == mask.any()):
        with pytest.raises(StageError, match="differs"):
            verify(text, lambda x, is_wrong=is_wrong, **masks: x + is_wrong(masks[name]))


def test_a_boolean_mask_may_mean_hide(verify):
    text = """g (float[b,s] x, bool[b,s] mask) => (float[b,s] y) {
        scores = Where(mask, low, x)\n y = Softmax(scores) }"""

    def safe_softmax(x, mask):
        weights = np.where(mask, 0, np.exp(x.astype(np.float64)))
        return np.nan_to_num(weights / weights.sum(1, keepdims=True)).astype(np.float32)

    assert verify(parse(text, low=np.array(-np.inf, np.float32)), safe_softmax)["status"] == "passed"


def test_negative_integers_show_a_division_that_rounds_the_wrong_way(verify):
    model = parse("g (int64[b,4] n) => (int64[b,4] y) { y = Div(n, two) }", two=np.array(2))
    with pytest.raises(StageError, match="differs"):
        verify(model, lambda n: n // 2)


@pytest.mark.parametrize("operator", ["Div", "Mod"])
def test_a_seeded_zero_that_a_model_divides_by_is_only_a_refusal(verify, operator):
    text = f"g (int64[b,4] m, int64[b,4] n) => (int64[b,4] y) {{ y = {operator}(m, n) }}"
    assert verify(text)["status"] == "passed"


@pytest.mark.parametrize("kind", ["string[b]", "bool[b,2]", "double", "int32", "bfloat16[b,2]", "float[0,2]"])
def test_every_kind_of_tensor_can_be_seeded(verify, kind):
    assert verify(unary("Identity", kind), same)["status"] == "passed"


def test_a_source_that_refuses_seeded_inputs_asks_for_samples(verify, stored):
    def picky(input):
        assert (input > 100).all(), "needs kelvins"
        return input

    with pytest.raises(StageError, match=r"(?s)needs kelvins.*`samples`"):
        verify(unary("Identity"), picky)
    report = verify(unary("Identity"), picky, samples=stored({"input": np.full((2, 3), 300.0)}))
    assert report["data"] == "samples"
    assert {1, 2, 3} <= set(report["sizes"]["batch"])


def test_a_generated_sample_over_the_limit_is_refused(verify):
    with pytest.raises(StageError, match="limit is 4 GiB"):
        verify(unary("Identity", "float[100000,100000]"), same)


def test_every_sample_is_used_and_named_in_a_failure(verify, stored):
    samples = stored({"input": floats(1, 3)}, {"input": floats(1, 3) + 50})
    with pytest.raises(StageError, match=r"sample1\.npz"):
        verify(unary("Identity"), lambda input: input.clip(max=20), samples=samples)


def test_a_sample_of_one_row_shows_rows_that_are_mixed(verify, stored):
    with pytest.raises(StageError, match="resized"):
        verify(unary("Identity"), lambda input: input[::-1], samples=stored({"input": floats(1, 3)}))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"inpt": floats(1, 3)}, 'no array "input", only "inpt"'),
        ({"input": floats(1, 4)}, r"must be float32\[batch,3\], not float32\[1,4\]"),
        ({"input": np.ones((1, 3), np.uint8)}, "not uint8"),
    ],
)
def test_a_sample_that_does_not_fit_is_an_error(verify, stored, arrays, message):
    with pytest.raises(StageError, match=message):
        verify(unary("Identity"), same, samples=stored(arrays))


def test_an_inherited_sample_is_cut_to_fit_and_completed(verify, stored):
    source = recording(lambda a, b: a + b)
    text = "g (float[1,n] a, float[1,n] b) => (float[1,n] y) { y = Add(a, b) }"
    verify(text, source, samples=stored({"a": floats(4, 5)}), inherited=True)
    np.testing.assert_array_equal(source.calls[0]["a"], floats(4, 5)[:1])
    assert source.calls[0]["b"].shape == (1, 5)


MAY_BE_EMPTY = {"n": Dimension(8, 0, 16)}


def test_an_empty_input_for_which_the_source_gives_nan_is_no_fault(verify):
    text = """g (float[b,n] x) => (float[b] mean, float[b] total) {
        axis = Constant<value_ints=[1]>()
        mean = ReduceMean<keepdims=0>(x, axis)\n total = ReduceSum<keepdims=0>(x, axis) }"""

    def source(x, empty_total=0):
        return x.sum(1) / np.float32(x.shape[1]), x.sum(1) + np.float32(0 if x.size else empty_total)

    report = verify(text, source, dimensions=MAY_BE_EMPTY)
    assert (report["status"], min(report["sizes"]["n"])) == ("passed", 0)
    with pytest.raises(StageError, match=r'(?s)"total" differs.*made up the size n=0'):
        verify(text, lambda x: source(x, empty_total=1), dimensions=MAY_BE_EMPTY)


@pytest.mark.slow
def test_a_size_of_0_that_crashes_the_runtime_is_named(project):
    project.write(
        "models.py",
        """
        import torch

        def gru():
            return torch.nn.GRU(4, 4, batch_first=True)
        """,
    )
    project.rules("""
        net = {"model": "models.py:gru", "inputs": {"input": "float32[b,5,4]"}, "ranges": {"b": (0, 8)}}
        export("net", **net)
        convert("newer", export("unchecked", **net, verify=False), opset=21)
    """)
    targets = project.attempt(keep_going=True).targets
    assert "crashes with SIGABRT at the size b=0" in targets["net"]["error"]
    assert "`ranges`" in targets["net"]["error"]
    # Here the source crashes too, which counts as a refusal of that size.
    assert min(targets["newer"]["verification"]["sizes"]["b"]) == 1
