"""An exact check judges each channel on its own scale, and rounding noise excuses only so much."""

import numpy as np
import pytest

from modelmake.core.base.errors import StageError
from tests.stages.onnx.small_models import floats, parse

F32 = np.float32
LAYOUTS = {
    "b,5": (5,),
    "b,5,7": (5, 1),
    "b,7,5": (5,),
    "b,5,20,20": (5, 1, 1),
    "b,20,20,5": (5,),
    "5,7": (5, 1),
    "b,3,20,5": (5,),
    "b,3,5,64": (5, 1),
}


def affine(shape, gain, offset, dtype=F32):
    kind = "float16" if dtype == np.float16 else "float"
    text = f"g ({kind}[{shape}] x) => ({kind}[{shape}] y) {{ m = Mul(x, gain)\n y = Add(m, offset) }}"
    return parse(text, gain=np.asarray(gain, dtype), offset=np.asarray(offset, dtype))


@pytest.mark.parametrize("shape", LAYOUTS)
@pytest.mark.parametrize(
    ("dtype", "small", "fault"), [(F32, 1, 1.003), (F32, 1e-6, 1.05), (np.float16, 1, 1.3)]
)
def test_a_score_does_not_hide_beside_pixels(verify, shape, dtype, small, fault):
    gain = np.array([640, 640, 640, 640, small], dtype).reshape(LAYOUTS[shape])
    wrong = gain * np.array([1, 1, 1, 1, fault], dtype).reshape(gain.shape)
    assert verify(affine(shape, gain, 0, dtype), lambda x: x * gain)["status"] == "passed"
    with pytest.raises(StageError, match='all in channel 4 of output "y"'):
        verify(affine(shape, wrong, 0, dtype), lambda x: x * gain)


@pytest.mark.parametrize(
    ("shape", "row", "repeats", "place"),
    [
        ("b,3,64,85", (85,), 1, "last axis"),
        ("b,3,20,20", (20,), 1, "last axis"),
        ("b,3,5,64", (5, 1), 1, "axis 2"),
        ("b,100", (5,), 20, "last axis, read as rows of 5"),
    ],
)
def test_channels_are_found_along_any_axis(verify, shape, row, repeats, place):
    def gain(score):
        return np.tile(np.where(np.arange(row[0]) == 4, score, 640).astype(F32).reshape(row), repeats)

    def source(x):
        return x * gain(0.01)

    channel = rf'channel 4 of output "y" \({place}\)'
    assert verify(affine(shape, gain(0.01), 0), source)["status"] == "passed"
    with pytest.raises(StageError, match=f"all in {channel}"):
        verify(affine(shape, gain(0.0101), 0), source)
    with pytest.raises(StageError, match=f"{channel} is always 0"):
        verify(affine(shape, gain(0), 0), source, atol=20)


def test_logits_do_not_hide_on_an_offset(verify):
    assert verify(affine("b,10", 0.05, 1000), lambda x: x / F32(20) + F32(1000))["status"] == "passed"
    with pytest.raises(StageError, match="differs"):
        verify(affine("b,10", 0.04, 1000), lambda x: x / F32(20) + F32(1000))


def test_the_best_class_does_not_hide_on_an_offset(verify):
    text = "g (float[b,9] x) => (int64[b] y) { s = Add(x, k)\n y = ArgMax<axis=1, keepdims=0>(s) }"
    model = parse(text, k=np.array(5e4, F32))
    assert verify(model, lambda x: (x + F32(5e4)).argmax(1))["status"] == "passed"
    with pytest.raises(StageError, match="differs"):
        verify(model, lambda x: np.argsort(x + F32(5e4), 1)[:, -2])


def test_no_tolerance_allows_a_channel_to_become_constant(verify):
    gain = np.array([640, 640, 0.1], F32)
    with pytest.raises(StageError, match=r'channel 2 of output "y" .* is always 0 in the artifact'):
        verify(affine("b,3", gain * [1, 1, 0], 0), lambda x: x * gain, atol=20)


def test_probabilities_get_the_tolerance_of_their_logits(verify):
    model = parse(
        "g (float[b,200] x) => (float[b,200] y) { s = Mul(x, k)\n y = Softmax(s) }", k=np.array(4, F32)
    )

    def source(error):
        def softmax(x):
            logits = 4 * x.astype(np.float64) + error * floats(200)
            weights = np.exp(logits - logits.max(1, keepdims=True))
            return (weights / weights.sum(1, keepdims=True)).astype(F32)

        return softmax

    assert verify(model, source(2e-4))["status"] == "passed"
    with pytest.raises(StageError, match="differs"):
        verify(model, source(5e-3))


def test_an_unstable_artifact_is_not_excused_by_its_own_noise(verify):
    text = """g (float[b,64] x) => (float[b,1] y) {
        t = Tanh(x)\n far = Add(t, k)\n squares = Mul(far, far)\n a = ReduceMean<axes=[1]>(squares)
        mean = ReduceMean<axes=[1]>(far)\n b2 = Mul(mean, mean)\n y = Sub(a, b2) }"""
    with pytest.raises(StageError, match="differs"):
        verify(parse(text, opset=17, k=np.array(500, F32)), lambda x: np.tanh(x).var(1, keepdims=True))


def chaos(last):
    weight = floats(64, 64) / 2
    steps = "\n".join(f"m{i} = MatMul(h{i}, w)\n h{i + 1} = Tanh(m{i})" for i in range(60))

    def source(h0):
        for _ in range(60):
            h0 = np.tanh(h0 @ weight)
        return h0

    return parse(f"g (float[b,64] h0) => ({last[0]} y) {{ {steps}\n {last[1]} }}", w=weight), source


def test_noise_that_drowns_the_signal_is_inconclusive(verify):
    report = verify(*chaos(("float[b,64]", "y = Neg(h60)")))
    assert report["status"] == "inconclusive"
    assert "rounding alone" in report["reason"]


def test_noise_that_drowns_one_channel_is_inconclusive(verify):
    body = """p = Constant<value_ints=[0]>()\n one = Gather<axis=1>(h60, p)
        k = Constant<value_float=640.0>()\n wide = Mul(h1, k)\n y = Concat<axis=1>(wide, one)"""
    model, source = chaos(("float[b,65]", body))
    report = verify(
        model, lambda h0: np.hstack([640 * np.tanh(h0 @ (floats(64, 64) / 2)), -source(h0)[:, :1]])
    )
    assert report["status"] == "inconclusive"
    assert report["reason"].startswith("channel 64 ")


def test_noise_that_drowns_flags_is_inconclusive(verify):
    model, source = chaos(("bool[b,64]", "z = Constant<value_float=0.0>()\n y = Less(h60, z)"))
    assert verify(model, lambda h0: source(h0) > 0)["status"] == "inconclusive"
