"""What a lossy artifact may lose, and what it may not."""

import numpy as np
import pytest

from modelmake.stages.verify.cases import Case
from modelmake.stages.verify.compare import Tolerance
from modelmake.stages.verify.interface import Traits
from modelmake.stages.verify.judge import Mismatch
from modelmake.stages.verify.limits import Limits
from modelmake.stages.verify.quality import QualityJudge
from tests.stages.onnx.small_models import floats

F32 = np.float32
BOXES = floats(8, 20, 5) * np.array([100, 100, 100, 100, 0.1], F32) + np.array([320, 320, 320, 320, 0.5], F32)


def judged(actual, expected, name="y", *, feeds=None, has_samples=True, traits=None, beside=None, **limits):
    case = Case(feeds or {}, {name: expected, **(beside or {})}, {}, is_real=has_samples)
    judge = QualityJudge(Limits(**limits), Tolerance(), has_samples=has_samples)
    judge.judge(case, name, actual.astype(expected.dtype), expected, traits or Traits())
    return judge.conclude() | {"doubts": judge.doubts}


def with_score(score):
    return np.concatenate([BOXES[..., :4], np.broadcast_to(score, (8, 20))[..., None]], -1)


@pytest.mark.parametrize(
    ("name", "shape"), [("hidden", (1, 3, 4)), ("start_logits", (1, 3)), ("logits", (1, 3))]
)
def test_only_real_tokens_count(name, shape):
    def wrong_at(token):
        actual = np.ones(shape, F32)
        actual[:, token] = -1
        return judged(actual, np.ones(shape, F32), name, feeds={"attention_mask": np.array([[1, 1, 0]])})

    with pytest.raises(Mismatch):
        wrong_at(1)
    if name == "logits":  # As many classes as tokens.
        with pytest.raises(Mismatch):
            wrong_at(2)
    else:
        assert wrong_at(2)["cosine"] == 1


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize(
    ("score", "message"),
    [
        (0, "is always 0 in the artifact"),
        (BOXES[::-1, :, 4], "has a cosine of .* once its mean is taken away"),
        (BOXES[..., 4] + 0.1, "is off by 0.1 on average"),
        (2 * BOXES[..., 4] - BOXES[..., 4].mean(), "varies 2 times as much"),
    ],
)
def test_a_score_does_not_hide_beside_pixels(axis, score, message):
    def laid_out(boxes):
        return np.moveaxis(boxes, 2, axis)

    assert judged(laid_out(with_score(BOXES[..., 4].round(2))), laid_out(BOXES))["channel_cosine"] > 0.999
    with pytest.raises(Mismatch, match=f'channel 4 of output "y" .* {message}'):
        judged(laid_out(with_score(score)), laid_out(BOXES))


@pytest.mark.parametrize("options", [{"min_cosine": 0.5}, {"has_samples": False}])
def test_what_is_constant_or_not_finite_fails_where_any_other_loss_passes(options):
    assert judged(with_score(BOXES[::-1, :, 4]), BOXES, **options)["channel_cosine"] < 0.5
    for score, message in ((0.5, "is always 0.5"), (np.nan, "not finite"), (np.inf, "not finite")):
        with pytest.raises(Mismatch, match=message):
            judged(with_score(score), BOXES, **options)
    with pytest.raises(Mismatch, match="is always 3"):
        judged(np.full(60, 3), np.arange(60) % 4, **options)


def test_limits_that_are_set_hold_as_they_are():
    noisy = with_score(BOXES[..., 4] + floats(8, 20, seed=1) / 15)
    cosine = np.corrcoef(noisy[..., 4].ravel(), BOXES[..., 4].ravel())[0, 1]
    assert judged(noisy, BOXES, min_channel_cosine=cosine - 0.01)["channel_cosine"] == pytest.approx(
        cosine, abs=1e-4
    )
    for limits in ({}, {"min_channel_cosine": cosine + 0.01, "min_cosine": 0.5}):
        with pytest.raises(Mismatch, match="min_channel_cosine is"):
            judged(noisy, BOXES, **limits)


def test_float16_is_held_closer_than_integers():
    noisy = with_score(BOXES[..., 4] + floats(8, 20, seed=1) / 60)
    assert judged(noisy, BOXES)["status"] == "passed"
    with pytest.raises(Mismatch, match=r"min_channel_cosine is 0\.995"):
        judged(noisy, BOXES, in_16_bits=True)


