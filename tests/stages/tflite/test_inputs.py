import pytest

from modelmake.runtime.tensors import TensorSpec
from modelmake.stage_args.tflite import InputSettings
from modelmake.stages.tflite.inputs import fixed_inputs


@pytest.mark.parametrize(
    ("is_keras", "shape", "laid_out", "is_guess"),
    [
        (False, (1, 3, 8, 6), (1, 8, 6, 3), False),
        (False, (1, 16, 4, 4), (1, 4, 4, 16), False),
        (False, (1, 8, 6, 3), (1, 8, 6, 3), True),
        (True, (1, 8, 6, 3), (1, 8, 6, 3), False),
        (True, (1, 4, 4, 16), (1, 4, 4, 16), False),
        (True, (1, 3, 8, 6), (1, 8, 6, 3), True),
    ],
)
def test_nhwc_follows_the_frameworks_habit_or_says_that_it_does_not(is_keras, shape, laid_out, is_guess):
    inputs = [TensorSpec("x", "float32", shape)]
    fixed = fixed_inputs(
        inputs, {}, InputSettings(shapes={}, strict_shapes=True, layout="nhwc"), images_are_last=is_keras
    )
    assert (fixed.as_laid_out()[0].shape, bool(fixed.doubts)) == (laid_out, is_guess)
