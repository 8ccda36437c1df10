"""Export one part and compare it with torch, in one process: `python export_one.py PART`."""

import sys

import onnx
from parts import PARTS
from steps.check import check
from steps.export import export

part, path = PARTS[sys.argv[1]](), f"{sys.argv[1]}.onnx"
onnx.save(export(part, opset=20), path)
check(path, [part])
