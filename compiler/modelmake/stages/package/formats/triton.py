"""The layout of Triton Inference Server: a model repository, with one model for each graph."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from modelmake.core.base.errors import StageError
from modelmake.core.worker.job import Job
from modelmake.runtime import TensorSpec
from modelmake.stages.package.layout import Layout
from modelmake.stages.package.variants import Part, Variant


class _Backend(NamedTuple):
    name: str
    platform: str | None
    file: str
    data_file: str


_BACKENDS = {
    None: _Backend("onnxruntime", "onnxruntime_onnx", "model.onnx", "model.onnx.data"),
    "tensorrt": _Backend("tensorrt", "tensorrt_plan", "model.plan", ""),
    "openvino": _Backend("openvino", None, "model.xml", "model.bin"),
}
_TYPES = {
    **{f"{sign}int{bits}": f"{sign.upper()}INT{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"FP{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "bool": "BOOL",
    "string": "STRING",
}
# Triton may join requests along a batch. Any other axis that comes first could mix their results.
_BATCH = re.compile(r"(?i:.*batch.*|b|bs)|N")
_LARGEST_BATCH = 32


def lay_out(job: Job, name: str, variants: Sequence[Variant]) -> Layout:
    layout = Layout()
    for variant in variants:
        backend = _BACKENDS[variant.backend]
        if "rtx" in variant.builder.lower():
            job.warn(
                "its engine was built by TensorRT-RTX, and Triton's backend is made for TensorRT. Build it "
                "with the version of TensorRT that the server has"
            )
        for part_name, part in variant.parts.items():
            model = f"{name}_{part_name}" if len(variant.parts) > 1 else name
            model += variant.suffix if len(variants) > 1 else ""
            files, folder = part.files(backend.file, backend.data_file), f"{model}/1/"
            # An ONNX model of several files is a folder with the file's name.
            is_folder = variant.backend is None and len(files) > 1
            layout.add_graph(variant, part_name, files, f"{folder}{backend.file}/" if is_folder else folder)
            config = job.store.put(_config(model, backend, variant, part).encode())
            layout.add({**variant.companions.files, "config.pbtxt": config}, f"{model}/")
    return layout


def _config(model: str, backend: _Backend, variant: Variant, part: Part) -> str:
    largest = _max_batch_size(variant, part)
    lines = [f'name: "{model}"', f'backend: "{backend.name}"']
    lines += [f'platform: "{backend.platform}"'] if backend.platform else []
    lines.append(f"max_batch_size: {largest}")
    for side, specs in (("input", part.inputs), ("output", part.outputs)):
        for spec in specs.values():
            if spec.dtype not in _TYPES or spec.shape is None:
                problem = f"is of the kind {spec.dtype}" if spec.dtype not in _TYPES else "has no known rank"
                raise StageError(
                    f'the {side} "{spec.name}" of "{variant.label}" {problem}, which Triton cannot declare.\n'
                    "Make it a tensor of numbers or strings, with a shape."
                )
            lines += [f"{side} {{", *(f"  {line}" for line in _tensor(spec, is_batched=largest > 0)), "}"]
    return "\n".join(lines) + "\n"


def _tensor(spec: TensorSpec, *, is_batched: bool) -> list[str]:
    sizes = [size if isinstance(size, int) else -1 for size in (spec.shape or ())[is_batched:]]
    lines = [
        f"name: {json.dumps(spec.name, ensure_ascii=False)}",
        f"data_type: TYPE_{_TYPES[spec.dtype]}",
        f"dims: {sizes or [1]}",
    ]
    # `dims` cannot be empty. One number for each row travels as [batch, 1].
    return [*lines, "reshape { shape: [] }"] if is_batched and not sizes else lines


def _max_batch_size(variant: Variant, part: Part) -> int:
    """0, unless every input and output has the batch first, and nowhere else."""
    shapes = [spec.shape or (None,) for spec in (*part.inputs.values(), *part.outputs.values())]
    batch = shapes[0][0]
    if not (part.inputs and isinstance(batch, str) and _BATCH.fullmatch(batch)):
        return 0
    inner = {word for shape in shapes for size in shape[1:] for word in re.findall(r"\w+", str(size))}
    if batch in inner or any(shape[0] != batch for shape in shapes):
        return 0
    if (bounds := variant.dimensions.get(batch)) is None:
        return _LARGEST_BATCH
    return (bounds.high or _LARGEST_BATCH) if bounds.allows(1) else 0
