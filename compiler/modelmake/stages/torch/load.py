"""Loads any kind of PyTorch source as a module with its weights, in eval mode."""

import inspect
import random
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from typing import Any, BinaryIO
from zipfile import BadZipFile, ZipFile

import numpy as np
import torch

from modelmake.core.base.errors import StageError, suggest
from modelmake.core.worker.job import Job
from modelmake.stage_args.export import CodeSource, FileSource, ModelSource, PretrainedSource
from modelmake.stages import torch_private, user_code
from modelmake.stages.file_checks.placeholders import refuse_lfs_pointer
from modelmake.stages.torch.arguments import parameters
from modelmake.stages.torch.checkpoint import hyper_parameters
from modelmake.stages.torch.messages import listed
from modelmake.stages.torch.random_weights import RandomWeights
from modelmake.stages.torch.state_dict import load_weights
from modelmake.stages.torch.tensors import torch_dtype
from modelmake.stages.torch.weight_tracker import WeightTracker, watched

_MODELS = (torch.nn.Module, torch.export.ExportedProgram, torch.jit.ScriptFunction)


class ScriptedFunction(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


def load_module(
    job: Job, source: ModelSource, tracker: WeightTracker | None
) -> tuple[torch.nn.Module, torch.export.ExportedProgram | None]:
    """The module, and the program that it was made from if there is one."""
    with RandomWeights() as watcher:
        module, program, missing = _load(job, source, tracker)
    watcher.warn(job, module, known=missing)
    if source.adapter:
        from modelmake.stages.torch.adapter.peft_model import adapted

        module = adapted(job, module, source.adapter)
    return module, program


def _load(
    job: Job, source: ModelSource, tracker: WeightTracker | None
) -> tuple[torch.nn.Module, torch.export.ExportedProgram | None, Collection[str]]:
    """The module, its program if it has one, and the weights that its checkpoint lacks."""
    # The fused path returns zeros at padded positions, unlike the layers that it stands for.
    torch.backends.mha.set_fastpath_enabled(False)
    _seed()
    checkpoint = source.checkpoint
    if isinstance(source, PretrainedSource):
        from modelmake.stages.torch.pretrained.model import load_pretrained

        module, missing = load_pretrained(job, source, tracker)
        return module, None, missing

    if isinstance(source, CodeSource):
        with tracker.constructing() if tracker else nullcontext():
            made = _from_code(job, source)
    else:
        made = _from_file(source)
    program = made if isinstance(made, torch.export.ExportedProgram) else None
    module = _as_module(made)
    if not getattr(module, "ONNX_EXPORTABLE", True):
        raise StageError(
            f"{type(module).__name__} says that it cannot be exported: its ONNX_EXPORTABLE is False.\n"
            "Use another module, or keep this step outside the ONNX model."
        )
    missing = load_weights(job, module, checkpoint, tracker) if checkpoint else []
    if empty := [name for name, t in (*module.named_parameters(), *module.named_buffers()) if t.is_meta]:
        raise StageError(
            f"these weights are on the meta device, where they hold no values: {listed(empty)}.\n"
            "Make the model on the CPU."
        )
    with watched(tracker):
        # A program's mode was settled when it was exported.
        if program is None:
            module.eval()
        if source.dtype:
            _cast(module, torch_dtype(source.dtype))
    return module, program, missing


def _seed() -> None:
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


def _cast(module: torch.nn.Module, dtype: torch.dtype) -> None:
    """Cast a module's floats to `dtype`. Unlike `module.to(dtype)`, this leaves complex tensors whole."""
    torch_private.replace_tensors(module, lambda t: t.to(dtype) if t.is_floating_point() else t)


def _as_module(made: Any) -> torch.nn.Module:
    if isinstance(made, torch.export.ExportedProgram):
        return made.module()
    if isinstance(made, torch.jit.ScriptFunction):
        return ScriptedFunction(made)
    if isinstance(made, torch.nn.DataParallel):
        return _as_module(made.module)
    module: torch.nn.Module = torch_private.uncompiled(made)
    return module


def _from_code(job: Job, source: CodeSource) -> Any:
    found = user_code.load(source.code)
    config = dict(sorted((source.config or {}).items()))
    if isinstance(found, _MODELS):
        if config:
            raise StageError(
                f"{source.code} is made already, so config has no effect.\nName its class or a factory."
            )
        return found
    if callable(found):
        known = _parameters(found)
        if source.config is None and source.checkpoint:
            config = hyper_parameters.arguments_for(job, source.checkpoint, found, known)
        _check_config(known, source, config)
        _seed()
        found = found(**config)
    if not isinstance(found, _MODELS):
        raise StageError(
            f"{source.code} gives a {type(found).__name__}, not a model.\n"
            "Name an nn.Module's class, an instance, or a function that returns one."
        )
    return found


def _parameters(factory: Callable[..., Any]) -> inspect.Signature:
    # nn.Module's own constructor has *args and **kwargs in its signature, and takes neither.
    is_bare = getattr(factory, "__init__", None) is torch.nn.Module.__init__
    return inspect.Signature() if is_bare else parameters(factory)


def _check_config(known: inspect.Signature, source: CodeSource, config: Mapping[str, Any]) -> None:
    try:
        known.bind_partial(**config)
        known.bind(**config)
    except TypeError as error:
        call = f"{source.code}({', '.join(known.parameters)})"
        if config and source.config is None:
            raise StageError(
                f"{call} does not fit the checkpoint's hyper_parameters: {error}.\n"
                "Give all its keyword arguments as config=."
            ) from error
        stray = [key for key in config if key not in known.parameters]
        raise StageError(
            f"{call} does not fit its config: {error}."
            f"{suggest(stray[0], known.parameters) if stray else ''}\n"
            "The keys of config= are its keyword arguments."
        ) from error


def _from_file(source: FileSource) -> Any:
    path = source.file
    try:
        with ZipFile(path) as archive:
            members = {name.partition("/")[2] or name for name in archive.namelist()}
    except BadZipFile as error:
        refuse_lfs_pointer(path, path.name)
        raise StageError(
            f"{path.name} is truncated, or no .pt2 or TorchScript file.\n"
            "Save it again, or pass it as weights=."
        ) from error
    with path.open("rb") as file:
        if "constants.pkl" in members:
            return torch_private.jit_function("load")(file, map_location="cpu")
        if members & {"archive_format", "serialized_exported_program.json"}:
            return torch.export.load(file)
        if not source.trust_pickle:
            raise StageError(
                f"{path.name} is not a .pt2 or TorchScript file.\n"
                'If it is a state dict, pass it as weights=, with model="file.py:Name". '
                "If it is a whole pickled model that you trust, set trust_pickle=True."
            )
        return _pickled_module(file, path.name)


def _pickled_module(file: BinaryIO, name: str) -> torch.nn.Module:
    """The module in a trusted file. A trainer may save it in a dict, beside its own state."""
    try:
        found = torch.load(file, map_location="cpu", weights_only=False)
    except (ImportError, AttributeError) as error:
        raise StageError(
            f"{name} refers to code that cannot be found: {error}.\n"
            "Install the package that saved it, or make that code importable from the project's folder."
        ) from error
    entries = found if isinstance(found, Mapping) else {"": found}
    modules = {key: value for key, value in entries.items() if isinstance(value, torch.nn.Module)}
    # A loss may be saved beside the model, and is a module too.
    models = {key: module for key, module in modules.items() if list(module.parameters())} or modules
    if not models:
        raise StageError(
            f"{name} holds no model, but a {type(found).__name__}.\n"
            'If that has its state dict, pass the file as weights=, with model="file.py:Name".'
        )
    if len(set(models.values())) > 1:
        raise StageError(
            f"{name} holds {len(models)} models: {listed([repr(key) for key in models])}.\n"
            f'Choose one in a function, with model="file.py:name": '
            f'return torch.load("{name}", weights_only=False)[{next(iter(models))!r}]'
        )
    return next(iter(models.values()))