def test_unused_classes_and_features_may_round_to_zero():
    weights = np.exp(4 * floats(50, 100) - 20 * (np.arange(100) >= 10))
    chances = (weights / weights.sum(1, keepdims=True)).astype(F32)
    assert judged((chances * 256).round() / 256, chances)["top1_agreement"] == {"y": 1}
    features = floats(50, 64) * np.where(np.arange(64) < 3, 1e-30, 1).astype(F32)
    assert judged(features.astype(np.float16), features, in_16_bits=True)["status"] == "passed"


@pytest.mark.parametrize("rows", [2, 3, 4, 6, 10])
def test_few_samples_raise_no_alarm_by_chance(rows):
    for seed in range(20):
        logits = 3 * floats(rows, 200, seed=seed)
        assert judged((logits * 10).round() / 10, logits, "logits")["status"] == "passed"


def test_too_few_values_to_tell_are_a_doubt():
    assert "one number on one sample" in judged(np.full((1, 1), 288), np.full((1, 1), 280, F32))["doubts"][0]
    assert judged(BOXES[:1, 0] * [1, 1, 1, 1, 0], BOXES[:1, 0])["doubts"][0].startswith("channel 4")


def test_choices_must_agree_and_a_near_tie_does():
    logits = floats(100, 10)
    logits[:, :2] = 5 + floats(100, 2, seed=1) / 1000
    swapped = logits[:, [1, 0, *range(2, 10)]]
    assert judged(swapped, logits, "logits", min_cosine=0.9, min_agreement=1)["top1_agreement"] == {
        "logits": 1
    }
    assert judged(swapped.argmax(1), logits.argmax(1), beside={"logits": logits})["agreement"] == {"y": 1}
    labels = np.arange(100) % 10
    shifted = np.where(np.arange(100) < 25, labels + 1, labels)
    with pytest.raises(Mismatch, match=r"share of 0\.75, and min_agreement is 0\.8"):
        judged(shifted, labels)
    for limits in ({"min_agreement": 0.75}, {"min_cosine": 0.9}):
        assert judged(shifted, labels, **limits)["agreement"] == {"y": 0.75}


def test_a_top_k_is_a_set():
    best = np.argsort(floats(40, 50), 1)[:, :5]
    assert judged(best[:, ::-1], best)["agreement"] == {"y": 1}
    with pytest.raises(Mismatch, match=r"share of 0\.4,"):
        judged(best[:, [0, 1, 0, 1, 0]], best, beside={"scores": -floats(40, 50)})


def test_a_map_must_keep_its_foreground():
    classes = np.where(floats(4, 32, 32) > 1.7, 1 + (floats(4, 32, 32, seed=1) > 0), 0)
    with pytest.raises(Mismatch, match="outside the background"):
        judged(np.choose(classes, [0, 2, 1]), classes)


def test_pixels_are_measures():
    image = (floats(2, 3, 32, 32) * 30 + 128).astype(np.uint8)
    assert judged(image + (floats(2, 3, 32, 32, seed=1) > 0), image)["channel_cosine"] > 0.999


@pytest.mark.parametrize(
    ("name", "values", "is_classifier"),
    [
        ("logits", floats(9, 64), True),
        ("logits", floats(2, 9, 5), True),
        ("output", floats(9, 10), True),
        ("output", np.full((9, 64), 1 / 64, F32), True),
        ("output", floats(9, 384), False),
        ("output", floats(9, 10) / np.linalg.norm(floats(9, 10), axis=1, keepdims=True), False),
        ("output", BOXES[0], False),
        ("pooler_output", floats(9, 10), False),
        ("boxes", floats(9, 4), False),
        ("forecast", floats(9, 24), False),
        ("net/output_0", floats(9, 24), True),
        ("495", floats(9, 24), True),
        ("output", floats(9, 24) + 288, False),
        ("output", BOXES.reshape(8, 100), False),
        ("output", BOXES.reshape(8, 100)[:1] - 300 * (np.arange(100) % 5 < 4).astype(F32), False),
    ],
)
def test_only_a_classifier_has_a_top_1(name, values, is_classifier):
    assert ("top1_agreement" in judged(values, values, name)) == is_classifier


