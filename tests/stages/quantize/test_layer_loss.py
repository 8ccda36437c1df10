import numpy as np
import pytest

from modelmake.stages.quantize.layer_loss import Loss, layer_loss, worst_layers
from tests.stages.onnx.small_models import floats


def loss(actual, expected, **feeds):
    return layer_loss(feeds, "hidden", actual, expected)


@pytest.mark.parametrize(
    ("shape", "axis", "share"),
    [
        ((2, 5, 8, 8), 1, 0.2),
        ((2, 8, 8, 5), 3, 0.2),
        ((64, 5), 1, 0.2),
        ((1, 5), 1, 0.04),
        ((1, 5, 1, 1), 1, 0.04),
    ],
)
def test_a_lost_score_shows_beside_four_coordinates(shape, axis, share):
    expected = floats(*shape) * 100 + 320
    np.moveaxis(expected, axis, 0)[4] /= 1000
    actual = expected.copy()
    np.moveaxis(actual, axis, 0)[4] = 0
    assert loss(actual, expected) == pytest.approx(share)


def test_an_offset_does_not_hide_that_a_channel_has_become_constant():
    expected = floats(64, 1) + 288
    assert loss(np.full_like(expected, expected.mean()), expected) == pytest.approx(1)


def test_nearly_dead_channels_count_for_less_than_noise_in_all():
    expected = np.maximum(floats(400, 64), 0)
    expected[:, :8] = 0
    expected[0, :4] = 1e-3
    silenced = np.where(np.arange(64) < 8, 0, expected)
    assert 0 < loss(silenced, expected) < loss(expected + floats(400, 64, seed=1) / 50, expected) < 0.01


def test_channels_that_a_batchnorm_has_switched_off_lose_nothing():
    expected = floats(400, 64)
    expected[:, :2] = expected[:, :2] * [1e-8, 1e-5] + [0, 1]
    actual = expected.copy()
    actual[:, :2] = 0, 1.001
    assert loss(actual, expected) < 1e-6


def test_a_single_row_loses_about_as_much_as_many_with_the_same_noise():
    expected = floats(64, 2048)
    actual = expected + floats(64, 2048, seed=1) / 100
    assert 0.2 < loss(actual[:1], expected[:1]) / loss(actual, expected) < 5


def test_overflow_is_a_loss_and_a_masks_fill_is_not():
    expected = floats(8, 4)
    expected[0] = np.finfo(np.float32).min
    actual = np.maximum(expected, -65504)
    assert loss(actual, expected) == 0
    actual[1, :2] = np.inf, np.nan
    assert loss(actual, expected) == pytest.approx(0.5)


@pytest.mark.parametrize(
    "lay_out", [lambda a: a, lambda a: a.reshape(6, 8), lambda a: a.reshape(2, 3, 4, 2).swapaxes(1, 2)]
)
def test_padded_tokens_do_not_count_however_they_are_laid_out(lay_out):
    expected = floats(2, 3, 8)
    actual = expected.copy()
    actual[1, 2] += 5
    pair = lay_out(actual), lay_out(expected)
    assert loss(*pair, attention_mask=np.array([[1, 1, 1], [1, 1, 0]])) == 0
    assert loss(*pair, attention_mask=np.array([[1, 1, 0], [1, 1, 1]])) > 0.5


def test_each_layer_is_listed_once_with_its_worst_operator():
    losses = [Loss(0.1, "a", "MatMul"), Loss(0.3, "a", "Add"), Loss(0.2, "b", "Conv"), Loss(0, "c", "Relu")]
    assert worst_layers(losses).splitlines()[1:] == ['    0.3 in "a" (Add)', '    0.2 in "b" (Conv)']
    assert worst_layers(losses[3:]) is None
