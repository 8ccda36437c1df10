"""The pipeline's parts, for the stock steps."""

import torch
from models.embedding import Embedding
from part import Part
from torch import nn
from transformers import AutoModel

DYNAMIC = ("batch_size", "sequence_length")


class States(nn.Module):
    def __init__(self, folder: str) -> None:
        super().__init__()
        self.model = AutoModel.from_pretrained(folder)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=ids, attention_mask=mask, token_type_ids=types).last_hidden_state


def net() -> Part:
    ids = torch.randint(1, 30000, (2, 16), generator=torch.Generator().manual_seed(0))
    inputs = {
        "input_ids": ids,
        "attention_mask": torch.ones_like(ids),
        "token_type_ids": torch.zeros_like(ids),
    }
    return Part(States("checkpoint"), inputs, ["last_hidden_state"], DYNAMIC)


def head() -> Part:
    return Part(Embedding(), {"states": torch.ones(2, 16, 384)}, ["embedding"], DYNAMIC)


PARTS = {"net": net, "head": head}
