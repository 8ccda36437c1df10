import os
from pathlib import Path


def labels(out, text):
    """Writes a nested file, an empty one and a program, and reads a variable."""
    (out / "lists").mkdir()
    (out / "lists/labels.txt").write_text(os.environ.get("LABEL_PREFIX", "") + text.read_text().upper())
    (out / "empty").touch()
    (out / "show.sh").write_text("#!/bin/sh\ncat lists/labels.txt\n")
    (out / "show.sh").chmod(0o755)


def network(out, labels, width):
    """Writes a linear classifier, and reads a file that no rule declares."""
    import numpy as np
    import onnx

    classes = len((labels / "lists/labels.txt").read_text().split())
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 17]>
        net (float[batch,{width}] x) => (float[batch,{classes}] y) {{ y = MatMul(x, weight) }}
    """)
    weight = np.arange(width * classes, dtype=np.float32).reshape(width, classes) % 7
    weight *= float(Path("scale.txt").read_text())
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "weight"))
    onnx.save(model, out / "model.onnx")
