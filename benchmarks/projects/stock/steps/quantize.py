"""Quantize a model to dynamic int8: `python -m steps.quantize MODEL OUTPUT`."""

import sys

from onnxruntime.quantization import QuantType, quantize_dynamic


def quantize(source: str, output: str) -> None:
    quantize_dynamic(source, output, weight_type=QuantType.QUInt8)


if __name__ == "__main__":
    quantize(*sys.argv[1:])
