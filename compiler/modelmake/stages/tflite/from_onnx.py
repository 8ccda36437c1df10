"""Converts an ONNX model with onnx2tf, which runs in an environment of its own."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import onnx
import onnx_ir as ir

from modelmake.core.base.errors import StageError
from modelmake.core.settings.context import OFFLINE
from modelmake.core.tracking.tracker import Tracker
from modelmake.core.worker.error_messages import killed_by
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime.model import TensorSpec
from modelmake.stage_args.tflite import FromOnnxArgs
from modelmake.stages.onnx.opset import convert_opset, set_ir_version
from modelmake.stages.onnx.optimize import fold_and_fuse, open_ir, original_nodes
from modelmake.stages.onnx.sessions import extract
from modelmake.stages.onnx.slots import Graph, signature
from modelmake.stages.tflite import environment
from modelmake.stages.tflite.inputs import TO_CHANNELS_FIRST, FixedInputs, fixed_inputs
from modelmake.stages.tflite.signature import converted, stand_ins

_PROGRAM = "import json, sys, onnx2tf; onnx2tf.convert(**json.loads(sys.argv[1]))"
# The newest that the onnx in its environment knows.
_NEWEST_OPSET = 25


def run(job: Job, args: FromOnnxArgs) -> Outputs:
    source = Graph.load(job.store, args.graph)
    described = signature(source.model)
    inputs, outputs = ([TensorSpec.described(entry) for entry in described[side]] for side in described)
    fixed = fixed_inputs(inputs, source.dimensions, args.inputs)
    python = _python(job)
    job.progress("converting")
    path = job.scratch / "fixed.onnx"
    onnx.save(
        _prepared(extract(job, args.model), fixed), path, save_as_external_data=True, location="fixed.data"
    )
    settings = {
        "input_onnx_file_path": path.name,
        "output_folder_path": "converted",
        # Otherwise it moves the channels of every input to the end.
        "keep_shape_absolutely_input_names": stand_ins("args", len(inputs)),
        "copy_onnx_input_output_names_to_tflite": True,
        "not_use_onnxsim": True,
        "not_use_opname_auto_generate": True,
        "verbosity": "warn",
    }
    # Isolated, so that no PYTHONPATH reaches it. -I would also ignore the seed, which its order depends on.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    ended = subprocess.run(
        [python, "-s", "-P", "-c", _PROGRAM, json.dumps(settings)],
        cwd=job.scratch,
        env=variables | {"PYTHONHASHSEED": "0", "TQDM_DISABLE": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    print(ended.stdout)
    result = job.scratch / "converted" / "fixed_float32.tflite"
    if ended.returncode or not result.exists():
        raise _explained(ended.returncode, ended.stdout)
    return converted(job, result.read_bytes(), fixed, outputs)


def _python(job: Job) -> Path:
    # The pins stand for the environment in the key. Whether this machine has made it yet is no input.
    if Tracker.current:
        Tracker.current.own_folder(str(environment.home()))
    if not environment.python().exists():
        if OFFLINE in os.environ:
            raise StageError(
                "onnx2tf must be installed, but --offline was given.\nRun `compile setup onnx2tf`."
            )
        job.notice(f"installing onnx2tf in {environment.home()}; this happens once")
        job.progress("installing onnx2tf")
        command = [sys.executable, "-m", "modelmake", "setup", "onnx2tf"]
        ended = subprocess.run(command, cwd=job.scratch, stderr=subprocess.PIPE, text=True, errors="replace")
        if ended.returncode:
            raise StageError(ended.stderr.strip().removeprefix("error: ").replace("\n  ", "\n"))
    return environment.python()


def _prepared(path: Path, fixed: FixedInputs) -> onnx.ModelProto:
    """Load a model with fixed sizes and folded constants, as onnx2tf needs it."""
    proto = onnx.load(path, load_external_data=False)
    model = open_ir(proto, path.parent, keep_defaults=False)
    graph = model.graph
    for position, (name, spec) in enumerate(
        zip(stand_ins("args", len(fixed.specs)), fixed.as_laid_out(), strict=True)
    ):
        inner = graph.inputs[position]
        outer = ir.Value(name=name, type=inner.type, shape=ir.Shape(spec.shape or ()))
        node = ir.node("Identity", [outer])
        if spec.name in fixed.channels_last:
            node = ir.node("Transpose", [outer], {"perm": TO_CHANNELS_FIRST})
        graph.inputs[position] = outer
        inner.replace_all_uses_with(node.outputs[0], replace_graph_outputs=True)
        graph.append(node)
    for position, inner in enumerate(graph.outputs):
        node = ir.node("Identity", [inner])
        node.outputs[0].type = inner.type
        graph.append(node)
        graph.outputs[position] = node.outputs[0]
    graph.sort()
    for node in graph.all_nodes():
        for value in node.outputs:
            value.shape = None  # The inferred shapes still have the dimensions' names.
    ir.external_data.load_to_model(model)
    fold_and_fuse(model, every_transpose=True)
    # onnx2tf names tensors after nodes, and a fused node's new name would not tell its layer.
    for node, original in original_nodes(model, proto.graph).items():
        node.name = original.name or node.name
    _rename_edges(graph)
    proto = ir.to_proto(model)
    if model.opset_imports.get("", 0) > _NEWEST_OPSET:
        proto = convert_opset(proto, _NEWEST_OPSET)
    set_ir_version(proto, None)
    return proto


def _rename_edges(graph: ir.Graph) -> None:
    values = [value for node in graph.all_nodes() for value in node.outputs]
    for value in (*values, *graph.initializers.values()):
        if re.fullmatch(r"(args|output)_\d+", value.name or ""):
            value.name = f"inner_{value.name}"
    for side, edges in (("args", graph.inputs), ("output", graph.outputs)):
        for name, value in zip(stand_ins(side, len(edges)), edges, strict=True):
            value.name = name


def _explained(status: int, output: str) -> StageError:
    if status < 0:
        return StageError(f"onnx2tf was {killed_by(-status)}\n`compile log` has what it printed.")
    lines = re.sub(r"\x1b\[[\d;]*m", "", output).strip().splitlines() or ["it wrote no model"]
    reason = next(
        (line for line in reversed(lines) if re.match(r"[\w.]*(Error|Exception)\b", line)), lines[-1]
    )
    return StageError(
        f"onnx2tf cannot convert the model: {reason[:600]}\n"
        "Write that step with other operators, or keep it outside the model. `compile log` has the rest."
    )
