"""Picks the class of a transformers model, and loads it with `from_pretrained`."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
import transformers
import transformers.modeling_utils  # `transformers` is lazy. A fork server loads these once for all workers.
import transformers.models.auto.modeling_auto
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from modelmake.core.base.errors import StageError, suggest
from modelmake.core.worker.job import Job
from modelmake.stage_args.export import AUTO_CLASSES, Checkpoint, PretrainedSource
from modelmake.stages import torch_private
from modelmake.stages.torch.messages import listed
from modelmake.stages.torch.state_dict import misfit, prefix_for, read_state, require_a_fit
from modelmake.stages.torch.tensors import torch_dtype
from modelmake.stages.torch.weight_tracker import WeightTracker, watched

# Tensors that pretraining leaves in a checkpoint, and no task uses.
_LEFT_OVER = re.compile(r"pooler\.|seq_relationship|position_ids$|masked_bias$")

torch_private.preload_checkpoint_conversions()


def load_pretrained(
    job: Job, source: PretrainedSource, tracker: WeightTracker | None
) -> tuple[torch.nn.Module, list[str]]:
    """The model, and the names of its weights that the checkpoint lacks."""
    checkpoint, needs = source.checkpoint, source.architecture.data
    source = source.replace(task=source.task or needs.get("task"))
    supplied = set(needs.get("supplied", ()))
    transformers.utils.logging.disable_progress_bar()
    # transformers imports a model's own code from a copy. In its usual cache, that would be a hidden input.
    transformers.dynamic_module_utils.HF_MODULES_CACHE = str(job.scratch / "modules")
    folder = job.scratch / "architecture"
    job.store.extract(source.architecture.files, folder)
    config = _config(folder, source)
    config.example_image_size = source.architecture.data["image_size"]

    def load(kind: Any) -> tuple[Any, dict[str, Any]]:
        prefix, dtype = _prefix(job, kind, config, checkpoint), source.dtype or "float32"
        state = read_state(job, checkpoint, prefix, tracker, in_float32=dtype == "float32")
        with watched(tracker):
            model, report = kind.from_pretrained(
                None,
                config=config,
                state_dict=state,
                dtype=torch_dtype(dtype),
                ignore_mismatched_sizes=True,
                output_loading_info=True,
            )
            _untie(model, needs.get("untied", ()))
        # An adapter's own tensors take the place of these.
        report["missing_keys"] = set(report["missing_keys"]) - supplied
        report["mismatched_keys"] = [entry for entry in report["mismatched_keys"] if entry[0] not in supplied]
        _drop_untrained_pooler(model, report)
        # transformers skips entries without naming them. None was lost if each weight has its origin.
        weights = model.state_dict(keep_vars=True)
        loaded = weights.keys() - report["missing_keys"] - supplied
        if tracker and all(tracker.origin(weights[name]) for name in loaded):
            tracker.pass_over(state)
        return model, report

    model, report = load(_class(config, source.task, folder, source.trust_remote_code))
    missing = report["missing_keys"]
    if missing and source.task is None and source.has_own_weights and not _in_body(model, missing):
        job.warn(f"the checkpoint lacks the head of {type(model).__name__}, so its features are exported")
        model, report = load(_class(config, "feature-extraction", folder, source.trust_remote_code))
    _check(job, model, report, checkpoint, source)
    return model, sorted({*report["missing_keys"], *supplied})


def _config(folder: Path, source: PretrainedSource) -> Any:
    stored, _ = transformers.PreTrainedConfig.get_config_dict(folder)
    if stored.get("model_type") not in transformers.CONFIG_MAPPING:
        if "auto_map" not in stored:
            raise StageError(
                f"transformers {transformers.__version__} has no model type {stored.get('model_type')!r}.\n"
                'Upgrade it, or name the class yourself: model="file.py:Name".'
            )
        if not source.trust_remote_code:
            raise StageError(
                "the model comes with code of its own.\nRead it, then set trust_remote_code=True."
            )
    config, unused = transformers.AutoConfig.from_pretrained(
        folder, trust_remote_code=source.trust_remote_code, return_unused_kwargs=True, **(source.config or {})
    )
    if stray := sorted(unused.keys() & (source.config or {}).keys()):
        raise StageError(
            f'config has "{stray[0]}", which {type(config).__name__} lacks.{suggest(stray[0], vars(config))}'
        )
    config.use_cache, config.return_dict = False, True
    return config


def _class(config: Any, task: str | None, folder: Path, trust_remote_code: bool) -> Any:
    """The class for `task`, or else the one that the checkpoint was saved from."""
    saved = (config.architectures or [""])[0]
    remote = getattr(config, "auto_map", {}) if trust_remote_code else {}
    if task is None and "PreTraining" not in saved:
        for reference in remote.values():
            if str(reference).endswith(f".{saved}"):
                return get_class_from_dynamic_module(reference, folder)
        if saved and hasattr(transformers, saved):
            return getattr(transformers, saved)
    auto = AUTO_CLASSES[task or "feature-extraction"]
    if auto in remote:
        return get_class_from_dynamic_module(remote[auto], folder)
    mappings = {
        name: torch_private.classes_by_config(getattr(transformers, kind))
        for name, kind in AUTO_CLASSES.items()
    }
    mapping = mappings[task or "feature-extraction"]
    if type(config) not in mapping:
        tasks = ", ".join(name for name, known in mappings.items() if type(config) in known)
        raise StageError(f'a {config.model_type} model has no task "{task}".\nIt has: {tasks or "none"}.')
    kinds = mapping[type(config)]
    return next((k for k in kinds if k.__name__ == saved), kinds[0]) if isinstance(kinds, tuple) else kinds


def _prefix(job: Job, kind: Any, config: Any, checkpoint: Checkpoint) -> str:
    """transformers adds and drops the body's own prefix itself, but knows no trainer's wrappers."""
    body = f"{kind.base_model_prefix}."
    if body != "model." and any(name.startswith(body) for name in checkpoint.skeleton.data):
        return ""
    with torch.device("meta"):
        expected = kind(config).state_dict()
    tops = {name.removeprefix(part).partition(".")[0] for name in expected for part in ("", body)}
    if any(
        name.partition(".")[0] in tops and not name.startswith(body * 2) for name in checkpoint.skeleton.data
    ):
        return ""
    return prefix_for(job, checkpoint, expected)


def _untie(model: torch.nn.Module, names: Collection[str]) -> None:
    """Give each of these weights a tensor of its own, since an adapter changes it and not its ties."""
    for name in names:
        weights = dict(model.named_parameters(remove_duplicate=False))
        if sum(weight is weights.get(name) for weight in weights.values()) > 1:
            owner, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(owner), attribute, torch.nn.Parameter(weights[name].detach().clone()))


def _drop_untrained_pooler(model: Any, report: dict[str, Any]) -> None:
    """Remove a pooler whose weights the checkpoint lacks, since its output would be random."""
    lacking = {name for name in report["missing_keys"] if name.startswith("pooler.")}
    if lacking:
        model.pooler = None
        report["missing_keys"] = set(report["missing_keys"]) - lacking


def _in_body(model: Any, names: Collection[str]) -> list[str]:
    parts = tuple(f"{name}." for name, _ in model.base_model.named_children())
    return [name for name in names if name.startswith((f"{model.base_model_prefix}.", *parts))]


def _unnumbered(model: Any, name: str) -> str:
    return re.sub(r"\d+", "", name.removeprefix(f"{model.base_model_prefix}."))


def _check(
    job: Job, model: Any, report: dict[str, Any], checkpoint: Checkpoint, source: PretrainedSource
) -> None:
    """transformers itself only logs these, and fills the gaps at random."""
    strict, missing = checkpoint.strict, sorted(report["missing_keys"])
    unexpected = sorted(name for name in report["unexpected_keys"] if not _LEFT_OVER.search(name))
    if source.task or source.has_own_weights:
        # The rest is the head of another task.
        unexpected = _in_body(model, unexpected)
    if source.has_own_weights:
        # Published checkpoints carry all sorts of strays. Only more layers mean that the config is wrong.
        own = {_unnumbered(model, name) for name in model.state_dict()}
        if strays := [name for name in unexpected if _unnumbered(model, name) not in own]:
            job.warn(f"{type(model).__name__} has no use for these weights: {listed(strays)}")
        unexpected = [name for name in unexpected if name not in strays]
    if report["mismatched_keys"] or (strict and (missing or unexpected)):
        lacks_head = missing and source.task and not _in_body(model, missing)
        remedy = (
            f'It was not trained for "{source.task}". Leave task= out, or fine-tune it.'
            if lacks_head
            else None
        )
        gaps = (missing, unexpected) if strict else ([], [])
        raise misfit(checkpoint.label, *gaps, sorted(report["mismatched_keys"]), remedy)
    # Of tied weights, only the first name is sure to be reported as missing.
    weights = [name for name, _ in model.named_parameters()]
    require_a_fit(checkpoint.label, weights, (), missing, sorted(report["unexpected_keys"]))
    if missing:
        job.warn(f"the checkpoint lacks these, which get random values: {listed(missing)}")
