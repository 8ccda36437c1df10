"""The OpenVINO backend: its IR, as `model.xml` and `model.bin`."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx.inliner import inline_local_functions

from modelmake.core.errors import StageError
from modelmake.core.job import Job, Outputs
from modelmake.runtime.model import DESCRIPTION
from modelmake.runtime.openvino import import_openvino, new_core, plain_words
from modelmake.stages.engines.onnx_input import OnnxInput
from modelmake.stages.engines.profile import Profile, Ranges


def run(job: Job, *, plugins: Sequence[Path], **given: Any) -> Outputs:
    source = OnnxInput(job, **given)
    metadata = _inline_functions(source.path)
    openvino = import_openvino()
    core = new_core(plugins)
    try:
        network = core.read_model(source.path)
        if source.ranges:
            _bound(openvino, network, source.profile, source.ranges)
    except RuntimeError as error:
        raise StageError(
            f"OpenVINO cannot convert the model: {plain_words(error)}\n"
            "Use other operators, another opset through convert(), or an extension in plugins=."
        ) from error
    description = source.facts | {"metadata": metadata}
    network.set_rt_info(json.dumps(description), DESCRIPTION)
    result = job.scratch / "model.xml"
    openvino.save_model(network, result, compress_to_fp16=source.precision == "fp16")
    return source.finished("openvino", result, result.with_suffix(".bin"))


def _inline_functions(path: Path) -> dict[str, str]:
    """OpenVINO takes a local function for an unknown operator. Returns the model's metadata."""
    model = onnx.load(path, load_external_data=False)
    if model.functions:
        path.write_bytes(inline_local_functions(model).SerializeToString())
    return {entry.key: entry.value for entry in model.metadata_props}


def _bound(openvino: Any, network: Any, profile: Profile, ranges: Ranges) -> None:
    """Only the engine's own ranges are written in, since OpenVINO sets memory aside for a highest size."""
    shapes = {}
    for spec in profile.inputs:
        port = next((port for port in network.inputs if spec.name in port.names), None)
        if port is not None and spec.shape is not None:
            shape = port.get_partial_shape()
            for axis, name in enumerate(spec.dimension_names()):
                if name in ranges:
                    shape[axis] = openvino.Dimension(ranges[name][0], ranges[name][-1])
            shapes[port] = shape
    network.reshape(shapes)
