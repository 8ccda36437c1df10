"""The inverse of a real Fourier transform, to a length that is dynamic."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops.fft import aten__fft_c2c as to_complex

from modelmake.stages.export.translations.values import INT64, Value, constant


def with_whole_spectrum(to_real: Callable[..., Any]) -> Callable[..., Any]:
    """Correct the translation of `irfft` to mirror its spectrum, and then take the plain inverse.

    ONNX infers the length of the half spectrum for a one-sided inverse `DFT` whose length is not a constant.
    Runtimes then allocate too little, and each later stage would infer the same again.
    """

    def corrected(pairs: Value, dim: Sequence[int], normalization: int, length: Any) -> Value:
        if not isinstance(length, ir.Value):
            return to_real(pairs, dim, normalization, length)
        if len(dim) > 1:
            inner = to_complex(pairs, list(dim[:-1]), normalization, False)
            inner.dtype, inner.shape = pairs.dtype, pairs.shape
            pairs = inner
        axis, length = dim[-1], op.Squeeze(length)
        zero, one, two = (constant(number, INT64) for number in range(3))
        steps = op.Range(zero, length, one)
        mirrored = op.Sub(length, steps)
        # Torch pads a spectrum that is too short for the length.
        lacking = op.Sub(op.Add(op.Div(length, two), one), op.Shape(pairs, start=axis, end=axis + 1))
        padded = op.Pad(pairs, op.Mul(op.Max(lacking, zero), constant([0, 1], INT64)), None, [axis])
        whole = op.Gather(padded, op.Min(steps, mirrored), axis=axis)
        # The second half holds the conjugates of the first.
        is_mirrored = op.Reshape(op.Less(mirrored, steps), [-1] + [1] * (len(pairs.shape) - 1 - axis))
        signs = op.Where(is_mirrored, constant([1, -1], pairs.dtype), constant([1, 1], pairs.dtype))
        result = to_complex(op.Mul(whole, signs), [axis], normalization, False)
        return op.Gather(result, zero, axis=-1)

    return corrected
