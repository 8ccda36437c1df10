"""Converts a PyTorch module with litert-torch, with no ONNX on the way."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, partialmethod
from typing import Any
from unittest.mock import patch

import litert_torch
import torch
from torch.export import ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from modelmake.core.base.errors import ModelmakeError, StageError
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime.tensors import TensorSpec
from modelmake.stage_args.tflite import FromTorchArgs, InputSettings
from modelmake.stages import torch_private
from modelmake.stages.onnx.slots import Dimension
from modelmake.stages.tflite.flatbuffer import MODEL_FILE, Flatbuffer
from modelmake.stages.tflite.folding import fold_and_fuse
from modelmake.stages.tflite.inputs import TO_CHANNELS_FIRST, FixedInputs, fixed_inputs
from modelmake.stages.tflite.signature import edge_indices, fit_interface, named, stand_ins
from modelmake.stages.tflite.slot_file import SlotFile
from modelmake.stages.torch import failures
from modelmake.stages.torch.flat_module import FlatModule
from modelmake.stages.torch.messages import at, between, failing_line
from modelmake.stages.torch.prepare import example_sizes
from modelmake.stages.torch.template import Converted, TemplateWeights, convert
from modelmake.stages.torch.tensors import dtype_name, is_dense, registered_tensors, torch_dtype
from modelmake.stages.torch.weight_reads import WeightReads

_REFITTED = (torch.float32, torch.float16, torch.int32, torch.int64, torch.bool)


class _Calling(torch.nn.Module):
    """A module that calls `call`. That is a closure, since the exporter undoes changes to attributes."""

    def __init__(self, flat: FlatModule, call: Callable[[Sequence[torch.Tensor]], Any]) -> None:
        super().__init__()
        self.flat, self._call = flat, call
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> Any:
        return self._call(tensors)


def run(job: Job, args: FromTorchArgs) -> Outputs:
    litert_torch.config.show_progress = False
    return convert(job, args.source, partial(_converted, job, args.inputs))


def _converted(
    job: Job, settings: InputSettings, flat: FlatModule, weights: TemplateWeights | None
) -> Converted:
    fixed = _fixed(flat, settings)
    job.progress("converting")
    if weights is None:
        file, outputs = _with_weights(flat, fixed)
        fit_interface(job, file, fixed, outputs)
        entries, interface = named(file, fixed, outputs)
        return Converted(MODEL_FILE, memoryview(file.serialized()), entries, outputs={"interface": interface})
    model, outputs = _without_weights(flat, fixed, weights)
    fit_interface(job, model.file, fixed, outputs)
    fold_and_fuse(model)
    entries, interface = named(model.file, fixed, outputs)
    content, places = model.serialized()
    return Converted(MODEL_FILE, content, entries, places, {"interface": interface})


def _with_weights(flat: FlatModule, fixed: FixedInputs) -> tuple[Flatbuffer, list[TensorSpec]]:
    outputs = _outputs(flat, fixed)
    _refuse_bfloat16([*fixed.specs, *outputs])
    module = _Calling(flat, lambda tensors: flat(*_as_source_takes(tensors, fixed)))
    try:
        return Flatbuffer(_convert(module, tuple(map(_ones, fixed.as_laid_out())))), outputs
    except Exception as error:  # litert-torch passes on whatever torch, JAX and MLIR raise.
        raise failures.own_error(error) or _explained(error) from error


def _without_weights(
    flat: FlatModule, fixed: FixedInputs, weights: TemplateWeights
) -> tuple[SlotFile, list[TensorSpec]]:
    """The weights are further inputs to the converter, which so never sees their values."""
    real, count, outputs = registered_tensors(flat), len(fixed.specs), list[TensorSpec]()
    lifted = {id(t): t for t in real.values() if weights.may_change(t) and _can_be_input(t, weights)}
    positions = {key: position for position, key in enumerate(lifted, count)}
    swapped = {name: positions[id(tensor)] for name, tensor in real.items() if id(tensor) in lifted}

    def call(tensors: Sequence[torch.Tensor]) -> Any:
        inputs = _as_source_takes(tensors[:count], fixed)
        with torch_private.with_tensors(flat, {name: tensors[at] for name, at in swapped.items()}):
            pairs = [(fake, real[name]) for name, fake in registered_tensors(flat).items()]
            with WeightReads(weights.tracker, pairs, {}):
                results = flat.named_outputs(inputs)
        outputs[:] = _specs(results)
        _refuse_bfloat16([*fixed.specs, *outputs])
        return tuple(results.values())

    blanks = (torch.empty(tensor.shape, dtype=tensor.dtype) for tensor in lifted.values())
    # The converter would copy the module's own weights, though nothing reads them.
    unread = {name: torch.nn.Parameter(torch.zeros(()), requires_grad=False) for name in swapped}
    with torch_private.with_tensors(flat, unread), torch_private.litert_weights_from(count):
        file = Flatbuffer(_convert(_Calling(flat, call), (*map(_ones, fixed.as_laid_out()), *blanks)))
    indices, used = edge_indices(file), {*file.consumers(), *file.main.outputs}
    names = dict(zip(stand_ins("args", count + len(lifted))[count:], lifted.values(), strict=True))
    slots = {indices[n]: weights.slot(tensor) for n, tensor in names.items() if indices.get(n) in used}
    return SlotFile(file, weights.recipes, slots), outputs


def _as_source_takes(tensors: Sequence[torch.Tensor], fixed: FixedInputs) -> list[torch.Tensor]:
    """Copies, since TFLite cannot write to an input, and `view` needs the source's own strides."""
    pairs = zip(tensors, fixed.specs, strict=True)
    ordered = (t.permute(TO_CHANNELS_FIRST) if spec.name in fixed.channels_last else t for t, spec in pairs)
    return [tensor.clone(memory_format=torch.contiguous_format) for tensor in ordered]


