"""Converts a PyTorch module with litert-torch, with no ONNX on the way."""

from collections.abc import Sequence
from typing import Any

import litert_torch
import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from modelmake.core.base.errors import ModelmakeError, StageError
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime.model import TensorSpec
from modelmake.stage_args.tflite import FromTorchArgs, InputSettings
from modelmake.stages import torch_private
from modelmake.stages.onnx.slots import Dimension
from modelmake.stages.tflite.inputs import TO_CHANNELS_FIRST, FixedInputs, fixed_inputs
from modelmake.stages.tflite.signature import converted
from modelmake.stages.torch import failures
from modelmake.stages.torch.flat_module import FlatModule
from modelmake.stages.torch.messages import at, failing_line
from modelmake.stages.torch.prepare import prepare
from modelmake.stages.torch.tensors import dtype_name, torch_dtype


class _LaidOut(torch.nn.Module):
    def __init__(self, flat: FlatModule, fixed: FixedInputs) -> None:
        super().__init__()
        self.flat = flat
        self.moved = [spec.name in fixed.channels_last for spec in fixed.specs]
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> Any:
        # Copies, since TFLite cannot write to an input, and `view` needs the source's own strides.
        pairs = zip(tensors, self.moved, strict=True)
        ordered = (tensor.permute(TO_CHANNELS_FIRST) if moved else tensor for tensor, moved in pairs)
        return self.flat(*(tensor.clone(memory_format=torch.contiguous_format) for tensor in ordered))


def run(job: Job, args: FromTorchArgs) -> Outputs:
    job.progress("loading the model")
    flat = prepare(job, args.model, args.call)
    fixed = _fixed(flat, args.inputs)
    outputs = _outputs(flat, fixed)
    job.progress("converting")
    litert_torch.config.show_progress = False
    examples = tuple(map(_ones, fixed.as_laid_out()))
    try:
        content = _convert(_LaidOut(flat, fixed), examples)
    except Exception as error:  # litert-torch passes on whatever torch, JAX and MLIR raise.
        raise failures.own_error(error) or _explained(error) from error
    return converted(job, content, fixed, outputs)


def _convert(module: torch.nn.Module, examples: tuple[torch.Tensor, ...]) -> Any:
    try:
        return litert_torch.convert(module, examples, enable_x64=True).model_content()
    except Exception:
        # Only now, since it takes two more traces.
        unchecked = _without_assertions(module, examples)
        if unchecked is None:
            raise
    return litert_torch.convert(unchecked, examples, enable_x64=True).model_content()


def _without_assertions(
    module: torch.nn.Module, examples: tuple[torch.Tensor, ...]
) -> torch.nn.Module | None:
    """TFLite cannot assert, and litert-torch fails on the `item()` that XLM's assertions read."""
    traced = torch.export.export(module, examples).module(check_guards=False)
    assertions = [node for node in traced.graph.nodes if torch_private.is_assertion(node.target)]
    for node in assertions:
        traced.graph.erase_node(node)
    traced.graph.eliminate_dead_code()
    traced.recompile()
    traced.training = False
    return traced if assertions else None


def _fixed(flat: FlatModule, settings: InputSettings) -> FixedInputs:
    signature = flat.signature
    inputs = [TensorSpec(spec.name, spec.dtype, tuple(spec.dims)) for spec in signature.inputs]
    shapes: dict[str, int | Sequence[int] | None] = dict(settings.shapes)
    for spec in signature.inputs:
        # Nobody declared these, such as a hub model's height and width. They are the preprocessor's own.
        for name in () if spec.name in shapes else spec.dims:
            if isinstance(name, str) and signature.dimensions[name].is_guess:
                shapes.setdefault(name, signature.dimensions[name].example)
        # Optimum counts the channels among the sizes, though the weights fix them.
        if spec.name == "pixel_values" and "num_channels" not in signature.dimensions:
            channels = shapes.pop("num_channels", spec.dims[1])
            if channels != spec.dims[1]:
                raise StageError(f"num_channels is {channels}, but the model takes {spec}.\nLeave it out.")
    dimensions = {name: Dimension(d.example, d.low, d.high) for name, d in signature.dimensions.items()}
    known = {name: size for name, size in shapes.items() if size is not None}
    return fixed_inputs(inputs, dimensions, settings.replace(shapes=known))


def _outputs(flat: FlatModule, fixed: FixedInputs) -> list[TensorSpec]:
    try:
        with torch.no_grad():
            outputs = flat.named_outputs([_ones(spec) for spec in fixed.specs])
    except ModelmakeError:
        raise
    except Exception as error:
        inputs = ", ".join(f"{spec.name}: {spec}" for spec in fixed.specs)
        raise StageError(
            f"the model itself fails on {inputs}: {failures.summary(error)}{at(failing_line(error))}\n"
            "Check the inputs' dtypes, and the sizes in shapes=."
        ) from error
    specs = [TensorSpec(name, dtype_name(value.dtype), tuple(value.shape)) for name, value in outputs.items()]
    for spec in (*fixed.specs, *specs):
        if spec.dtype == "bfloat16":
            raise StageError(
                f'"{spec.name}" is bfloat16, which LiteRT cannot take or give.\n'
                'Convert the model in float32, and make it smaller with quantize="fp16".'
            )
    return specs


def _ones(spec: TensorSpec) -> torch.Tensor:
    return torch.ones([int(size or 0) for size in spec.shape or ()], dtype=torch_dtype(spec.dtype))


def _explained(error: Exception) -> StageError:
    if isinstance(error, GuardOnDataDependentSymNode):
        return failures.explained(error, {})
    return StageError(
        f"litert-torch cannot convert the model: {failures.summary(error)}{at(failing_line(error))}\n"
        "Write that step with other operators, or go through ONNX: give an optimize() of the export as the "
        "source. `compile log` has the whole trace."
    )
