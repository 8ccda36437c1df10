"""Reads the signature of a model that describes itself. Each function knows one convention."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from modelmake.stages import torch_private
from modelmake.stages.torch.arguments import from_examples
from modelmake.stages.torch.dynamic_shapes import apply_dynamic_shapes
from modelmake.stages.torch.signature import Dynamic, Input, Signature

_KORNIA_EXAMPLE = (1, 3, 256, 256)


def own_signature(module: torch.nn.Module, method: Callable[..., Any]) -> Signature | None:
    if callable(getattr(module, "example_arguments", None)):
        return _of_exportable(module, method)
    if hasattr(module, "ONNX_DEFAULT_INPUTSHAPE"):
        return _of_kornia(module)
    if is_pretrained(module):
        from modelmake.stages.torch.pretrained.inputs import signature_of

        return signature_of(module)
    return None


def is_pretrained(module: torch.nn.Module) -> bool:
    library = sys.modules.get("transformers.modeling_utils")
    return library is not None and isinstance(module, library.PreTrainedModel)


def of_program(program: torch.export.ExportedProgram, method: Callable[..., Any]) -> Signature:
    """The signature of a saved program, which has shapes and ranges but no names for its dimensions."""
    placeholders = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    given = [spec.arg for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"]
    values = [arg.value if hasattr(arg, "value") else placeholders[arg.name].meta["val"] for arg in given]
    signature = from_examples(method, *torch_private.tree_unflatten(values, program.call_spec.in_spec))
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    names: dict[str, str] = {}
    signature.dimensions.clear()
    for spec, tensor in zip(signature.inputs, tensors, strict=True):
        for axis, size in enumerate(tensor.shape):
            if isinstance(size, torch.SymInt) and size.node.expr.is_number:
                spec.dims[axis] = int(size.node.expr)
            elif isinstance(size, torch.SymInt):
                spec.dims[axis] = name = names.setdefault(str(size), f"{spec.name}_dim_{axis}")
                limits = program.range_constraints.get(size.node.expr)
                # Torch writes 2 for no lower limit, and takes 0 and 1 all the same.
                low = int(limits.lower) if limits and limits.lower > 2 else None
                high = int(limits.upper) if limits and limits.upper.is_Integer else None
                signature.dimensions[name] = Dynamic(size.node.hint, low, high)
    return signature


def _of_exportable(module: Any, method: Callable[..., Any]) -> Signature:
    """The signature of a `torch.onnx.ExportableModule`, or of a module with some of its methods."""

    def answer(question: str) -> Any:
        value = getattr(module, question, None)
        return value() if callable(value) else value

    args, kwargs = module.example_arguments()
    signature = from_examples(method, (args,) if isinstance(args, torch.Tensor) else args, kwargs or {})
    signature.rename_inputs(answer("input_names") or ())
    signature.output_names = list(answer("output_names") or ())
    apply_dynamic_shapes(method, signature, answer("dynamic_shapes"))
    return signature


def _of_kornia(module: Any) -> Signature:
    shape = module.ONNX_DEFAULT_INPUTSHAPE
    example = getattr(module, "ONNX_EXPORT_PSEUDO_SHAPE", _KORNIA_EXAMPLE)
    names = [f"dim_{axis}" for axis in range(len(shape))]
    sizes = example if len(example) == len(shape) else [None] * len(shape)
    dims = [name if size == -1 else size for name, size in zip(names, shape, strict=True)]
    dimensions = {name: Dynamic(size) for name, size in zip(names, sizes, strict=True) if name in dims}
    fixed = {
        axis: size for axis, size in enumerate(getattr(module, "ONNX_DEFAULT_OUTPUTSHAPE", ())) if size != -1
    }
    return Signature((Input("input", "float32", dims),), {}, dimensions, output_axes={"output": fixed})
