"""A custom operator for tests that load a model's file many times in one process.

It is not in that file, since defining an operator again leaves torch with handles to freed memory.
"""

import torch


@torch.library.custom_op("private_names::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return x * 2


double.register_fake(torch.empty_like)
