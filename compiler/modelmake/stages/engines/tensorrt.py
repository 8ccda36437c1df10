"""The TensorRT backend: a serialized engine, from the `tensorrt` package or from TensorRT-RTX."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from modelmake.core.base.errors import StageError, suggest
from modelmake.core.inputs.machine import fault_in
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime.tensorrt import TensorRt
from modelmake.stage_args.engines import TensorRtArgs
from modelmake.stages.engines.onnx_input import OnnxInput, build_each_part
from modelmake.stages.engines.profile import Profile
from modelmake.stages.user_code import Script

_SHOWN_FAULTS = 5


def run(job: Job, args: TensorRtArgs) -> Outputs:
    return build_each_part(job, args, partial(_build, job, args))


def _build(job: Job, args: TensorRtArgs, source: OnnxInput) -> Bundle:
    gpu = args.gpu
    if fault := fault_in(gpu):
        job.warn(f"it is not built for this machine's GPU, since {fault}")
        gpu = ""
    source.profile.require_bounds("TensorRT")
    # It builds an Attention only where it has a kernel for the whole of it.
    source.write_out_decoder_operators()
    library = TensorRt(args.package, verbose=True)
    trt = library.module
    library.add_plugins(args.plugins, run_script)
    builder = _builder(library, gpu)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    config = builder.create_builder_config()
    built_for = _choose_gpus(library, config, args.architectures, gpu)
    # TF32 is on by default, and rounds the operands of a product to ten bits.
    (config.set_flag if source.precision == "tf32" else config.clear_flag)(trt.BuilderFlag.TF32)

    job.progress("parsing")
    parser = trt.OnnxParser(network, library.logger)  # The parser owns the weights until the engine is built.
    if not parser.parse_from_file(str(source.path)):
        raise _unparsed(library, parser)
    _check_interface(library, network, source.description)
    _add_profile(builder, network, config, source.profile)

    job.progress("building")
    serialized = builder.build_serialized_network(network, config)
    if serialized is None:
        faults = library.faults()
        remedy = _remedy(faults, source.precision, is_named=bool(args.architectures))
        raise StageError(f"{library.name} cannot build the engine:{faults}\n{remedy}")
    result = job.scratch / f"{source.name}.engine"
    result.write_bytes(serialized)
    builder_name = f"{library.name} {trt.__version__}"
    return source.finished("tensorrt", result, builder=builder_name, architectures=built_for)


def run_script(path: Path) -> object:
    """Run a file that registers plugins, with what it reads recorded."""
    with (script := Script(str(path))).running():
        return script


def _builder(library: TensorRt, gpu: str) -> Any:
    try:
        return library.module.Builder(library.logger)
    except TypeError as error:  # The bindings raise this error for a null pointer.
        remedy = "" if gpu else '\nIt needs a GPU. Without one, uninstall it and use the extra "tensorrt".'
        raise StageError(f"{library.name} did not start:{library.faults()}{remedy}") from error


def _choose_gpus(library: TensorRt, config: Any, architectures: Sequence[str], gpu: str) -> list[str]:
    """The architectures that the engine is for. None stands for TensorRT-RTX's default set."""
    here = gpu.split()[:1]
    if not library.is_rtx:
        if architectures:
            raise StageError(
                "the tensorrt package builds only for the GPU that it runs on.\nLeave architectures out."
            )
        return here
    kinds = library.module.ComputeCapability
    known = {f"sm_{name[2:]}": kind for name, kind in kinds.__members__.items() if name.startswith("SM")}
    for name in architectures:
        if name not in known:
            raise StageError(
                f'{library.name} cannot build ahead for "{name}".{suggest(name, known)}\n'
                f"It knows {', '.join(known)}. For another, build on that GPU and leave architectures out."
            )
    if chosen := [known.get(name, kinds.CURRENT) for name in architectures or here]:
        config.num_compute_capabilities = len(chosen)
        if not all(config.set_compute_capability(kind, index) for index, kind in enumerate(chosen)):
            raise StageError(f"{library.name} cannot build for {gpu or architectures}:{library.faults()}")
    return list(architectures or here)


def _remedy(faults: str, precision: str, *, is_named: bool) -> str:
    """What to do about a failed build. `is_named` tells whether the rule names its architectures."""
    if "cudaError" in faults:
        return "Check the GPU and its driver. With architectures=, TensorRT-RTX builds without them."
    if "Turing" not in faults:
        return "Check that the model holds at every size of its ranges."
    other = "leave sm_75 out of architectures=" if is_named else "install the tensorrt package for this GPU"
    if "FP32 GEMM" not in faults:
        return f"TensorRT-RTX lacks that on sm_75. Use other operators, or {other}."
    if precision == "fp16":
        return f"On sm_75 it multiplies matrices only in float16, and that node needs float32. So {other}."
    return f'On sm_75 it multiplies matrices only in float16. Set precision="fp16", or {other}.'


def _unparsed(library: TensorRt, parser: Any) -> StageError:
    faults = [parser.get_error(index) for index in range(parser.num_errors)]
    lines: dict[str, None] = {}
    for fault in faults:
        node = f'{fault.node_operator()} node "{fault.node_name()}": ' if fault.node() >= 0 else ""
        words = re.sub(r"^Assertion failed: .*?(?:: |&& )(?=\"?[A-Z])", "", fault.desc()).strip(' \n"')
        lines[f"\n  {node}{words}"] = None
    shown = "".join(list(lines)[:_SHOWN_FAULTS]) or library.faults()
    remedy = "Use other operators, or replace those nodes with a plugin."
    if "plugin" in shown.lower():
        creators = library.module.get_plugin_registry().all_creators
        held = [
            f'{c.name} (version "{c.plugin_version}", namespace "{c.plugin_namespace}")' for c in creators
        ]
        remedy = "TensorRT has no such operator. Give a plugin for it in plugins=, or use other operators."
        remedy += f"\nThe plugins that are registered: {', '.join(held[-_SHOWN_FAULTS:]) or 'none'}."
    return StageError(f"{library.name} cannot read the model:{shown}\n{remedy}")


def _check_interface(library: TensorRt, network: Any, description: dict[str, Any]) -> None:
    """The parser narrows a type that TensorRT lacks with only a warning. With no GPU, no run shows that."""
    tensors = [network.get_input(index) for index in range(network.num_inputs)]
    tensors += [network.get_output(index) for index in range(network.num_outputs)]
    dtypes = {tensor.name: library.dtype(tensor.dtype) for tensor in tensors}
    for side in ("input", "output"):
        for entry in description[f"{side}s"]:
            if (dtype := dtypes.get(entry["name"])) != entry["dtype"]:
                change = f"make it {dtype}" if dtype else "rename or drop it"
                raise StageError(
                    f'the {side} "{entry["name"]}" is {entry["dtype"]}, and {library.name} would {change}.\n'
                    "Change it in the model."
                )


def _add_profile(builder: Any, network: Any, config: Any, sizes: Profile) -> None:
    profile, shapes, is_needed = builder.create_optimization_profile(), sizes.shapes(), False
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.is_shape_tensor:
            raise StageError(
                f'the values of the input "{tensor.name}" decide a shape, and ranges bounds only sizes.\n'
                "Make it a constant of the model, or take that shape from a tensor."
            )
        if -1 in tuple(tensor.shape):
            profile.set_shape(tensor.name, *(bound[tensor.name] for bound in shapes))
            is_needed = True
    if is_needed:
        config.add_optimization_profile(profile)