@pytest.mark.parametrize(
    ("name", "limits"),
    [
        ("present.0.key", {}),
        ("decoder/present.11.encoder.value", {}),
        ("past_key_values.0.key", {}),
        ("aux", {"judge": ["log*"]}),
    ],
)
def test_an_output_that_is_not_judged_need_only_be_finite_and_proves_nothing(name, limits):
    (doubt,) = judged(np.zeros((9, 4)), floats(9, 4), name, **limits)["doubts"]
    assert doubt.startswith("no output was held to the limits")
    with pytest.raises(Mismatch, match="not finite"):
        judged(np.full((9, 4), np.nan), floats(9, 4), name, **limits)


@pytest.mark.parametrize("name", ["present", "present_value", "present.score", "net/present", "present_1"])
def test_only_a_cache_goes_unjudged(name):
    with pytest.raises(Mismatch, match="is always 0"):
        judged(np.zeros((9, 4)), floats(9, 4), name)


def uniform(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, F32)


def in_steps(values, step=None):
    """As an 8-bit output has them."""
    step = step or (values.max(initial=0) - values.min(initial=0)) / 255
    return (values / step).round() * step


@pytest.mark.parametrize("others", [1, 640])
@pytest.mark.parametrize(
    ("shape", "axis", "flat"),
    [
        ((2, 3, 64, 85), 3, False),
        ((2, 3, 20, 20), 3, False),
        ((2, 3, 5, 64), 2, False),
        ((8, 20, 5), 2, True),
    ],
)
def test_a_score_is_found_along_any_axis(shape, axis, flat, others):
    def with_channel(score):
        values = others * uniform(*shape)
        np.moveaxis(values, axis, -1)[..., 4] = score
        return values.reshape(len(values), -1) if flat else values

    score = uniform(*np.delete(shape, axis), seed=1)
    source = with_channel(score)
    assert judged(with_channel(score.round(2)), source)["doubts"] == []
    with pytest.raises(Mismatch, match=r"channel \d*[49] .* is always 0\.5"):
        judged(with_channel(0.5), source, min_cosine=0.5)
    with pytest.raises(Mismatch, match=r"channel \d*[49] .* has a cosine"):
        judged(with_channel(score[::-1]), source)


@pytest.mark.parametrize(
    "finish", [np.tanh, lambda y: 1 / (1 + np.exp(-y)), lambda y: 255 / (1 + np.exp(-y))]
)
def test_the_blank_margin_of_an_image_is_no_dead_channel(finish):
    across = np.linspace(-1, 1, 28, dtype=F32)
    for seed in range(10):
        centres = floats(2, 4, 1, 1, 1, seed=seed) / 10
        distance = np.hypot(across - centres[0], across[:, None] - centres[1])
        images = finish((40 * (0.5 - distance)).clip(min=-8) + floats(4, 1, 28, 28, seed=seed) / 2)
        assert judged(in_steps(images), images)["doubts"] == []


@pytest.mark.parametrize("rows", [5, 64])
@pytest.mark.parametrize(
    ("count", "largest", "low", "high"), [(34, 640, -1, 1), (4, 1, 0.003, 0.035), (34, 1920, 0.009, 0.054)]
)
def test_a_lone_score_is_no_unused_class_or_feature(rows, count, largest, low, high):
    # A score that starts below 0 has passed a ReLU, and is mostly 0.
    rows *= 3 if low < 0 else 1
    score = np.linspace(1.5 * low if low < 0 else low, high, rows, dtype=F32).clip(min=0)

    def beside_coordinates(score):
        return np.column_stack([largest * uniform(rows, count), score])

    source = beside_coordinates(score)
    assert judged(beside_coordinates(in_steps(score)), source)["doubts"] == []
    with pytest.raises(Mismatch, match=f"channel {count} .* is always 0"):
        judged(beside_coordinates(0 * score), source)
    with pytest.raises(Mismatch, match=f"channel {count} .* has a cosine"):
        judged(beside_coordinates(score[::-1]), source)


def test_features_that_seldom_fire_may_round_to_zero():
    for seed in range(10):
        features = (floats(64, 128, seed=seed) + 1.2 * floats(128, seed=seed + 1) - 1).clip(min=0)
        assert judged(in_steps(features), features, "features")["doubts"] == []


@pytest.mark.parametrize("width", [1, 6])
def test_the_rows_of_a_static_batch_are_no_channels(width):
    judge = QualityJudge(Limits(), Tolerance(), has_samples=True)
    for seed in range(4):
        prices = 50 + 20 * floats(8, width, seed=seed)
        prices[3] = 10 + seed / 100
        case = Case({"x": floats(8, 4)}, {"price": prices}, {}, sample="a", is_real=True)
        judge.judge(case, "price", prices.round(), prices, Traits(shape=(8, width)))
    assert judge.conclude()["channel_cosine"] > 0.999
    assert judge.doubts == []


