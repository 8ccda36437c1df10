"""Finds the weights among all that a trainer saves, and gives each entry one dotted name.

Wrappers and prefixes thereby become the same thing: "state_dict.model.fc.weight".
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from modelmake.core.base.errors import StageError, suggest
from modelmake.stages.torch.checkpoint.tensor import LazyTensor

_EXTRA_STATE = "_extra_state"
_TRAINING_STATE = re.compile(
    r"(\w+_)?(opt|optims?|optimi[sz]ers?|sched|schedulers?|rngs?|random)(_states?)?(_dicts?)?"
    r"|(grad|amp|loss)_scaler|callbacks|loops|hyper_parameters|hparams|metrics|history"
    r"|epoch|(global_)?step|iter(ation)?|(best|val|train)_\w+|loss",
    re.IGNORECASE,
)


@dataclass
class Contents:
    entries: dict[str, Any] = field(default_factory=dict)
    """Tensors, and the other values that a state dict can hold."""
    versions: dict[str, Any] = field(default_factory=dict)
    """The metadata that `state_dict()` saved for each module, by its dotted name with a final dot."""


def weights_in(checkpoint: Any, key: str | None, label: str) -> Contents:
    """Collect the entries that could be a model's state, or the entries under `key`."""
    if key is not None:
        return _chosen(checkpoint, key.replace("/", ".").strip("."), label)
    contents = _collected(checkpoint, sift=True)
    if not contents.entries:
        contents = _collected(checkpoint, sift=False)
    if not contents.entries and checkpoint != {}:
        raise StageError(f"{label} holds no named tensors.\nSave the model's state_dict().")
    return contents


def _chosen(checkpoint: Any, key: str, label: str) -> Contents:
    whole = _collected(checkpoint, sift=False)
    if not key:
        return whole
    places = {name[: dot.start()] for name in whole.entries for dot in re.finditer(r"\.", name)}
    matches = [key] if key in places else sorted(place for place in places if place.endswith(f".{key}"))
    if len(matches) != 1:
        shallow = matches or sorted(places, key=lambda place: (place.count("."), place))[:12]
        raise StageError(
            f'{label} has {"several parts" if matches else "nothing"} under weights_key="{key}".'
            f"{'' if matches else suggest(key, places)}\nIt has: {', '.join(shallow) or 'only plain names'}."
        )
    return Contents(below(whole.entries, f"{matches[0]}."), below(whole.versions, f"{matches[0]}."))


def below(named: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    return {name.removeprefix(prefix): value for name, value in named.items() if name.startswith(prefix)}


def _collected(checkpoint: Any, sift: bool) -> Contents:
    contents = Contents()

    def collect(container: Any, prefix: str) -> None:
        items = dict(_items(container))
        parts = {k: v for k, v in items.items() if not k.endswith(_EXTRA_STATE) and _holds_tensors(v)}
        own = {k: v for k, v in items.items() if k not in parts}
        tensors = {k for k, v in own.items() if isinstance(v, LazyTensor)}
        if sift:
            parts = {k: v for k, v in parts.items() if not _is_training_state(k, v)}
            own = {k: v for k, v in own.items() if k in tensors or not _TRAINING_STATE.fullmatch(k)}
        # Beside a state dict, a lone tensor is a loss or a generator's state.
        is_wrapper = sift and parts and not any("." in name for name in tensors)
        has_state = tensors or any(name.endswith(_EXTRA_STATE) for name in own)
        if has_state and not is_wrapper and isinstance(container, Mapping):
            contents.entries |= {prefix + name: value for name, value in own.items()}
            for module, notes in getattr(container, "_metadata", {}).items():
                contents.versions[f"{prefix}{module}." if module else prefix] = notes
        for name, part in parts.items():
            collect(part, f"{prefix}{name}.")

    collect(checkpoint, "")
    return contents


def _is_training_state(name: str, part: Any) -> bool:
    if isinstance(part, Mapping) and "param_groups" in part:
        return True
    # Beside "net", "best_net" is a second way to fit the model, and must not be passed over in silence.
    is_state_dict = any("." in key for key, _ in _items(part)) or re.search("model|state|weights", name)
    if name.lower().startswith("best_") and is_state_dict:
        return False
    return bool(_TRAINING_STATE.fullmatch(name)) or not any(tensor.shape for tensor in _tensors(part))


def _holds_tensors(value: Any) -> bool:
    return not isinstance(value, LazyTensor) and any(True for _ in _tensors(value))


def _tensors(value: Any) -> Iterator[LazyTensor]:
    if isinstance(value, LazyTensor):
        yield value
    for _, item in _items(value):
        yield from _tensors(item)


def _items(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        yield from ((str(key), item) for key, item in value.items())
    elif type(value) in (list, tuple):
        yield from ((str(index), item) for index, item in enumerate(value))
