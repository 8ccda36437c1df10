"""What is known to work when a trace fails inside an installed library, which users cannot rewrite."""

import re
from collections.abc import Sequence

from modelmake.stages.torch.messages import Line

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
    if "_detect_is_causal_mask" in functions:
        keyword = _causal_keyword(functions)
        how = f"Pass {keyword}=True with it" if is_called_by_user else f'Give kwargs={{"{keyword}": True}}'
        return f"torch reads the mask to learn whether it is causal. {how}, or False if it is not causal."
    if any(name.startswith("affine_grid") for name in functions):
        return "affine_grid needs fixed sizes. Declare the height, the width and any depth with numbers."
    if functions & {"Distribution.__init__", "Distribution._validate_sample"}:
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
