"""Makes a model ready for any exporter: loaded, flat, and with its signature settled."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from modelmake.core.base.errors import ModelmakeError, StageError, suggest
from modelmake.core.worker.job import Job, thread_share
from modelmake.stage_args.dimensions import coefficients, is_formula, names_of, size_of, solving_order
from modelmake.stage_args.export import Call, DeclaredInput, ModelSource, PretrainedSource
from modelmake.stages.torch import failures, model_signatures
from modelmake.stages.torch.arguments import check_call, from_declared, parameters
from modelmake.stages.torch.containers import leaves, spelled
from modelmake.stages.torch.dynamic_shapes import apply_dynamic_shapes
from modelmake.stages.torch.flat_module import FlatModule
from modelmake.stages.torch.load import load_module
from modelmake.stages.torch.random_weights import RandomWeights
from modelmake.stages.torch.recursion_limit import allow_deep_recursion
from modelmake.stages.torch.signature import Dynamic, Input, Signature
from modelmake.stages.torch.tensors import torch_dtype
from modelmake.stages.torch.weight_tracker import WeightTracker, watched

# The size of a plain axis, that of an image's side, and whether each dimension gets a size of its own.
_EXAMPLE_SIZES = ((8, 64, True), (16, 224, False), (3, 4, True), (2, 2, False), (1024, 32, False))


def prepare(job: Job, source: ModelSource, call: Call, tracker: WeightTracker | None = None) -> FlatModule:
    """Load a model, and wrap it so that it takes and gives flat lists of tensors."""
    allow_deep_recursion()
    if threads := thread_share():
        torch.set_num_threads(threads)
    if isinstance(source, PretrainedSource) and call.sampled and not source.task:
        job.consult(
            call.sampled, "feeds_decoder", why="the samples say whether the decoder has its own inputs"
        )
        is_called = source.has_own_call or call.sampled.data["feeds_decoder"]
        source = source.replace(has_own_call=is_called, has_array_samples=True)
    module, program = load_module(job, source, tracker)
    method = _method(module, call.method)
    # A module may describe itself by the values of its weights.
    with watched(tracker):
        signature = _of_task(module, source, call)
        if signature is None:
            signature = _signature(job, module, program, method, call, source.dtype)
        metadata = dict(getattr(module, "ADDITIONAL_METADATA", ()))
        signature.metadata |= {str(key): str(value) for key, value in metadata.items()}
    _apply_options(signature, method, call)
    _keep_formulas_positive(signature)
    if not signature.function:
        check_call(method, f"{type(module).__name__}.{call.method}", signature)
    flat = FlatModule(module, call.method, signature, torch_dtype(source.dtype) if source.dtype else None)
    if any(map(torch.nn.parameter.is_lazy, module.state_dict(keep_vars=True).values())):
        if tracker:
            tracker.read_all("the model runs once to make its lazy parameters")
        with RandomWeights() as watcher:
            flat(*signature.examples(next(example_sizes(signature))))
        # A checkpoint that lacks them has had its warning.
        if not source.checkpoint:
            watcher.warn(job, module)
    return flat


def example_sizes(signature: Signature) -> Iterator[dict[str, int]]:
    """Sizes to trace at, best first. None is 1, which torch may take for a constant.

    Where no example is given, the first try keeps dimensions apart, and the later ones suit more models.
    """
    leading = {spec.dims[0] for spec in signature.inputs if spec.dims}
    spatial = {dim for spec in signature.inputs if len(spec.dims) == 4 for dim in spec.dims[2:]}
    formulas = signature.relations().formulas
    plain_names = {dim for spec in signature.inputs for dim in spec.dims} & signature.dimensions.keys()
    hidden = dict(solving_order(formulas, map(str, plain_names)))
    tried = []
    for plain, image, apart in _EXAMPLE_SIZES:
        sizes: dict[str, int] = {}
        for name, dimension in signature.dimensions.items():
            axis = hidden.get(name, name)
            if axis in leading:
                size, step = 2, 1
            else:
                size = image if axis in spatial else plain
                step = size // 2
            if name in hidden:
                factor, _ = coefficients(axis, name, dict.fromkeys(signature.dimensions, 1))
                size, step = max(size // max(factor, 1), 2), 1
            while apart and size in sizes.values():
                size += step
            size = max(dimension.example or size, dimension.low or 0, 2)
            sizes[name] = min(size, dimension.high or size)
        for formula in formulas:
            for name in names_of(formula):
                if size_of(formula, sizes) < 2 and sizes[name] != signature.dimensions[name].high:
                    sizes[name] += 1
        if sizes not in tried:
            tried.append(sizes)
            yield sizes


def accepted_sizes(flat: FlatModule, tracker: WeightTracker | None = None) -> dict[str, int]:
    """The first example sizes that the eager model takes."""
    # On a copy, since a model may keep what it computes from its weights.
    try:
        flat = copy.deepcopy(flat)
    except Exception:
        if tracker:
            tracker.read_all("the model cannot be copied, and had to run before it was traced")
    refusals: list[StageError] = []
    for sizes in example_sizes(flat.signature):
        try:
            with torch.no_grad():
                flat(*flat.signature.examples(sizes))
        except ModelmakeError:
            raise
        except Exception as error:
            refusals.append(failures.refused_examples(error, flat.signature, sizes))
            refusals[-1].__cause__ = error
        else:
            return sizes
    raise refusals[0]


def _method(module: torch.nn.Module, name: str) -> Callable[..., Any]:
    method: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(method):
        known = [word for word in dir(module) if not hasattr(torch.nn.Module, word)]
        raise StageError(
            f'{type(module).__name__} has no method "{name}".{suggest(name, [*known, "forward"])}'
        )
    return method.forward if isinstance(method, torch.nn.Module) else method


def _of_task(module: torch.nn.Module, source: ModelSource, call: Call) -> Signature | None:
    """The signature of a transformers model whose task has its own way to call it."""
    if not isinstance(source, PretrainedSource):
        return None
    from modelmake.stages.torch.pretrained.generative import generative_signature

    return generative_signature(module, source, call)


def _signature(
    job: Job,
    module: torch.nn.Module,
    program: torch.export.ExportedProgram | None,
    method: Callable[..., Any],
    call: Call,
    dtype: str | None,
) -> Signature:
    if program:
        return _redeclared(model_signatures.of_program(program, method), call.inputs)
    if call.inputs is not None:
        return from_declared(method, call.inputs, call.kwargs)
    if signature := model_signatures.own_signature(module, method):
        for spec in signature.inputs:
            spec.dtype = dtype if dtype and "float" in spec.dtype else spec.dtype
        return signature
    if call.sampled is None:
        raise StageError(
            f"the inputs of {type(module).__name__} are not known.\n"
            'Declare them, as in inputs={"x": "float32[batch,3,224,224]"}, or give samples=.'
        )
    job.consult(call.sampled, why="the samples give the inputs' shapes")
    return _of_samples(method, call.sampled.data, call)


def _of_samples(method: Callable[..., Any], sampled: Mapping[str, Any], call: Call) -> Signature:
    inputs = {entry["place"][0]: entry for entry in sampled["inputs"]}
    is_ordered = inputs.keys() == set(call.input_names)
    order = call.input_names if is_ordered else [*parameters(method).parameters, *inputs]
    signature = from_declared(method, [inputs[n] for n in dict.fromkeys(order) if n in inputs], call.kwargs)
    passed = leaves((signature.args, signature.kwargs))
    by_position = any(isinstance(leaf, Input) and place[-1] != leaf.name for place, leaf in passed)
    if by_position and len(inputs) > 1 and not is_ordered:
        remedy = "Give their order with input_names=."
        if call.input_names:
            remedy = "Name each of them in input_names."
        raise StageError(
            f"the samples' arrays ({', '.join(inputs)}) are not named as the arguments of {call.method}"
            f"({', '.join(parameters(method).parameters)}).\n{remedy}"
        )
    for name, size in sampled["examples"].items():
        signature.dimensions[name].example = size
    return signature


def _redeclared(signature: Signature, declared: Sequence[DeclaredInput] | None) -> Signature:
    """A program's signature with the names that `inputs` gives to its arguments and their dimensions."""
    if declared is None:
        return signature
    given = {spelled(entry["place"]): entry for entry in declared if entry["dtype"]}
    own = [spec.name for spec in signature.inputs]
    names = own if set(own) == given.keys() else list(given)
    kinds = [(given[name]["dtype"], len(given[name]["dims"])) for name in names]
    if kinds != [(spec.dtype, len(spec.dims)) for spec in signature.inputs]:
        takes = ", ".join(map(str, signature.inputs))
        raise StageError(f"inputs does not fit the exported program, which takes {takes}.\nLeave inputs out.")
    dimensions = {}
    shapes = dict(zip(names, signature.shapes(next(example_sizes(signature))), strict=True))
    for spec, name in zip(signature.inputs, names, strict=True):
        for old, new in zip(spec.dims, given[name]["dims"], strict=True):
            if isinstance(new, str) and not is_formula(new):
                dimensions[new] = signature.dimensions[old] if isinstance(old, str) else Dynamic(old)
        spec.name, spec.dims = name, list(given[name]["dims"])
    signature = dataclasses.replace(signature, dimensions=dimensions)
    for name, size in signature.relations().measure(shapes).items():
        signature.dimensions[name].example = size
    return signature


