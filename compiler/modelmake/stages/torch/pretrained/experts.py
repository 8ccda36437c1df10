"""A mixture of experts in a form whose shapes do not depend on its router's choices."""

from typing import Any

import torch

from modelmake.stages import torch_private


def every_expert(
    experts: Any, tokens: torch.Tensor, chosen: torch.Tensor, shares: torch.Tensor
) -> torch.Tensor:
    """Run each expert on all tokens, and mix for each token the results of those `chosen` for it.

    That computes more than is needed. But picking weights by token, as transformers does for export, copies
    them once for each token of a prompt.
    """
    gate, normalize = torch_private.expert_steps(experts)
    if experts.has_gate:
        inner = gate(_linear(experts, "gate_up_proj", "gate_up_proj_bias", tokens))
    else:
        inner = experts.act_fn(_linear(experts, "up_proj", "up_proj_bias", tokens))
    results = _linear(experts, "down_proj", "down_proj_bias", inner).transpose(0, 1)
    picked = results.gather(1, chosen[..., None].expand(-1, -1, results.shape[2]))
    if normalize:
        picked = normalize(picked.flatten(0, 1), chosen.flatten()).view_as(picked)
    mixed: torch.Tensor = (picked * shares[..., None]).sum(1)
    return mixed.to(tokens.dtype)


def _linear(experts: Any, name: str, bias: str, rows: torch.Tensor) -> torch.Tensor:
    """One layer of all experts, as `[experts, tokens, features]`. The weights are read as they lie."""
    weight = getattr(experts, name)
    result: torch.Tensor = rows @ weight if experts.is_transposed else (weight @ rows.mT).mT
    return result + getattr(experts, bias)[:, None] if experts.has_bias else result