def test_a_constant_flag_is_called_by_its_name():
    with pytest.raises(Mismatch, match="is always False in the artifact, and both True and False"):
        judged(np.zeros(60), np.arange(60) % 2 == 0)


@pytest.mark.parametrize(
    ("name", "shape"), [("output", (200, 64)), ("forecast", (200, 24)), ("y", (2, 9, 16, 16))]
)
def test_a_min_agreement_that_is_set_applies_to_what_may_be_classes(name, shape):
    scores = floats(*shape)
    noisy = scores + floats(*shape, seed=1) / 8
    assert "top1_agreement" not in judged(noisy, scores, name)
    assert 0.5 < judged(noisy, scores, name, min_agreement=0.5)["top1_agreement"][name] < 0.99
    with pytest.raises(Mismatch, match=r"min_agreement is 0\.99"):
        judged(noisy, scores, name, min_agreement=0.99)


def test_a_min_agreement_that_is_set_leaves_an_embedding_beside_logits_alone():
    expected = {"logits": floats(200, 10), "output_1": floats(200, 64)}
    actual = expected | {"output_1": expected["output_1"] + floats(200, 64, seed=1) / 8}
    judge = QualityJudge(Limits(min_agreement=0.99), Tolerance(), has_samples=True)
    for name in expected:
        judge.judge(Case({}, expected, {}, is_real=True), name, actual[name], expected[name], Traits())
    assert judge.conclude()["top1_agreement"] == {"logits": 1}


@pytest.mark.parametrize(("name", "width"), [("embedding", 64), ("price", 1)])
def test_a_min_agreement_with_nothing_to_apply_to_is_a_doubt(name, width):
    (doubt,) = judged(floats(9, width), floats(9, width), name, min_agreement=0.9)["doubts"]
    assert doubt.startswith("min_agreement is set, but no output has choices")


def untrained(deviation, width=10):
    """The logits of a network with random weights: its biases, and little from its input."""
    return np.linspace(-0.3, 0.3, width, dtype=F32) + F32(deviation) * floats(16, width)


@pytest.mark.parametrize("has_samples", [True, False])
@pytest.mark.parametrize(("name", "width"), [("logits", 10), ("output", 10), ("output", 2), ("output", 64)])
def test_logits_may_vary_by_less_than_a_step(name, width, has_samples):
    logits = untrained(1e-3, width)
    assert judged(in_steps(logits), logits, name, has_samples=has_samples)["doubts"] == []
    logits = untrained(1e-4, width)
    halves = logits.astype(np.float16)
    assert judged(halves, logits, name, has_samples=has_samples, in_16_bits=True)["doubts"] == []


def test_logits_that_rounding_has_made_constant_are_a_doubt():
    logits = untrained(1e-5)
    chances = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    for actual, expected in ((in_steps(logits), logits), (in_steps(chances, 1 / 256), chances)):
        (doubt,) = judged(actual, expected, "output")["doubts"]
        assert "than the artifact can resolve" in doubt


def test_resolution_excuses_no_more_than_rounding():
    logits = untrained(1e-3)
    with pytest.raises(Mismatch, match=r"channel 3 .* is always 0 "):
        judged(in_steps(logits) * (np.arange(10) != 3), logits, "logits", min_cosine=0.9)
    with pytest.raises(Mismatch, match="min_channel_cosine is"):
        judged(in_steps(logits)[:, [0, 1, 2, 3, 5, 4, 6, 7, 8, 9]], logits, "logits")
    with pytest.raises(Mismatch, match=r"min_channel_cosine is 0\.97"):
        judged(in_steps(logits), logits, "logits", min_channel_cosine=0.97)


def test_a_classifier_that_has_lost_its_classes_fails_however_close_they_were():
    logits = untrained(1e-4)
    logits[:, :3] += 0.4 - logits[:, :3].mean(0)
    with pytest.raises(Mismatch, match="is always"):
        judged(in_steps(logits), logits, "logits")


@pytest.mark.parametrize(
    ("name", "values"),
    [("output", untrained(1e-5, 1)), ("forecast", untrained(1e-5)), ("output", 20 + 20 * untrained(1e-5))],
)
def test_a_regressor_that_rounding_has_made_constant_fails(name, values):
    with pytest.raises(Mismatch, match="is always"):
        judged(in_steps(values), values, name)
