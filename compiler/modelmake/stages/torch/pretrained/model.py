"""Loads a transformers model with `from_pretrained`, and checks that its checkpoint fits."""

import re
from collections.abc import Collection
from contextlib import suppress
from copy import copy
from typing import Any

import torch
import transformers

# Nearly every model imports these, and this way a fork server does.
from transformers import GenerationMixin, GradientCheckpointingLayer  # noqa: F401

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import Bundle
from modelmake.core.worker.job import Job
from modelmake.stage_args.export import CACHED_TASKS, EMBEDDING_TASK, Checkpoint, PretrainedSource
from modelmake.stages import torch_private
from modelmake.stages.torch.held_model import unnumbered
from modelmake.stages.torch.messages import listed
from modelmake.stages.torch.pretrained.classes import Architecture, is_called_by_rule
from modelmake.stages.torch.pretrained.sentences import head
from modelmake.stages.torch.pretrained.sentences.layout import HEAD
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
    needs = source.architecture.data
    entries = source.checkpoint.skeleton.data
    own = {name: entry for name, entry in entries.items() if not name.startswith(f"{HEAD}.")}
    checkpoint = source.checkpoint.replace(skeleton=Bundle(data=own))
    source = source.replace(task=source.task or needs.get("task"))
    supplied = set(needs.get("supplied", ()))
    transformers.utils.logging.disable_progress_bar()
    architecture = Architecture(job, source.architecture, source.config, source.trust_remote_code)
    config = architecture.config
    config.example_image_size = needs["image_size"]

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
                **_attention(kind, source.task),
            )
            _untie(model, needs.get("untied", ()))
        # An adapter's own tensors take the place of these.
        report["missing_keys"] = set(report["missing_keys"]) - supplied
        report["mismatched_keys"] = [entry for entry in report["mismatched_keys"] if entry[0] not in supplied]
        report["passed_over"] = [name for name in own if not name.startswith(prefix)]
        _drop_untrained_pooler(model, report)
        # transformers skips entries without naming them. None was lost if each weight has its origin.
        weights = model.state_dict(keep_vars=True)
        loaded = weights.keys() - report["missing_keys"] - supplied
        if tracker and all(tracker.origin(weights[name]) for name in loaded):
            tracker.pass_over(state)
        return model, report

    if source.task:
        kind = architecture.class_for(source.task)
    else:
        is_called = is_called_by_rule(source, architecture.default_class(may_generate=False), config)
        kind = architecture.default_class(may_generate=not is_called)
        if is_called and source.has_array_samples and not source.has_own_call and source.takes_cache:
            job.warn(f'its samples make it one graph with no cache: give task="{CACHED_TASKS[1]}"')
        if (
            not (source.takes_cache or is_called)
            and config.is_encoder_decoder
            and architecture.cached_task(kind)
        ):
            raise StageError(
                f"{kind.__name__} is an encoder-decoder, and this format cannot hold its cache.\n"
                "Keep it in ONNX, or declare the inputs= of one graph."
            )
    model, report = load(kind)
    missing = report["missing_keys"]
    if missing and source.task is None and source.has_own_weights and not _in_body(model, missing):
        job.warn(f"the checkpoint lacks the head of {type(model).__name__}, so its features are exported")
        model, report = load(architecture.class_for("feature-extraction"))
    _check(job, model, report, checkpoint, source)
    if source.task is None:
        _warn_of_dropped_head(job, architecture, model, [*report["unexpected_keys"], *report["passed_over"]])
        if source.takes_cache and architecture.cached_task(type(model)) == CACHED_TASKS[0]:
            job.warn(
                "the graph has no key-value cache, so each new token reruns the whole text: "
                f'give task="{CACHED_TASKS[0]}", or task="text-generation" to keep this graph'
            )
    if source.task == EMBEDDING_TASK:
        head.attach(model, _sentence_head(job, source, tracker))
    return model, sorted({*report["missing_keys"], *supplied})


