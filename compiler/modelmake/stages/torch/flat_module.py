"""A model as exporters want it: tensors in, a tuple of tensors out."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from modelmake.core.base.errors import StageError, suggest
from modelmake.stages.torch.containers import Place, leaves, spelled
from modelmake.stages.torch.signature import Signature, check_unique

WRAPPER = "model."
"""The prefix that a `FlatModule` gives to the names of its model's weights and submodules."""

_NUMBERS = {
    torch.bool: (bool, torch.SymBool),
    torch.int64: (int, torch.SymInt),
    torch.float32: (float, torch.SymFloat),
}


class FlatModule(torch.nn.Module):
    def __init__(
        self, model: torch.nn.Module, method: str, signature: Signature, dtype: torch.dtype | None
    ) -> None:
        super().__init__()
        self.model, self.method, self.signature, self.dtype = model, method, signature, dtype
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.named_outputs(tensors).values())

    def named_outputs(self, tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        if self.dtype:
            tensors = [
                t.to(self.dtype) if t.is_floating_point() and t.dtype != self.dtype else t for t in tensors
            ]
        args, kwargs = self.signature.arguments(tensors)
        # Calling the module, and not its `forward`, runs its hooks.
        call = self.model if self.method == "forward" else getattr(self.model, self.method)
        if self.signature.function:
            call = partial(self.signature.function, self.model)
        found = {p: _as_tensor(p, leaf) for p, leaf in leaves(call(*args, **kwargs)) if leaf is not None}
        if not found:
            raise StageError(f"{self.method}() returns no tensor.\nReturn the model's results from it.")
        outputs = _named(found, self.signature)
        check_unique([*(spec.name for spec in self.signature.inputs), *(name for name, _ in outputs)])
        return dict(outputs)


def _as_tensor(place: Place, leaf: Any) -> torch.Tensor:
    if isinstance(leaf, torch.Tensor):
        return torch.view_as_real(leaf.resolve_conj()) if leaf.is_complex() else leaf
    for dtype, kinds in _NUMBERS.items():
        if isinstance(leaf, kinds):
            return torch.scalar_tensor(leaf, dtype=dtype)  # type: ignore[arg-type]
    where = f" at {list(place)}" if place else ""
    raise StageError(
        f"the model returns a {type(leaf).__name__}{where}, which ONNX cannot.\n"
        "Return tensors and numbers, also in tuples, lists, dicts and dataclasses."
    )


def _named(found: dict[Place, torch.Tensor], signature: Signature) -> list[tuple[str, torch.Tensor]]:
    """The outputs with their names. The model's own names pick outputs, and others are given in order."""
    own = ["output" if len(found) == 1 and place in ((), (0,)) else _own_name(place) for place in found]
    tensors, names = list(found.values()), signature.output_names
    places, wanted = list(found), set(names)
    positions = {name: position for position, name in reversed(list(enumerate(own)))}
    if names and wanted <= positions.keys():
        rest = [] if signature.names_all_outputs else [name for name in own if name not in wanted]
        return [(name, tensors[positions[name]]) for name in [*names, *rest]]
    if len(names) > len(own) or (signature.names_all_outputs and len(names) < len(own)):
        hint = "".join(suggest(name, own) for name in names if name not in own and len(own) > 1)
        raise StageError(
            f"{len(names)} outputs are named ({', '.join(names)}), but the model returns {len(own)} "
            f"({', '.join(own)}).{hint}\nName them all in order, or pick some by the names shown."
        )
    for position, name in enumerate(names):
        if positions.get(name, position) != position and isinstance(places[positions[name]][0], str):
            raise StageError(
                f'the output named "{name}" would be the model\'s "{own[position]}".\n'
                f"Use only the model's own names, or follow their order: {', '.join(own)}."
            )
    return list(zip([*names, *own[len(names) :]], tensors, strict=True))


def _own_name(place: Place) -> str:
    return spelled(place if isinstance(place[0], str) else ("output", *place))
