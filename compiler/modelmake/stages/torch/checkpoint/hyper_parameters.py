"""The constructor's arguments that Lightning saves in a checkpoint, which stand in for a missing `config`.

Each is a member of its own in the checkpoint's `versions`, so a model depends only on those that it takes.
"""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from modelmake.core.base.errors import StageError
from modelmake.core.worker.job import Job
from modelmake.stage_args.export import Checkpoint
from modelmake.stages.torch.checkpoint.encoding import decode_plain, encode
from modelmake.stages.torch.checkpoint.tensor import Unreadable

_SAVED = "hyper_parameters"
_HOLDER = "hparams_name"
"""The one argument that held them all, if the model saved a dict or a namespace."""
_OBJECT = "object"
"""Stands for a value that only pickled code could make."""


def saved_in(checkpoint: Any) -> dict[str, Any]:
    """The members for a checkpoint as it was read. Most checkpoints have none."""
    if not isinstance(checkpoint, Mapping) or checkpoint.get(_SAVED) is None:
        return {}
    saved, holder = checkpoint[_SAVED], checkpoint.get(_HOLDER)
    if not isinstance(saved, Mapping):
        return {_SAVED: _OBJECT}
    # Lightning's command line adds entries of its own, whose names start with an underscore.
    values = {key: value for key, value in saved.items() if isinstance(key, str) and key[:1] != "_"}
    return {
        _SAVED: sorted(values),
        _HOLDER: holder if isinstance(holder, str) else None,
        **{f"{_SAVED}.{key}": _encoded(value) for key, value in values.items()},
    }


def arguments_for(
    job: Job, checkpoint: Checkpoint, factory: Callable[..., Any], signature: inspect.Signature
) -> dict[str, Any]:
    """The saved arguments that `factory` takes, as Lightning's `load_from_checkpoint` would give them."""

    def member(name: str) -> Any:
        job.consult(checkpoint.versions, name, why=f"with no config, the model is made from its {_SAVED}")
        return checkpoint.versions.data.get(name)

    parameters = signature.parameters.values()
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    # Any other factory hands its **kwargs on to code that knows nothing of the trainer's settings.
    takes_all = hasattr(factory, "save_hyperparameters") and any(p.kind == p.VAR_KEYWORD for p in parameters)
    if not (named or takes_all):
        return {}
    keys = member(_SAVED)
    holder = member(_HOLDER) if keys else None
    found: dict[str, Any]
    if keys == _OBJECT:
        found = dict.fromkeys(named, _OBJECT)
    else:
        taken = (key for key in keys or () if takes_all or key in named or holder in named)
        found = {key: member(f"{_SAVED}.{key}") for key in taken}
    lost = [key for key, value in found.items() if value == _OBJECT]
    values = {key: decode_plain(value) for key, value in found.items() if key not in lost}
    if holder in named:
        lost, values = ([holder], {}) if lost else ([], {holder: values})
    problem = f"hold objects that are not loaded, for {', '.join(lost)}"
    if any(key in named and named[key].default is inspect.Parameter.empty for key in lost):
        raise StageError(
            f"the {_SAVED} of {checkpoint.label} {problem}.\n"
            "Give the model's arguments as config=, or name a function that makes it."
        )
    if lost:
        job.warn(f"the checkpoint's {_SAVED} {problem}, so the model's defaults are used: give config=")
    return values


def _encoded(value: Any) -> Any:
    tensors: dict[str, Any] = {}
    try:
        encoded = encode(value, _SAVED, tensors)
    except Unreadable:
        return _OBJECT
    return _OBJECT if tensors or _holds_a_module(value) else encoded


def _holds_a_module(value: Any) -> bool:
    """Whether a value holds a module, which a trusted checkpoint gives as a state dict that may be empty."""
    if isinstance(value, Mapping):
        return bool(getattr(value, "_metadata", None)) or any(map(_holds_a_module, value.values()))
    return isinstance(value, list | tuple) and any(map(_holds_a_module, value))
