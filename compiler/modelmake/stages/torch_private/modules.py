"""The insides of modules and state dicts, and TorchScript's loaders."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from modelmake.stages.torch_private.lookup import REFITTING, attribute, find, imported_torch

MODULE_REGISTRIES = ("_parameters", "_buffers", "_modules")
"""The attributes in which a module keeps what was registered with it."""

COMPILED_PREFIX = "_orig_mod."
"""The prefix that `torch.compile` gives to the names in a state dict."""


def uncompiled(module: Any) -> Any:
    """The module that `torch.compile` wrapped, or else `module` itself."""
    return getattr(module, "_orig_mod", module)


def replace_tensors(module: object, change: Callable[[Any], Any]) -> None:
    """Replace each parameter and buffer of a module with `change(tensor)`."""
    attribute(module, "_apply", "casting a model with dtype=")(change)


def with_tensors(module: Any, tensors: Mapping[str, Any]) -> AbstractContextManager[None]:
    """Have a module hold other tensors as these parameters and buffers, in the block."""
    swap = find("torch.nn.utils.stateless", "_reparametrize_module", REFITTING)
    context: AbstractContextManager[None] = swap(module, dict(tensors))
    return context


def has_own_loading_code(module: Any) -> bool:
    """Whether code other than torch's takes part in a module's `load_state_dict`. True if that is unknown."""
    load = getattr(type(module), "_load_from_state_dict", None)
    hooks = getattr(module, "_load_state_dict_pre_hooks", None)
    return load is None or hooks is None or bool(hooks) or not load.__module__.startswith("torch.")


def set_module_versions(state: Mapping[str, Any], versions: Mapping[str, Any]) -> None:
    """Attach to a state dict the versions of the modules that saved it, for `load_state_dict` to read."""
    feature = "giving a model's loading code its modules' versions"
    attribute(imported_torch().nn.Module().state_dict(), "_metadata", feature)
    vars(state)["_metadata"] = versions


def jit_function(name: str) -> Any:
    """`torch.jit.load` or `torch.jit.trace`, which torch 2.16 keeps only under private names."""
    module = {"load": "torch.jit._serialization", "trace": "torch.jit._trace"}[name]
    return getattr(imported_torch().jit, name, None) or find(module, name, "exporting a TorchScript model")


def wrap_script_loaders(wrap: Callable[[Any, int], Any]) -> None:
    """Replace each native loader of TorchScript files with `wrap(loader, position of its path argument)`.

    The public functions are wrapped as well, so a file is seen even if they call other private ones.
    """
    torch = imported_torch()
    for owner, name, position in (
        (torch._C, "import_ir_module", 1),
        (torch._C, "_load_jit_module_from_file", 0),
        (torch._C, "_load_for_lite_interpreter", 0),
        (torch.jit, "load", 0),
        (torch.jit, "jit_module_from_flatbuffer", 0),
    ):
        if hasattr(owner, name):
            setattr(owner, name, wrap(getattr(owner, name), position))
