"""The OpenVINO backend: its IR, as `model.xml` and `model.bin`."""

import json
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import onnx
from onnx.inliner import inline_local_functions

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime.model import DESCRIPTION
from modelmake.runtime.openvino import import_openvino, new_core, plain_words
from modelmake.stage_args.engines import OpenVinoArgs, Ranges
from modelmake.stages.engines.onnx_input import OnnxInput, build_each_part
from modelmake.stages.engines.profile import Profile
from modelmake.stages.onnx.scopes import all_nodes
from modelmake.stages.quantize.float16.analyze import kept_nodes

# An operation with this key is not compressed, and is computed in float32 on a device that uses float16.
_PRECISE = "precise_0"


def run(job: Job, args: OpenVinoArgs) -> Outputs:
    return build_each_part(job, args, partial(_build, job, args))


def _build(job: Job, args: OpenVinoArgs, source: OnnxInput) -> Bundle:
    # It mixes up the heads of an Attention that has fewer keys than queries.
    source.write_out_decoder_operators()
    metadata = _inline_functions(source.path)
    openvino = import_openvino()
    core = new_core(args.plugins)
    try:
        network = core.read_model(source.path)
        if source.ranges:
            _bound(openvino, network, source.profile, source.ranges)
    except RuntimeError as error:
        raise StageError(
            f"OpenVINO cannot convert the model: {plain_words(error)}\n"
            "Use other operators, another opset through convert(), or an extension in plugins=."
        ) from error
    if source.kept and (kept := kept_nodes(source.kept)):
        _mark_precise(network, source.path, kept)
        # Compression heeds a mark only in the form that it has after being saved and read again.
        openvino.save_model(network, marked := job.scratch / "marked.xml", compress_to_fp16=False)
        network = core.read_model(marked)
    description = source.description | {"metadata": metadata}
    network.set_rt_info(json.dumps(description), DESCRIPTION)
    result = job.scratch / f"{source.name}.xml"
    openvino.save_model(network, result, compress_to_fp16=source.precision == "fp16")
    return source.finished("openvino", result, result.with_suffix(".bin"))


def _inline_functions(path: Path) -> dict[str, str]:
    """OpenVINO takes a local function for an unknown operator. Returns the model's metadata."""
    model = onnx.load(path, load_external_data=False)
    if model.functions:
        path.write_bytes(inline_local_functions(model).SerializeToString())
    return {entry.key: entry.value for entry in model.metadata_props}


def _mark_precise(network: Any, path: Path, kept: Collection[str]) -> None:
    """Mark the operations that the `kept` ONNX nodes became, and their constants."""
    nodes = list(all_nodes(onnx.load(path, load_external_data=False).graph.node))
    computed = {name for node in nodes for name in node.output}
    results = {name for node in nodes if node.name in kept for name in node.output}

    def names(operation: Any) -> set[str]:
        return {name for port in operation.outputs() for name in port.names}

    pending = [operation for operation in _operations(network) if names(operation) & results]
    while pending:
        operation = pending.pop()
        # A marked Result gives its If or Loop a type that the readers lack, and the model does not compile.
        if _PRECISE not in operation.rt_info and operation.get_type_name() not in ("Parameter", "Result"):
            operation.rt_info[_PRECISE] = ""
            # One node may become several operations, of which only the last has the name of its value.
            sources = (value.get_node() for value in operation.input_values())
            pending += [source for source in sources if not names(source) & computed]


def _operations(network: Any) -> Iterator[Any]:
    """All operations of a network, including those in its subgraphs."""
    for operation in network.get_ordered_ops():
        yield operation
        if operation.get_type_name() == "If":
            bodies = [operation.get_then_body(), operation.get_else_body()]
        else:
            bodies = [operation.get_function()] if hasattr(operation, "get_function") else []
        for body in bodies:
            yield from _operations(body)


def _bound(openvino: Any, network: Any, profile: Profile, ranges: Ranges) -> None:
    """Write the engine's own ranges into the network. OpenVINO sets memory aside for each highest size."""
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
