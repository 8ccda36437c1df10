"""The modules that turn an encoder's hidden states into one embedding for each text."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from modelmake.core.base.errors import StageError
from modelmake.stages.torch.pretrained.sentences.layout import EMBEDDING, HEAD, TOKENS

Features = dict[str, Any]


def head_of(modules: Sequence[Mapping[str, Any]]) -> nn.Sequential:
    """The modules of a `Pipeline`, with the names that the library gives their weights."""
    return nn.Sequential(
        *(_KINDS[each["kind"]](**{key: each[key] for key in each if key != "kind"}) for each in modules)
    ).eval()


def attach(encoder: nn.Module, head: nn.Module) -> None:
    """Make `encoder` return `last_hidden_state` and `sentence_embedding`.

    It stays the model, and is not wrapped, so its weights keep the names that adapters know them by.
    """
    encoder.add_module(HEAD, head)
    encoder.register_forward_hook(_embed, with_kwargs=True)


def _embed(encoder: nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any], output: Any) -> Features:
    hidden = output.last_hidden_state
    given = dict(zip(inspect.signature(encoder.forward).parameters, args, strict=False)) | dict(kwargs)
    mask = given.get("attention_mask")
    features = {
        TOKENS: hidden,
        "is_token": torch.ones_like(hidden[..., 0], dtype=torch.bool) if mask is None else mask != 0,
        "layers": output.get("hidden_states"),
    }
    return {"last_hidden_state": hidden, EMBEDDING: encoder.get_submodule(HEAD)(features)[EMBEDDING]}


class Pooling(nn.Module):
    def __init__(self, modes: Sequence[str]) -> None:
        super().__init__()
        self.modes = list(modes)

    def forward(self, features: Features) -> Features:
        tokens = features[TOKENS]
        # The sum of a long text overflows in half precision.
        wide = tokens.to(torch.promote_types(tokens.dtype, torch.float32))
        pooled = [_pooled(mode, wide, features["is_token"].unsqueeze(-1)) for mode in self.modes]
        return features | {EMBEDDING: torch.cat(pooled, dim=-1).to(tokens.dtype)}


def _pooled(mode: str, tokens: torch.Tensor, is_token: torch.Tensor) -> torch.Tensor:
    """Reduce [batch, length, width] to [batch, width]. The padding may be on either side."""
    if mode == "max":
        return tokens.masked_fill(~is_token, torch.finfo(tokens.dtype).min).amax(dim=1)
    weights = is_token.to(tokens.dtype)
    if mode == "cls":
        weights = weights * (weights.cumsum(dim=1) == 1)
    elif mode == "lasttoken":
        weights = weights * (weights.cumsum(dim=1) == weights.sum(dim=1, keepdim=True))
    elif mode == "weightedmean":
        has_begun = (weights.cumsum(dim=1) > 0).to(tokens.dtype)
        weights = weights * has_begun.cumsum(dim=1)
    total = weights.sum(dim=1).clamp(min=1)
    return (tokens * weights).sum(dim=1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


class Dense(nn.Module):
    def __init__(
        self,
        *,
        sizes: Sequence[int],
        has_bias: bool,
        activation: str,
        has_residual: bool,
        reads: str,
        writes: str,
    ) -> None:
        super().__init__()
        self.reads, self.writes = reads, writes
        self.linear = nn.Linear(sizes[0], sizes[1], bias=has_bias)
        self.activation_function = _activation(activation)
        self.residual: nn.Module | None = None
        if has_residual:
            self.residual = (
                nn.Identity() if sizes[0] == sizes[1] else nn.Linear(sizes[0], sizes[1], bias=False)
            )

    def forward(self, features: Features) -> Features:
        given = features[self.reads]
        result = self.activation_function(self.linear(given))
        return features | {self.writes: result if self.residual is None else result + self.residual(given)}


def _activation(reference: str) -> nn.Module:
    """Only torch's own modules are looked up, so that a config cannot run code."""
    kind = getattr(nn, reference.rpartition(".")[2], None) if reference.startswith("torch.nn.") else None
    if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
        raise StageError(
            f'a Dense module has the activation "{reference}", which is not in torch.nn.\n'
            "Export a module of your own that wraps this model."
        )
    return kind()


class Normalize(nn.Module):
    def __init__(self, reads: str, writes: str) -> None:
        super().__init__()
        self.reads, self.writes = reads, writes

    def forward(self, features: Features) -> Features:
        return features | {self.writes: nn.functional.normalize(features[self.reads], dim=-1)}


class LayerNorm(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(size)

    def forward(self, features: Features) -> Features:
        return features | {EMBEDDING: self.norm(features[EMBEDDING])}


class WeightedLayerPooling(nn.Module):
    """A weighted mean of the layers from `first` to `last`, if the config has `output_hidden_states`."""

    def __init__(self, first: int, last: int) -> None:
        super().__init__()
        self.first = first
        self.layer_weights = nn.Parameter(torch.ones(last + 1 - first))

    def forward(self, features: Features) -> Features:
        if features["layers"] is None:
            return features
        layers = torch.stack(features["layers"][self.first :], dim=-1)
        return features | {TOKENS: (layers * self.layer_weights).sum(dim=-1) / self.layer_weights.sum()}


class Truncate(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def forward(self, features: Features) -> Features:
        return features | {EMBEDDING: features[EMBEDDING][:, : self.size]}


_KINDS: dict[str, type[nn.Module]] = {
    "Dropout": nn.Identity,
    **{
        kind.__name__: kind for kind in (Pooling, Dense, Normalize, LayerNorm, WeightedLayerPooling, Truncate)
    },
}
