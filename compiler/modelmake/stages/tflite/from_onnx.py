"""Converts an ONNX model with onnx2tf, which runs in an environment of its own."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import onnx
from onnx import helper

from modelmake.core.base.errors import StageError
from modelmake.core.settings.context import OFFLINE
from modelmake.core.tracking.tracker import Tracker
from modelmake.core.worker.error_messages import killed_by
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime.tensors import TensorSpec
from modelmake.stage_args.tflite import FromOnnxArgs
from modelmake.stages.onnx.opset import convert_opset, set_ir_version
from modelmake.stages.onnx.parts import require_one_part
from modelmake.stages.onnx.protos import drop_stored_inputs, standard_opset
from modelmake.stages.onnx.scopes import all_graphs, rename_values, unused_names
from modelmake.stages.onnx.sessions import extract
from modelmake.stages.onnx.slots import Graph, signature
from modelmake.stages.optimize.fold import fold_and_fuse, original_nodes
from modelmake.stages.recipes.writer import Recipes
from modelmake.stages.tflite import environment
from modelmake.stages.tflite.inputs import TO_CHANNELS_FIRST, FixedInputs, fixed_inputs
from modelmake.stages.tflite.signature import converted, stand_ins

_PROGRAM = "import json, sys, onnx2tf; onnx2tf.convert(**json.loads(sys.argv[1]))"
# The newest that the onnx in its environment knows.
_NEWEST_OPSET = 25


def run(job: Job, args: FromOnnxArgs) -> Outputs:
    source = Graph.load(job.store, args.graph)
    require_one_part(source.model, "its source")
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
    source = onnx.load(path)
    drop_stored_inputs(source)
    graph, names = source.graph, unused_names(source.graph)
    arguments, results = stand_ins("args", len(graph.input)), stand_ins("output", len(graph.output))
    taken = {name: names.fresh(f"inner_{name}") for name in (*arguments, *results)}
    rename_values(graph, taken, lambda name: taken.get(name, name))
    for value, name, spec in zip(graph.input, arguments, fixed.as_laid_out(), strict=True):
        node = helper.make_node("Identity", [name], [value.name])
        if spec.name in fixed.channels_last:
            node = helper.make_node("Transpose", [name], [value.name], perm=TO_CHANNELS_FIRST)
        graph.node.insert(0, node)
        value.CopyFrom(
            helper.make_tensor_value_info(name, value.type.tensor_type.elem_type, spec.shape or ())
        )
    for value, name in zip(graph.output, results, strict=True):
        graph.node.append(helper.make_node("Identity", [value.name], [name]))
        value.name = name
    # The inferred shapes still have the dimensions' names.
    for part in all_graphs(graph):
        for value in (*part.value_info, *part.output):
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
    # With all its values at hand, no recipe is written.
    model = fold_and_fuse(source, Recipes.for_model(source, 0), every_transpose=True)
    # onnx2tf names tensors after nodes, and a fused node's new name would not tell its layer.
    for node, original in original_nodes(model.graph, graph):
        node.name = (original and original.name) or node.name
    if (standard_opset(model) or 0) > _NEWEST_OPSET:
        model = convert_opset(model, _NEWEST_OPSET)
    set_ir_version(model, None)
    return model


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