def _can_be_input(tensor: torch.Tensor, weights: TemplateWeights) -> bool:
    if is_dense(tensor) and tensor.dtype in _REFITTED:
        return bool(tensor.numel())
    weights.freeze(tensor, "has a type that cannot be refitted")
    return False


# Every size is fixed, so guards on sizes say nothing. Torch would try each of them on each input's name.
@patch.object(ExportedProgram, "module", partialmethod(ExportedProgram.module, check_guards=False))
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
    traced = torch.export.export(module, examples).module()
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
            if isinstance(name, str) and name in signature.dimensions and signature.dimensions[name].is_guess:
                shapes.setdefault(name, signature.dimensions[name].example)
        # Optimum counts the channels among the sizes, though the weights fix them.
        if spec.name == "pixel_values" and "num_channels" not in signature.dimensions:
            channels = shapes.pop("num_channels", spec.dims[1])
            if channels != spec.dims[1]:
                raise StageError(f"num_channels is {channels}, but the model takes {spec}.\nLeave it out.")
    dimensions = {name: Dimension(d.example, d.low, d.high) for name, d in signature.dimensions.items()}
    examples = next(example_sizes(signature))
    dimensions |= {n: replace(dimensions[n], example=examples[n]) for n in signature.relations().names}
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
    return _specs(outputs)


def _specs(outputs: Mapping[str, torch.Tensor]) -> list[TensorSpec]:
    return [
        TensorSpec(
            name, dtype_name(value.dtype), tuple(n if isinstance(n, int) else None for n in value.shape)
        )
        for name, value in outputs.items()
    ]


def _refuse_bfloat16(specs: Sequence[TensorSpec]) -> None:
    for spec in specs:
        if spec.dtype == "bfloat16":
            raise StageError(
                f'"{spec.name}" is bfloat16, which LiteRT cannot take or give.\n'
                'Convert the model in float32, and make it smaller with quantize="fp16".'
            )


def _ones(spec: TensorSpec) -> torch.Tensor:
    return torch.ones([int(size or 0) for size in spec.shape or ()], dtype=torch_dtype(spec.dtype))


def _explained(error: Exception) -> StageError:
    if isinstance(error, GuardOnDataDependentSymNode):
        return failures.explained(error, {})
    return StageError(
        f"litert-torch cannot convert the model: {failures.summary(error)}"
        f"{between(failures.failing_lines(error))}\n"
        f"{failures.remedy(error, 'Write that step with other operators.')} Or go through ONNX: "
        "give an optimize() of the export as the source. `compile log` has the whole trace."
    )
