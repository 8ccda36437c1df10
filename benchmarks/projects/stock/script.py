"""Every step in one process: `python script.py [--no-quantize]`."""

import sys
from pathlib import Path

import onnx
from parts import PARTS
from steps.check import check
from steps.convert import convert
from steps.export import export
from steps.merge import merge

Path("out").mkdir(exist_ok=True)
parts = [make() for make in PARTS.values()]
onnx.save(convert(merge(map(export, parts))), "out/converted.onnx")
check("out/converted.onnx", parts)
if "--no-quantize" not in sys.argv:
    from steps.quantize import quantize

    quantize("out/converted.onnx", "out/int8.onnx")
