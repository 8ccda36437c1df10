"""Imports transformers' modeling code in a fork server, without two libraries that no forward pass uses.

Where SciPy and torchao are installed, transformers imports each for one function: to match boxes in a loss,
and to save a checkpoint. That is a third of its time, and 45 MB. Here each is imported if its function is
called. No stage imports this module, so if it fails, a worker imports transformers as usual.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

from modelmake.stages import torch_private

_DEFERRED = {
    "scipy.optimize": "linear_sum_assignment",
    "torchao.prototype.safetensors.safetensors_support": "flatten_tensor_state_dict",
}


def _stand_in(name: str, function: str) -> ModuleType:
    def call(*args: Any, **keywords: Any) -> Any:
        return getattr(import_module(name), function)(*args, **keywords)

    setattr(module := ModuleType(name), function, call)
    return module


def _import_modeling_code() -> None:
    stand_ins = {
        name: _stand_in(name, function) for name, function in _DEFERRED.items() if name not in sys.modules
    }
    sys.modules.update(stand_ins)
    try:
        torch_private.preload_models_package()
        import_module("transformers.modeling_utils")
    finally:
        for name in stand_ins:
            del sys.modules[name]


_import_modeling_code()
