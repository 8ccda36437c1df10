"""Refuses a graph that the user's function has broken, also in a build that verifies nothing."""

import onnx

from modelmake.core.base.errors import StageError
from modelmake.core.worker.job import Job
from modelmake.runtime import ModelError
from modelmake.stages.onnx.protos import keep
from modelmake.stages.onnx.sessions import open_copy
from modelmake.stages.onnx.slots import checker_fault, slot_of
from modelmake.stages.onnx.split.order import sort_nodes


def require_valid(job: Job, model: onnx.ModelProto, source: onnx.ModelProto, who: str) -> None:
    """Sort the nodes of the slot graph `model`, and fail if it has a fault that `source` did not have."""
    if fault := _fault(job, model):
        if not _fault(job, source):
            raise StageError(
                f"{who} returned a graph that is not valid ONNX:\n  {fault}\nCorrect the function."
            )
        print(f"The source is not valid ONNX either: {fault}")


def _fault(job: Job, model: onnx.ModelProto) -> str | None:
    if not model.graph.output:
        return "it has no outputs."
    try:
        sort_nodes(model.graph, "the graph")
    except StageError as error:
        return str(error).partition(": ")[2].splitlines()[0]
    fault = checker_fault(model) or _type_fault(model)
    # The checker also objects to ONNX Runtime's own operators, and to outputs of an unknown rank.
    if fault is None or _loads(job, model):
        return None
    return " ".join(fault.split())


def _type_fault(model: onnx.ModelProto) -> str | None:
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError as error:
        return str(error).strip().splitlines()[0]
    return None


def _loads(job: Job, model: onnx.ModelProto) -> bool:
    """Whether ONNX Runtime loads a slot graph, whose weights become inputs for this."""
    bare = onnx.ModelProto()
    bare.CopyFrom(model)
    graph = bare.graph
    inputs = {value.name for value in graph.input}
    slots = [tensor for tensor in graph.initializer if slot_of(tensor) and tensor.name not in inputs]
    graph.input.extend(onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in slots)
    keep(graph.initializer, lambda tensor: not slot_of(tensor))
    try:
        open_copy(bare, job.scratch / "model.onnx")
    except ModelError as error:
        print(error)
        return False
    return True
