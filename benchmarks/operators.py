"""Which of torch's elementwise, reduction and scan operators export to grossly wrong results.

python -m benchmarks.operators [--match REGEX] [--dtypes float32 int64] [--exporters modelmake] [--verbose]
"""

import argparse
import logging
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple
from unittest import mock

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import torch
from onnx_ir.passes.common import InlinePass
from torch.onnx._internal.exporter import _core
from torch.onnx._internal.exporter._registration import ONNXRegistry
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo import core as opinfo
from torch.utils import _pytree as pytree

from modelmake.stages.export.translations import registry_for
from modelmake.stages.onnx.simplify import simplify

OPSET = 20
DTYPES = ("float32", "float16", "float64", "int64", "int32", "uint8", "bool")
CALLS_PER_EXPORT = 40
FORMS_PER_OPERATOR = 4
DRAWS = 12
FLOATS = (0.0, 1.0, -1.0, 20.0, -20.0, 50.0, -50.0, 100.0, -100.0)

# OpInfo has a class for most of the operators in question. These are the rest.
UNCLASSIFIED = re.compile(
    r"addc(mul|div)|aminmax|clamp|cum(sum|prod|max|min)|diff|dist|lerp|logaddexp2|log(cum)?sumexp|norm(\.fro|\.inf)?"
    r"|(max|min)\.reduction.*|(var|std)_mean|(log_)?softmax|(nan)?median|trace|where|nn\.functional\.(gelu|glu"
    r"|hardswish|leaky_relu|softmin|normalize|cosine_similarity|binary_cross_entropy_with_logits|soft_margin_loss)"
)
# Random, complex, for CUDA only, casts that are undefined out of range, and masked.*, which calls the others.
LEFT_OUT = re.compile(
    r".*rrelu|.*complex|polar|c(half|float|double)|jiterator.*|bfloat16|byte|char|short|masked\..*"
)


class Outcome(NamedTuple):
    kind: Literal["right", "refused", "wrong"]
    """A call is refused if it does not export, or ONNX Runtime does not load it."""
    detail: str = ""


