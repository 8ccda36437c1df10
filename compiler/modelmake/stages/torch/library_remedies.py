"""What is known to work when a trace fails inside an installed library, which users cannot rewrite."""

import re
from collections.abc import Sequence

import torch
from packaging.version import Version

from modelmake.stages.torch.messages import Line
from modelmake.stages.torch_private import CAUSAL_MASK_CHECK, DISTRIBUTION_CHECKS

_SDPA = re.compile(r"sdpa", re.IGNORECASE)


def known_remedy(lines: Sequence[Line], *, operator: str = "", error: str = "") -> str | None:
    """The remedy for a failure at `lines`, which are the model's innermost first, if there is one.

    Args:
        operator: The torch function that the innermost line was calling.
        error: The text of the exception.
    """
    inside = [line for line in lines if line.library]
    functions = {operator, *(line.function for line in inside if line.library == "torch")}
    is_called_by_user = len(inside) < len(lines)
    if CAUSAL_MASK_CHECK in functions:
        keyword = _causal_keyword(functions)
        how = f"Pass {keyword}=True with it" if is_called_by_user else f'Give kwargs={{"{keyword}": True}}'
        return f"torch reads the mask to learn whether it is causal. {how}, or False if it is not causal."
    if functions & DISTRIBUTION_CHECKS:
        return "torch checks the values of a distribution's arguments. Make it with validate_args=False."
    if "one_hot" in functions:
        return "one_hot takes its number of classes from the values. Give it num_classes."
    # The result of scaled_dot_product_attention lies otherwise in the exporter's second pass.
    in_transformers = [line for line in inside if line.library == "transformers"]
    if in_transformers and (
        "Cannot view a tensor" in error or any(_SDPA.search(line.function) for line in in_transformers)
    ):
        if is_called_by_user:
            return 'Use eager attention: make the transformers model with attn_implementation="eager".'
        return 'Use eager attention: put "attn_implementation": "eager" in config.'
    return None


def fixed_size_remedy(line: Line | None) -> str:
    """The remedy for a dynamic dimension that `line` fixes."""
    lines = [*line.calls, line] if line else []
    if not lines or not lines[0].library:
        return (
            "Keep sizes symbolic there: use x.shape[0] for len(x) or int(...), and do not loop over them. "
            "Or declare the dimension with a number."
        )
    cause = f"It is fixed inside {lines[0].library}, at {lines[0].place}."
    if lines[0].function == "affine_grid":
        return "affine_grid needs fixed sizes. Declare the height, the width and any depth with numbers."
    if lines[0].function in ("LSTM.forward", "GRU.forward") and Version(torch.__version__).release < (2, 11):
        return f"{cause} Use torch 2.11 or later, or declare the dimension with a number."
    return f"{cause} Declare the dimension with a number."


def general_remedy(line: Line) -> str:
    """The remedy for any failure at a library's `line`."""
    return (
        f"That line is part of {line.library}. "
        "Look for an option that avoids it, or leave that call outside the exported model."
    )


def _causal_keyword(functions: set[str]) -> str:
    if "TransformerDecoder.forward" in functions:
        return "tgt_is_causal"
    return "src_is_causal" if "Transformer.forward" in functions else "is_causal"
