"""Loads a transformers checkpoint into the model that a wrapper module holds as an attribute."""

import copy
import re
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from modelmake.stages.torch.model_signatures import is_pretrained
from modelmake.stages.torch.weight_tracker import WeightTracker, watched


@dataclass(frozen=True)
class Converted:
    """A checkpoint's entries under the wrapper's names, and those that have no place in it."""

    state: dict[str, Any]
    strays: list[str]
    """Entries of no layer that the model has, such as the head of another task."""
    misshapen: list[tuple[str, Any, Any]]
    untied: list[str]
    """Weights that the model ties, and the checkpoint has different values for."""


@dataclass(frozen=True)
class HeldModel:
    path: str
    model: Any

    @classmethod
    def saved_as(cls, wrapper: torch.nn.Module, names: Collection[str]) -> "HeldModel | None":
        """The wrapper's transformers model, unless `names` are those of a checkpoint of the whole wrapper."""
        found = [cls(path, module) for path, module in wrapper.named_modules() if is_pretrained(module)]
        held = max(found, key=lambda one: len(one.weight_ids()), default=None)
        if held is None or not held.path:
            return None
        if set().union(*(one.weight_ids() for one in found)) != held.weight_ids():
            return None
        tails = {name[dot.end() :] for name in names for dot in re.finditer(r"^|\.", name)}
        matches = tails & wrapper.state_dict(keep_vars=True).keys()
        # Under this attribute, a body has the names that it has in the checkpoint of a model with a head.
        if held.model.base_model is held.model and held.path == held.model.base_model_prefix:
            matches -= {name for name in names if name.startswith(f"{held.path}.")}
        return None if matches - held.aliases(wrapper) else held

    def is_at_top_of(self, names: Collection[str]) -> bool:
        """Whether a checkpoint with these names has no trainer's prefix."""
        parts = (*self.model.named_children(), *self.model.base_model.named_children())
        tops = {self.model.base_model_prefix, *(name for name, _ in parts)}
        return any(name.partition(".")[0] in tops for name in names)

    def converted(self, state: Mapping[str, Any], tracker: WeightTracker | None) -> Converted:
        """Rename, fuse and tie the entries as transformers does, by having it load a second model."""
        wanted = self.model.state_dict(keep_vars=True)
        # A class of the user's own may take more than a config.
        if not type(self.model).__module__.startswith("transformers") and state.keys() <= wanted.keys():
            return Converted(self._prefixed(state), [], [], [])
        sys.modules["transformers"].utils.logging.disable_progress_bar()
        with watched(tracker):
            second, report = type(self.model).from_pretrained(
                None,
                config=copy.deepcopy(self.model.config),
                state_dict=dict(state),
                dtype=self.model.dtype,
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
        weights = second.state_dict(keep_vars=True)
        unset = {*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])}
        random = {id(weights[name]) for name in unset if name in weights}
        loaded = {name: weight for name, weight in weights.items() if id(weight) not in random}
        if tracker and all(map(tracker.origin, loaded.values())):
            tracker.pass_over(dict(state))
        # The wrapper may have replaced a layer, which the second model then knows nothing of.
        entries = {name: value for name, value in (dict(state) | loaded).items() if name in wanted}
        layers = {unnumbered(self.model, name) for name in wanted}
        unexpected = sorted(report["unexpected_keys"] - wanted.keys())
        further = [name for name in unexpected if unnumbered(self.model, name) in layers]
        lacking = wanted.keys() - entries.keys()
        ties: dict[int, dict[int, str]] = {}
        for name in sorted(loaded.keys() & wanted.keys()):
            ties.setdefault(id(wanted[name]), {})[id(loaded[name])] = name
        return Converted(
            self._prefixed(entries | dict.fromkeys(further)),
            [name for name in unexpected if unnumbered(self.model, name) not in layers],
            sorted(entry for entry in report["mismatched_keys"] if entry[0] in lacking),
            [name for names in ties.values() if len(names) > 1 for name in names.values()],
        )

    def weight_ids(self) -> set[int]:
        return set(map(id, self.model.parameters()))

    def aliases(self, wrapper: torch.nn.Module) -> set[str]:
        """The wrapper's other names for this model's weights, as after `self.lm_head = model.lm_head`."""
        weights, named = self.weight_ids(), wrapper.named_parameters(remove_duplicate=False)
        return {name for name, w in named if id(w) in weights and not name.startswith(f"{self.path}.")}

    def _prefixed(self, state: Mapping[str, Any]) -> dict[str, Any]:
        return {f"{self.path}.{name}": value for name, value in state.items()}


def unnumbered(model: Any, name: str) -> str:
    """A weight's name without the body's prefix and without numbers, which is the same in every layer."""
    return re.sub(r"\d+", "", name.removeprefix(f"{model.base_model_prefix}."))
