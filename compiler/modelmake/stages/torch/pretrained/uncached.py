"""Runs a transformers model on whole sequences, with no cache and nothing of how it is exported."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from modelmake.runtime.decoding import positions
from modelmake.stages.torch.tensors import from_array, to_array


def uncached(
    model: Any, ids: np.ndarray, mask: np.ndarray, encoder: Mapping[str, np.ndarray], last: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """The logits of the `last` positions, and the encoder's output if there is one."""
    takes = inspect.signature(model.forward).parameters
    arrays = {**encoder, "decoder_input_ids": ids} if encoder else {"input_ids": ids, "attention_mask": mask}
    if "position_ids" in takes and not encoder:
        arrays["position_ids"] = positions(mask)
    # The logits of a long text are larger than the model.
    options = {"logits_to_keep": last} if "logits_to_keep" in takes else {}
    with torch.no_grad():
        result = model(**{name: from_array(a) for name, a in arrays.items()}, use_cache=False, **options)
    encoded = to_array(result.encoder_last_hidden_state) if encoder else None
    return to_array(result.logits[:, -last:]), encoded
