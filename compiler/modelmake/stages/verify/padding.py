"""Tells a text model's results for real tokens from those for padding."""

import numpy as np

from modelmake.runtime.tensors import Array, Values


def real_tokens(feeds: Values, name: str, output: Array) -> Array | None:
    """A mask over the first two axes of `output`, if it has an entry for each token and some are padding.

    A text model is never trained on what it gives for padding, and the least rounding can change that a lot.
    """
    # A merge may have put a prefix before the name.
    mask = next((array for key, array in feeds.items() if key.endswith("attention_mask")), None)
    if mask is None or mask.ndim != 2 or mask.dtype.kind not in "iub" or output.shape[:2] != mask.shape:
        return None
    is_by_token = output.ndim > 2 or name.endswith(("start_logits", "end_logits"))
    return np.asarray(mask != 0) if is_by_token and mask.any() and not mask.all() else None
