"""Finds the first submodule whose result in the ONNX model differs from its eager one."""

import ast
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx
import torch

from modelmake.stages.onnx.sessions import open_copy
from modelmake.stages.torch.containers import leaves
from modelmake.stages.torch.flat_module import WRAPPER, FlatModule
from modelmake.stages.torch.tensors import from_array, to_array

if TYPE_CHECKING:
    import onnx_ir as ir

SCOPES = "pkg.torch.onnx.name_scopes"
"""The exporter's note, on each node, of the modules that it comes from."""


def module_boundaries(model: "ir.Model") -> dict[str, dict[str, list[str]]]:
    """For each submodule, the values that go `into` it and `out` of it, which the exporter's notes tell."""
    scopes = {node: _scopes(node) for node in model.graph}
    boundaries: dict[str, dict[str, dict[str, None]]] = defaultdict(lambda: {"into": {}, "out": {}})
    for node, inside in scopes.items():
        for value in node.outputs:
            users = [scopes.get(user, []) for user in value.consumers()]
            if value.is_graph_output():
                users.append([])
            for outside in users:
                for scope in inside:
                    if scope not in outside:
                        boundaries[scope]["out"][str(value.name)] = None
                for scope in outside:
                    if scope not in inside:
                        boundaries[scope]["into"][str(value.name)] = None
    return {
        scope: {side: list(names) for side, names in sides.items()} for scope, sides in boundaries.items()
    }


def first_divergence(
    flat: FlatModule,
    boundaries: Mapping[str, Mapping[str, Sequence[str]]],
    feeds: Mapping[str, np.ndarray],
    path: Path,
) -> str:
    """A sentence that says where the model at `path` first differs from the eager one, on `feeds`."""
    names = {name for sides in boundaries.values() for side in sides.values() for name in side}
    values = _inner_values(path, names, feeds) if names else {}
    calls = defaultdict(list)
    for name, sides in boundaries.items():
        # The exporter names a module's second call "name@1".
        calls[name.partition("@")[0]].append(sides)
    found: list[str] = []

    def compare(scope: str, side: str, module: torch.nn.Module, args: Any, *output: Any) -> None:
        if found:
            return
        exported = [values[name] for sides in calls[scope] for name in sides[side] if name in values]
        eager = [to_array(leaf) for _, leaf in leaves(output or args) if isinstance(leaf, torch.Tensor)]
        if len(eager) > 1:
            # A module with several results may have an unused one, which the ONNX model lacks.
            eager = [array for array in eager if any(array.shape == other.shape for other in exported)]
        if any(_diverges(array, exported) for array in eager):
            named = f'submodule "{scope}" ({type(module).__name__})'
            found.append(
                f"The first output that diverges is that of {named}."
                if output
                else f"They first diverge in {_caller(flat.model, scope)}, before it calls {named}."
            )

    with ExitStack() as hooks, torch.no_grad():
        for scope, module in flat.model.named_modules():
            if scope and not isinstance(module, torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_pre_hook(partial(compare, scope, "into")))
                hooks.enter_context(module.register_forward_hook(partial(compare, scope, "out")))
        flat(*(from_array(feeds[spec.name]) for spec in flat.signature.inputs))
    if found:
        return found[0]
    return f"No submodule diverges, so look in {type(flat.model).__name__}.{flat.method} itself."


def _scopes(node: "ir.Node") -> list[str]:
    """The submodules that a node comes from. The last name in the exporter's note is the node's own."""
    names = ast.literal_eval(node.metadata_props.get(SCOPES, "[]"))[:-1]
    return [name.removeprefix(WRAPPER) for name in names if name.startswith(WRAPPER)]


def _caller(model: torch.nn.Module, scope: str) -> str:
    while True:
        scope = scope.rpartition(".")[0]
        module = model.get_submodule(scope)
        if not scope or not isinstance(module, torch.nn.ModuleList | torch.nn.ModuleDict):
            return f'submodule "{scope}" ({type(module).__name__})' if scope else type(module).__name__


def _inner_values(path: Path, names: set[str], feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    model = onnx.load(path, load_external_data=False)
    inner = [name for node in model.graph.node for name in node.output if name in names]
    results = open_copy(model, path, inner).run(feeds)
    return {name: result for name, result in results.items() if isinstance(result, np.ndarray)}


def _diverges(eager: np.ndarray, exported: Sequence[np.ndarray]) -> bool:
    """Whether no exported value is close to `eager`. Any will do, since its counterpart is not known."""
    alike = [array for array in exported if array.dtype == eager.dtype and array.ndim == eager.ndim]
    expected = eager.astype(np.complex128 if eager.dtype.kind == "c" else np.float64)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    share = 1e-4 if eager.dtype.itemsize > 2 else 3e-2
    if eager.dtype.kind in "biu":
        share = 0
    return bool(alike) and not any(
        array.shape == eager.shape
        and np.allclose(array.astype(expected.dtype), expected, rtol=0, atol=share * scale, equal_nan=True)
        for array in alike
    )
