"""The ExecuTorch backend: a `.pte` program, lowered to XNNPACK straight from the PyTorch model."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from modelmake.core.base.errors import StageError
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime.model import DESCRIPTION
from modelmake.runtime.tensors import TensorSpec
from modelmake.stage_args.dimensions import size_of
from modelmake.stage_args.engines import ExecuTorchArgs, Ranges
from modelmake.stages import torch_private
from modelmake.stages.engines.profile import Profile
from modelmake.stages.onnx.slots import Dimension
from modelmake.stages.torch import failures
from modelmake.stages.torch.flat_module import FlatModule
from modelmake.stages.torch.messages import at
from modelmake.stages.torch.prepare import accepted_sizes, example_sizes
from modelmake.stages.torch.signature import Dynamic, Signature
from modelmake.stages.torch.template import Converted, TemplateWeights, convert
from modelmake.stages.torch.tensors import dtype_name
from modelmake.stages.torch.tracing.dimensions import TracedSizes
from modelmake.stages.torch.tracing.other_paths import trace_program, with_edges
from modelmake.stages.torch.weight_tracker import WeightTracker
from modelmake.stages.verify.interface import Interface


def run(job: Job, args: ExecuTorchArgs) -> Outputs:
    return convert(job, args.source, partial(_converted, job, args.ranges))


def _converted(job: Job, ranges: Ranges, flat: FlatModule, weights: TemplateWeights | None) -> Converted:
    from modelmake.stages.engines.pte_template import StandIns

    if any(isinstance(module, torch.jit.ScriptModule) for module in flat.modules()):
        raise StageError("ExecuTorch cannot start from TorchScript.\nExport the model from its Python code.")
    profile = _bound(flat.signature, ranges)
    job.progress("tracing")
    program, sizes, output_names = _trace(
        flat, next(example_sizes(flat.signature)), weights.tracker if weights else None
    )
    traced = {name: replace(profile.dimensions[name], example=size) for name, size in sizes.examples.items()}
    profile.dimensions |= with_edges(traced, flat, sizes)
    description = profile.description(_signature(flat.signature, program, output_names))

    job.progress("lowering to XNNPACK")
    # To choose a kernel, a convolution would ask whether the batch is below 16, and so bound it there.
    with torch.backends.mkldnn.flags(False, allow_tf32=None), torch.backends.nnpack.flags(False):
        stand_ins = StandIns(program, flat, weights) if weights else None
        lowered = _lower(
            stand_ins.program if stand_ins else program, description | {"metadata": flat.signature.metadata}
        )
    _check_bounds(flat.signature, lowered, sizes)
    content, entries = (
        memoryview(lowered.buffer),
        description | {"backend": "executorch", "precision": "fp32"},
    )
    return Converted("model.pte", content, entries, stand_ins.places(content) if stand_ins else ())


def _bound(signature: Signature, ranges: Ranges) -> Profile:
    """Give each dimension of `signature` its range. One that nobody declared dynamic is fixed."""
    examples = next(example_sizes(signature))
    for name in [n for n, dynamic in signature.dimensions.items() if dynamic.is_guess and n not in ranges]:
        signature.fix(name, examples[name])
    inputs = [TensorSpec(spec.name, spec.dtype, tuple(spec.dims)) for spec in signature.inputs]
    declared = {name: Dimension(d.example, d.low, d.high) for name, d in signature.dimensions.items()}
    profile = Profile(Interface(inputs, declared), ranges)
    profile.require_bounds("ExecuTorch")
    for name, dimension in profile.dimensions.items():
        signature.dimensions[name] = Dynamic(dimension.example, dimension.low, dimension.high)
    for name, size in profile.fixed.items():
        signature.fix(name, size)
    return profile


def _trace(
    flat: FlatModule, examples: dict[str, int], tracker: WeightTracker | None
) -> tuple[torch.export.ExportedProgram, TracedSizes, list[str]]:
    sizes = TracedSizes(flat.signature, examples)
    try:
        program, names = trace_program(flat, sizes, tracker)
    except Exception as error:  # The model is any code.
        if not failures.own_error(error) and (accepted := accepted_sizes(flat, tracker)) != examples:
            return _trace(flat, accepted, tracker)
        raise failures.own_error(error) or failures.explained(error, {}) from error
    for name, size in sizes.fixed(value.shape for value in _inputs(program)).items():
        raise sizes.fixed_error(name, size)
    return program, sizes, names


def _inputs(program: torch.export.ExportedProgram) -> list[Any]:
    nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    return [nodes[name].meta["val"] for name in program.graph_signature.user_inputs]


def _signature(
    signature: Signature, program: torch.export.ExportedProgram, names: list[str]
) -> dict[str, Any]:
    symbols = {
        str(size): dim
        for spec, value in zip(signature.inputs, _inputs(program), strict=True)
        for dim, size in zip(spec.dims, value.shape, strict=True)
    }
    values = [node.meta["val"] for node in program.graph.output_node().args[0][-len(names) :]]
    return {
        "inputs": [{"name": s.name, "dtype": s.dtype, "shape": list(s.dims)} for s in signature.inputs],
        "outputs": [
            {
                "name": name,
                "dtype": dtype_name(value.dtype),
                "shape": [size if isinstance(size, int) else symbols.get(str(size)) for size in value.shape],
            }
            for name, value in zip(names, values, strict=True)
        ],
    }


def _lower(program: torch.export.ExportedProgram, description: Mapping[str, Any]) -> Any:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
    from executorch.runtime import Runtime

    try:
        edge = to_edge_transform_and_lower(
            program,
            partitioner=[XnnpackPartitioner()],
            # The format has no names for inputs and outputs, so a method that gives a string holds them.
            constant_methods={DESCRIPTION: json.dumps(description)},
            # ExecuTorch's check stops at the first operator outside the core set, with no schema or line.
            compile_config=EdgeCompileConfig(_check_ir_validity=False),
        )
        lowered = _with_out_variants(edge)
    except StageError:
        raise
    except Exception as error:  # ExecuTorch's errors share no other base.
        raise StageError(
            f"ExecuTorch cannot lower the model: {failures.summary(error)}\n"
            "Use other operators, or fix the dynamic dimensions in ranges. `compile log` has the whole trace."
        ) from error
    # An app links the kernels of its own operators, but those of PyTorch's come with ExecuTorch.
    kernels = Runtime.get().operator_registry.operator_names
    calls = _calls(lowered)
    if lacking := [calls[name] for name in calls if name.startswith("aten::") and name not in kernels]:
        raise _no_kernel(lacking, "Use other operators there.")
    return lowered


def _check_bounds(signature: Signature, lowered: Any, sizes: TracedSizes) -> None:
    """A condition on a size narrows its range without a word, and a check may not try the highest one."""
    (plan,) = (plan for plan in lowered.executorch_program.execution_plan if plan.name == "forward")
    highs = {name: dynamic.high or 0 for name, dynamic in signature.dimensions.items()}
    for spec, index in zip(signature.inputs, plan.inputs, strict=True):
        for name, planned in zip(spec.dims, plan.values[index].val.sizes, strict=True):
            if isinstance(name, str) and planned < (high := size_of(name, highs)):
                raise StageError(
                    f'the range of "{name}" goes to {high}, but the traced model holds only up to {planned}.'
                    f"{at(sizes.line_about(name))}\nNarrow the range, or do not branch on that size."
                )


def _with_out_variants(edge: Any) -> Any:
    calls = _calls(edge)
    try:
        return edge.to_executorch()
    except Exception as error:
        text = f"{error} {error.__cause__}"
        named = text.partition("Missing out variants")[2]
        if lacking := [node for node in calls.values() if repr(_schema(node).name) in named]:
            remedy = "For a custom operator, define an overload that writes to `*, Tensor(a!) out`."
            raise _no_kernel(lacking, f"{remedy} Or use other operators.") from error
        raise


def _calls(manager: Any) -> dict[str, Any]:
    """A node for each operator that XNNPACK has not taken."""
    torch_private.require_operator_schemas("checking that ExecuTorch has a kernel for each operator")
    modules = manager.exported_program().graph_module.modules()
    nodes = (node for m in modules if isinstance(m, torch.fx.GraphModule) for node in m.graph.nodes)
    return {
        f"{schema.name}.{schema.overload_name}".rstrip("."): node
        for node in nodes
        if (schema := _schema(node))
    }


def _schema(node: Any) -> Any:
    return torch_private.operator_schema(node.target)


def _no_kernel(nodes: Sequence[Any], remedy: str) -> StageError:
    faults = (
        f"the operator {_schema(node).name} has no out-variant kernel, which ExecuTorch needs.\n"
        f"  schema: {_schema(node)}{at(failures.calling_line(node))}"
        for node in nodes
    )
    return StageError("\n".join([*faults, remedy]))