@dataclass
class Call:
    """One operator with one form of arguments, and the values to try it on."""

    info: opinfo.OpInfo
    dtype: str
    leaves: list[Any]
    structure: pytree.TreeSpec

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]

    def __call__(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        supply = iter(tensors)
        leaves = [next(supply) if isinstance(leaf, torch.Tensor) else leaf for leaf in self.leaves]
        args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        return pytree.tree_leaves(self.info.op(*args, **kwargs))

    def __str__(self) -> str:
        leaves = [list(leaf.shape) if isinstance(leaf, torch.Tensor) else leaf for leaf in self.leaves]
        return f"{self.info.full_name} {self.dtype} {pytree.tree_unflatten(leaves, self.structure)}"

    def cases(self) -> Iterator[tuple[list[torch.Tensor], list[torch.Tensor]]]:
        """Inputs and torch's results: the sample's own values, and then edge values in its shapes."""
        random = np.random.default_rng(0)
        yield self.tensors, self(self.tensors)
        for draw in range(DRAWS):
            tensors = [edge_values(tensor, draw, random) for tensor in self.tensors]
            # Such as an integer division by zero.
            with suppress(RuntimeError):
                yield tensors, self(tensors)


def edge_values(like: torch.Tensor, draw: int, random: np.random.Generator) -> torch.Tensor:
    shape = tuple(like.shape)
    if like.dtype == torch.bool:
        values = random.random(shape) < 0.5
    elif like.is_floating_point():
        values = np.where(random.random(shape) < 0.3, random.normal(size=shape), random.choice(FLOATS, shape))
    else:
        bits = min((3, 7, 25, 31, 33, 55)[draw % 6], torch.iinfo(like.dtype).bits - 1)
        values = random.integers(-(2**bits), 2**bits, shape)
        values = np.where(random.random(shape) < 0.3, random.integers(-3, 9, shape), values)
        if draw >= 6:
            values = np.where(values == 0, 1, values)
    return torch.tensor(values).to(like.dtype)


def operators(match: str) -> Iterator[opinfo.OpInfo]:
    classes = (opinfo.UnaryUfuncInfo, opinfo.BinaryUfuncInfo, opinfo.ReductionOpInfo)
    for info in op_db:
        is_chosen = isinstance(info, classes) or UNCLASSIFIED.fullmatch(info.full_name)
        if is_chosen and not LEFT_OUT.fullmatch(info.full_name) and re.search(match, info.full_name):
            yield info


def calls_of(info: opinfo.OpInfo, dtype: str) -> list[Call]:
    """The largest sample of each form of arguments, thinned out evenly. Elementwise ones are made longer."""
    torch.manual_seed(0)
    forms: dict[str, Call] = {}
    for sample in info.sample_inputs("cpu", getattr(torch, dtype)):
        call = Call(info, dtype, *pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs)))
        form = str([call.structure, *(x for x in call.leaves if not isinstance(x, torch.Tensor))])
        if size(call) > (size(forms[form]) if form in forms else 0):
            forms[form] = call
    calls = list(forms.values())
    calls = [call for call in calls if size(call) > 1] or calls
    calls = calls[:: max(1, -(-len(calls) // FORMS_PER_OPERATOR))]
    if isinstance(info, opinfo.UnaryUfuncInfo | opinfo.BinaryUfuncInfo) and "prelu" not in info.name:
        for call in calls:
            call.leaves = [
                x.flatten()[torch.arange(256) % x.numel()] if isinstance(x, torch.Tensor) else x
                for x in call.leaves
            ]
    if isinstance(info, opinfo.BinaryUfuncInfo) and calls:
        first = calls[0]
        x, y, *rest = first.leaves
        pairs = [(x, 7), (7, y), (x, 0.1)]
        calls += [Call(info, dtype, [*pair, *rest], first.structure) for pair in pairs]
    return [call for call in calls if runs_in_torch(call)]


def size(call: Call) -> int:
    return min(tensor.numel() for tensor in call.tensors) if call.tensors else 0


def runs_in_torch(call: Call) -> bool:
    try:
        return all(isinstance(result, torch.Tensor) for result in call(call.tensors))
    except (RuntimeError, TypeError, AttributeError, IndexError):
        return False


class Calls(torch.nn.Module):
    """Many calls side by side, since an export takes a second however small it is."""

    def __init__(self, calls: Sequence[Call]) -> None:
        super().__init__()
        self.calls = calls

    def forward(self, tensors: list[list[torch.Tensor]]) -> list[list[torch.Tensor]]:
        # A result that is an input, or another result, would lose its name.
        return [[y.clone() for y in call(own)] for call, own in zip(self.calls, tensors, strict=True)]


lower = _core._handle_call_function_node_with_lowering


def lower_or_mark(model: ir.Model, node: torch.fx.Node, values: dict[str, Any], **context: Any) -> None:
    """Puts a node that no runtime knows in place of a failed translation, so that the other calls export."""
    try:
        lower(model, node, values, **context)
    except torch.onnx.OnnxExporterError as error:
        results = pytree.tree_leaves(node.meta["val"])
        why = {"why": f"{node.target}: {error.__cause__ or 'no translation'}"}
        marker = ir.node("Untranslated", [], why, domain="benchmark", num_outputs=len(results))
        for index, (value, result) in enumerate(zip(marker.outputs, results, strict=True)):
            value.name = f"{node.name}__{index}"
            _core._set_shape_type(value, result, complex_to_float=True)
        context["graph_like"].append(marker)
        values[node.name] = marker.outputs if isinstance(node.meta["val"], Sequence) else marker.outputs[0]


def outcomes(calls: Sequence[Call], registry: ONNXRegistry) -> list[Outcome]:
    try:
        with mock.patch.object(_core, lower.__name__, lower_or_mark):
            examples = [[tensor.clone() for tensor in call.tensors] for call in calls]
            program = torch.export.export(Calls(calls), (examples,))
            model = _core.export(
                program, registry=registry, verbose=False, optimize=False, opset_version=OPSET
            ).model
        InlinePass()(model)
        simplify(model)
    except Exception as error:
        if len(calls) == 1:
            return [Outcome("refused", str(error.__cause__ or error))]
        half = len(calls) // 2
        return outcomes(calls[:half], registry) + outcomes(calls[half:], registry)
    proto = ir.to_proto(model)
    inputs, outputs = iter(proto.graph.input), iter(proto.graph.output)
    return [
        judge(
            call,
            part(proto, [next(inputs) for _ in call.tensors], [next(outputs) for _ in call(call.tensors)]),
        )
        for call in calls
    ]


def part(model: onnx.ModelProto, inputs: list[Any], outputs: list[Any]) -> onnx.ModelProto:
    """The nodes that lead to `outputs`, as a model."""
    needed, nodes = {value.name for value in outputs}, []
    for node in reversed(model.graph.node):
        if needed.intersection(node.output):
            nodes.append(node)
            inner = [inside for attribute in node.attribute for inside in attribute.g.node]
            needed.update(name for user in (node, *inner) for name in user.input)
    constants = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    graph = onnx.helper.make_graph(nodes[::-1], "call", inputs, outputs, constants)
    return onnx.helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)


def judge(call: Call, model: onnx.ModelProto) -> Outcome:
    for node in model.graph.node:
        if node.op_type == "Untranslated":
            return Outcome("refused", node.attribute[0].s.decode())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    except Exception as error:
        return Outcome("refused", str(error))
    for tensors, expected in call.cases():
        feeds = {value.name: x.numpy() for value, x in zip(model.graph.input, tensors, strict=True)}
        try:
            actual = session.run(None, feeds)
        except Exception as error:
            return Outcome("wrong", str(error))
        for ours, theirs in zip(actual, expected, strict=True):
            if fault := difference(ours, theirs.numpy(), list(feeds.values())):
                return Outcome("wrong", fault)
    return Outcome("right")


def difference(actual: np.ndarray, expected: np.ndarray, inputs: Sequence[np.ndarray]) -> str:
    """Integers must be equal, and floats within 1% wherever torch's are finite."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"{actual.dtype}{list(actual.shape)} for {expected.dtype}{list(expected.shape)}"
    if expected.dtype.kind == "f":
        atol = 1e-2 if expected.dtype == np.float16 else 1e-5
        differs = np.isfinite(expected) & ~np.isclose(actual.astype(float), expected, rtol=0.01, atol=atol)
    else:
        differs = actual != expected
    if not differs.any():
        return ""
    at = tuple(np.argwhere(differs)[0])
    given = ", ".join(str(x[at]) for x in inputs if x.shape == expected.shape)
    return f"{actual[at]} for {expected[at]}" + (f" at {given}" if given else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="only the operators whose name this matches")
    parser.add_argument("--dtypes", nargs="+", default=DTYPES)
    parser.add_argument(
        "--exporters", nargs="+", choices=["stock", "modelmake"], default=["stock", "modelmake"]
    )
    parser.add_argument("--verbose", action="store_true", help="list each call that is not right")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    onnxruntime.set_default_logger_severity(4)
    torch.set_num_threads(1)
    registries = {"stock": ONNXRegistry.from_torchlib(OPSET), "modelmake": registry_for(OPSET, None)}

    print(f"{'dtype':<9}{'exporter':<11}{'operators':>9}{'calls':>7}{'right':>7}{'refused':>9}{'wrong':>7}")
    for dtype in arguments.dtypes:
        infos = [
            info for info in operators(arguments.match) if info.supports_dtype(getattr(torch, dtype), "cpu")
        ]
        calls = [call for info in infos for call in calls_of(info, dtype)]
        for exporter in arguments.exporters:
            results = []
            for start in range(0, len(calls), CALLS_PER_EXPORT):
                results += outcomes(calls[start : start + CALLS_PER_EXPORT], registries[exporter])
            report(dtype, exporter, list(zip(calls, results, strict=True)), arguments.verbose)


def report(dtype: str, exporter: str, results: Sequence[tuple[Call, Outcome]], verbose: bool) -> None:
    """Counts operators, each by the worst of its calls."""
    kinds = defaultdict(set)
    for call, outcome in results:
        kinds[call.info.full_name].add(outcome.kind)
    worst = {name: next(k for k in ("wrong", "refused", "right") if k in own) for name, own in kinds.items()}
    counts = Counter(worst.values())
    print(
        f"{dtype:<9}{exporter:<11}{len(worst):>9}{len(results):>7}"
        f"{counts['right']:>7}{counts['refused']:>9}{counts['wrong']:>7}"
    )
    print("  wrong:", " ".join(name for name, kind in worst.items() if kind == "wrong") or "none", flush=True)
    for call, outcome in results:
        if verbose and outcome.kind != "right":
            print(f"  {outcome.kind} {call}: {' '.join(outcome.detail.split())[:200]}", flush=True)


if __name__ == "__main__":
    main()