def _attention(kind: Any, task: str | None) -> dict[str, str]:
    """The attention to load with. Encoders like T5's take a view of its result, and trace only if eager."""
    is_such = task == EMBEDDING_TASK and kind.__name__.endswith("EncoderModel")
    return {"attn_implementation": "eager"} if is_such else {}


def _sentence_head(job: Job, source: PretrainedSource, tracker: WeightTracker | None) -> torch.nn.Module:
    """The modules that follow the encoder of a sentence-transformers model, with their weights."""
    modules = head.head_of(source.architecture.data["modules"]).to(torch_dtype(source.dtype or "float32"))
    state = read_state(job, source.checkpoint, f"{HEAD}.", tracker)
    wanted = {name: tensor.shape for name, tensor in modules.state_dict().items()}
    misshapen = [
        (n, state[n].shape, shape) for n, shape in wanted.items() if n in state and state[n].shape != shape
    ]
    if misshapen or wanted.keys() != state.keys():
        missing, unexpected = sorted(wanted.keys() - state.keys()), sorted(state.keys() - wanted.keys())
        remedy = "Check that each module's config.json belongs to its weights."
        raise misfit("a module after the encoder", missing, unexpected, misshapen, remedy)
    with watched(tracker):
        modules.load_state_dict(state)
    return modules


def _warn_of_dropped_head(job: Job, architecture: Architecture, model: Any, unused: Collection[str]) -> None:
    """Name the tasks whose head is in the checkpoint, if the model is exported with none."""
    dropped = {name for name in unused if not _LEFT_OVER.search(name)} - set(_in_body(model, unused))
    if not dropped or model.base_model is not model:
        return
    counts = {}
    for task in architecture.tasks():
        # A config need not suit every head of its architecture.
        with suppress(ValueError, AssertionError), torch.device("meta"):
            counts[task] = len(dropped & architecture.class_for(task)(copy(model.config)).state_dict().keys())
    best = [task for task, count in counts.items() if count and count == max(counts.values())]
    # An encoder's causal class has the same head as its masked one, and was not what it was trained as.
    tasks = [task for task in best if "generation" not in task] or best[-1:]
    if tasks:
        options = " or ".join(f'task="{task}"' for task in tasks)
        job.warn(
            f"the checkpoint's head ({listed(sorted(dropped))}) is left out: "
            f'give {options}, or task="feature-extraction" to keep this graph'
        )


def _prefix(job: Job, kind: Any, config: Any, checkpoint: Checkpoint) -> str:
    """The prefix that a trainer has put before the names. transformers itself handles only the body's."""
    body, names = f"{kind.base_model_prefix}.", checkpoint.skeleton.data
    if body != "model." and any(name.startswith(body) for name in names):
        return ""
    with torch.device("meta"):
        expected = kind(config).state_dict()
    tops = {name.removeprefix(part).partition(".")[0] for name in expected for part in ("", body)}
    if any(name.partition(".")[0] in tops and not name.startswith(body * 2) for name in names):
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


def _check(
    job: Job, model: Any, report: dict[str, Any], checkpoint: Checkpoint, source: PretrainedSource
) -> None:
    """Refuse a checkpoint that does not fit. transformers only logs that, and fills the gaps at random."""
    strict, missing = checkpoint.strict, sorted(report["missing_keys"])
    unexpected = sorted(name for name in report["unexpected_keys"] if not _LEFT_OVER.search(name))
    if source.task or source.has_own_weights:
        # The rest is the head of another task.
        unexpected = _in_body(model, unexpected)
    if source.has_own_weights:
        # Published checkpoints carry all sorts of strays. Only more layers mean that the config is wrong.
        own = {unnumbered(model, name) for name in model.state_dict()}
        if strays := [name for name in unexpected if unnumbered(model, name) not in own]:
            job.warn(f"{type(model).__name__} has no use for these weights: {listed(strays)}")
        unexpected = [name for name in unexpected if unnumbered(model, name) in own]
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
