"""Describes a traced model's weights: where each one's value comes from, and what else it is called."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import torch

from modelmake.core.base.hashing import hash_bytes
from modelmake.core.store.blobs import Store
from modelmake.core.store.bundle import Bundle, StoredFile
from modelmake.stage_args.onnx import WeightTable
from modelmake.stages.onnx.link import slot_value
from modelmake.stages.onnx.slots import Slot
from modelmake.stages.torch.tensors import raw_bytes, registered_tensors
from modelmake.stages.torch.weight_tracker import WeightTracker


def slot_table(store: Store, weights: Mapping[str, Any], tracker: WeightTracker) -> Bundle:
    """The table of `weights`, which are torch's tensors or the exporter's.

    A slot refers to the checkpoint only if replaying the copy here gives what the model holds.
    """
    owned: dict[str, StoredFile] = {}
    copied: dict[str, Any] = {}
    for name, tensor in weights.items():
        is_torchs = isinstance(tensor, torch.Tensor)
        raw = raw_bytes(tensor) if is_torchs else tensor.tobytes()
        if is_torchs and (origin := tracker.origin(tensor)):
            entry = {name: origin.entry()}
            table = WeightTable(slots=Bundle(data=entry), tensors=tracker.tensors)
            replayed = slot_value(store, [table], Slot(0, name))
            if [getattr(piece, "hash", None) for piece in replayed.pieces] == [hash_bytes(raw)]:
                copied |= entry
                continue
            tracker.read(tensor, "loading changes its values")
        owned[name] = store.put(raw)
    return Bundle(owned, copied)


def state_of(module: torch.nn.Module, tracker: WeightTracker) -> Bundle:
    """What merging an adapter must know of each weight. One that `is_transposed` is `W` of `x @ W`."""
    tensors, names = registered_tensors(module), defaultdict(list)
    for name, tensor in tensors.items():
        names[id(tensor)].append(name)
    # transformers' Conv1D is a linear layer that holds its weight transposed.
    layers = module.named_modules(remove_duplicate=False)
    transposed = {f"{name}.weight" for name, layer in layers if type(layer).__name__ == "Conv1D"}
    return Bundle(
        data={
            name: {
                "tied": [other for other in names[id(tensor)] if other != name],
                "is_transposed": name in transposed,
                "is_read": id(tensor) in tracker.read_in_trace,
            }
            for name, tensor in tensors.items()
        }
    )
