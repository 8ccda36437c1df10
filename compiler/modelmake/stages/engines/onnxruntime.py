"""The ONNX Runtime backend: an optimized model in the ORT format."""

from functools import partial

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime import ModelError, OnnxRuntimeModel
from modelmake.runtime.onnx import lacks_kernel
from modelmake.stage_args.engines import OnnxRuntimeArgs
from modelmake.stages.engines.onnx_input import OnnxInput, build_each_part
from modelmake.stages.onnx.parts import files_of

_FLATBUFFER_LIMIT = (1 << 31) - 1


def run(job: Job, args: OnnxRuntimeArgs) -> Outputs:
    return build_each_part(job, args, partial(_build, job, args))


def _build(job: Job, args: OnnxRuntimeArgs, source: OnnxInput) -> Bundle:
    import onnxruntime

    if files_of(args.model, source.name).size > _FLATBUFFER_LIMIT:
        raise StageError("the model is over 2 GiB, which an .ort file cannot hold.\nQuantize it first.")
    result = job.scratch / f"{source.name}.ort"
    options = onnxruntime.SessionOptions()
    # The level above this one lays weights out for the processor that it runs on.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(result)
    options.add_session_config_entry("session.save_model_format", "ORT")
    for name, size in source.profile.fixed.items():
        options.add_free_dimension_override_by_name(name, size)
    try:
        OnnxRuntimeModel(source.path, session_options=options, plugins=args.plugins)
    except ModelError as error:
        remedy = "\nGive the library that has this operator in plugins=, or leave it unreplaced."
        raise StageError(f"{error}{remedy if lacks_kernel(error) else ''}") from error
    return source.finished("onnxruntime", result)
