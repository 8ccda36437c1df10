"""What a lossy artifact may lose, and what it may not."""

import numpy as np
import pytest

from modelmake.stages.verify.cases import Case
from modelmake.stages.verify.compare import Tolerance
from modelmake.stages.verify.judge import Mismatch
from modelmake.stages.verify.limits import Limits
from modelmake.stages.verify.quality import QualityJudge
from modelmake.stages.verify.subject import Traits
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
    ],
)
def test_only_a_classifier_has_a_top_1(name, values, is_classifier):
    assert ("top1_agreement" in judged(values, values, name)) == is_classifier


@pytest.mark.parametrize(("name", "limits"), [("present.0.key", {}), ("aux", {"judge": ["log*"]})])
def test_an_output_that_is_not_judged_need_only_be_finite(name, limits):
    assert judged(np.zeros((9, 4)), floats(9, 4), name, **limits)["status"] == "passed"
    with pytest.raises(Mismatch, match="not finite"):
        judged(np.full((9, 4), np.nan), floats(9, 4), name, **limits)
