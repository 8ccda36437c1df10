stages:
  export:
    foreach:
      net: checkpoint
      pre: models/pre.py
      head: models/head.py
    do:
      cmd: mkdir -p out && python -m steps.export ${key} out/${key}.onnx
      deps: [steps/export.py, part.py, parts.py, "${item}"]
      outs: ["out/${key}.onnx"]
  merge:
    cmd: python -m steps.merge out/pre.onnx out/net.onnx out/head.onnx out/merged.onnx
    deps: [steps/merge.py, out/pre.onnx, out/net.onnx, out/head.onnx]
    outs: [out/merged.onnx]
  convert:
    cmd: python -m steps.convert out/merged.onnx out/converted.onnx
    deps: [steps/convert.py, out/merged.onnx]
    outs: [out/converted.onnx]
  check:
    cmd: python -m steps.check out/converted.onnx out/checked
    deps: [steps/check.py, out/converted.onnx, part.py, parts.py, checkpoint, models/pre.py, models/head.py]
    outs: [out/checked]
  quantize:
    cmd: python -m steps.quantize out/converted.onnx out/int8.onnx
    deps: [steps/quantize.py, out/converted.onnx]
    outs: [out/int8.onnx]