def _keep_formulas_positive(signature: Signature) -> None:
    """Raise the lowest size of `n` so that an axis of `n-2` is not empty, unless `ranges` asks for that."""
    for formula in signature.relations().formulas:
        used = {name: signature.dimensions[name] for name in names_of(formula)}
        lows = {name: 1 if dimension.low is None else dimension.low for name, dimension in used.items()}
        name = next(iter(used))
        factor, offset = coefficients(formula, name, lows)
        if size_of(formula, lows) < 1 and len(used) == 1 and used[name].low is None and factor > 0:
            used[name].low = lows[name] = -((offset - 1) // factor)
        if (size := size_of(formula, lows)) < 0 or lows[name] > (used[name].high or lows[name]):
            at = ", ".join(f"{name}={low}" for name, low in lows.items())
            problem = f"is {size} at {at}" if size < 0 else f"needs {at} or more"
            raise StageError(f'the dimension "{formula}" {problem}.\nRaise the sizes of "{name}" in ranges.')


def _apply_options(signature: Signature, method: Callable[..., Any], call: Call) -> None:
    signature.rename_inputs(call.input_names)
    apply_dynamic_shapes(method, signature, call.dynamic_shapes)
    signature.kwargs |= call.kwargs
    if call.outputs or call.output_names:
        signature.output_names = list(call.outputs or call.output_names)
        signature.names_all_outputs = bool(call.outputs)
    inputs = {spec.name: spec for spec in signature.inputs}
    for name, axes in call.dynamic_axes.items():
        for axis, label in axes:
            if name in inputs:
                signature.make_dynamic(inputs[name], axis, label)
            else:
                signature.output_axes.setdefault(name, {})[axis] = label or f"{name}_dim_{axis}"
    for name, size in call.examples.items():
        if name in signature.dimensions:
            signature.dimensions[name].example = size
    for name, (low, high) in call.ranges.items():
        if name not in signature.dimensions:
            raise StageError(
                f'ranges has "{name}", which is no dynamic dimension.{suggest(name, signature.dimensions)}\n'
                f"The inputs are {', '.join(map(str, signature.inputs))}."
            )
        dimension = signature.dimensions[name]
        dimension.low, dimension.high, dimension.is_guess = low, high, False
        if dimension.example:
            example = max(dimension.example, low or 0)
            dimension.example = min(example, high or example)
    for name, size in call.examples.items():
        if size == 0 and name in signature.dimensions:
            signature.dimensions[name].low = 0
