"""The pipeline for plain doit."""

from collections.abc import Iterator
from pathlib import Path

DOIT_CONFIG = {"num_process": 2, "par_type": "thread"}
PARTS = ["part.py", "parts.py"]
SOURCES = {
    "net": ["checkpoint/config.json", "checkpoint/model.safetensors"],
    "pre": ["models/pre.py"],
    "head": ["models/head.py"],
}

Path("out").mkdir(exist_ok=True)


def step(script: str, arguments: list[str], reads: list[str], output: str) -> dict[str, object]:
    return {
        "name": Path(output).stem,
        "actions": [["python", "-m", f"steps.{script}", *arguments, output]],
        "file_dep": [f"steps/{script}.py", *reads],
        "targets": [output],
    }


def task_make() -> Iterator[dict[str, object]]:
    for part, sources in SOURCES.items():
        yield step("export", [part], PARTS + sources, f"out/{part}.onnx")
    exports = ["out/pre.onnx", "out/net.onnx", "out/head.onnx"]
    merged, converted = ["out/merged.onnx"], ["out/converted.onnx"]
    yield step("merge", exports, exports, *merged)
    yield step("convert", merged, merged, *converted)
    every_source = [name for sources in SOURCES.values() for name in sources]
    yield step("check", converted, converted + PARTS + every_source, "out/checked")
    yield step("quantize", converted, converted, "out/int8.onnx")
