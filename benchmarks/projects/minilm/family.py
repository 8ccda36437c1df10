"""The encoder as float, optimized, int8 and int4 ONNX and TFLite, by the stock libraries, checked once."""

from pathlib import Path

import onnx
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxscript import optimizer
from parts import net
from steps.check import check
from steps.export import export
from steps.native import to_tflite
from steps.quantize import quantize

Path("out").mkdir(exist_ok=True)
part = net()
onnx.save(model := export(part, 20), "out/net.onnx")
check("out/net.onnx", [part])
onnx.save(model := optimizer.optimize(model), "out/optimized.onnx")
quantize("out/optimized.onnx", "out/int8.onnx")
in_blocks = MatMulNBitsQuantizer(model, block_size=32, op_types_to_quantize=("MatMul", "Gather"))
in_blocks.process()
in_blocks.model.save_model_to_file("out/int4.onnx")
to_tflite(part, "out/net.tflite")
