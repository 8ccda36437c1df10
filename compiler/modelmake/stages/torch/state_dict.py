"""Fits a stored checkpoint to a module, and loads it the ordinary way."""

import re
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import StoredFile
from modelmake.core.worker.job import Job
from modelmake.stage_args.export import Checkpoint
from modelmake.stages import torch_private
from modelmake.stages.copying import copy_each
from modelmake.stages.onnx.casts import stored_cast
from modelmake.stages.torch.checkpoint import VERSIONS, encoding
from modelmake.stages.torch.checkpoint.contents import below
from modelmake.stages.torch.held_model import HeldModel
from modelmake.stages.torch.messages import listed
from modelmake.stages.torch.tensors import from_store, is_worth_widening
from modelmake.stages.torch.weight_tracker import WeightTracker, watched
from modelmake.stages.torch_private import COMPILED_PREFIX

_WRAPPERS = re.compile(r"((model_)?state(_dict)?\.|module\.|_orig_mod\.|model\.|net\.|weights\.)*")


def read_state(
    job: Job, checkpoint: Checkpoint, prefix: str, tracker: WeightTracker | None, *, in_float32: bool = False
) -> "OrderedDict[str, Any]":
    """The entries under `prefix`, as a state dict. Without a tracker, all their values count.

    Args:
        in_float32: The model casts them to float32, which would take memory. So large ones are cast here.
    """
    entries = below(checkpoint.skeleton.data, prefix)
    is_whole = len(entries) == len(checkpoint.skeleton.data)
    if is_whole and not tracker:
        job.consult(checkpoint.tensors)

    widened = _widened(job, checkpoint, entries.values()) if in_float32 else {}

    def decode(encoded: Mapping[str, Any]) -> Any:
        if "tensor" not in encoded:
            return encoding.decode(encoded, decode)
        name, dtype = encoded["tensor"], encoded["dtype"]
        file = checkpoint.tensors.files[name]
        if is_widened := name in widened:
            file, dtype = widened[name], "float32"
        tensor = from_store(job.store, file, dtype, encoded["shape"])
        if tracker:
            tracker.track(name, tensor, ("float32",) if is_widened else ())
        elif not is_whole:
            job.consult(checkpoint.tensors, name)
        return tensor

    return OrderedDict((name.replace(COMPILED_PREFIX, ""), decode(entry)) for name, entry in entries.items())


def _widened(job: Job, checkpoint: Checkpoint, entries: Iterable[Mapping[str, Any]]) -> dict[str, StoredFile]:
    """The large 16-bit tensors among `entries` in float32, by name."""
    files = checkpoint.tensors.files
    dtypes = {entry["tensor"]: entry["dtype"] for entry in entries if "tensor" in entry}
    sizes = {name: files[name].size for name in dtypes if is_worth_widening(files[name], dtypes[name])}
    return copy_each(lambda name: stored_cast(job.store, files[name], [dtypes[name], "float32"]), sizes)


def prefix_for(job: Job, checkpoint: Checkpoint, expected: Mapping[str, Any]) -> str:
    """The wrappers and prefixes under which the names of `expected` are found."""
    names: Counter[str] = Counter()
    shapes: Counter[str] = Counter()
    wanted = {name.replace(COMPILED_PREFIX, ""): _shape(value) for name, value in expected.items()}
    for name, entry in checkpoint.skeleton.data.items():
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", name))):
            rest = name[start:].replace(COMPILED_PREFIX, "")
            if rest in wanted and not name.startswith(COMPILED_PREFIX, start):
                names[name[:start]] += 1
                shapes[name[:start]] += wanted[rest] in (None, entry.get("shape"))
    if not names:
        return _common_wrappers(checkpoint.skeleton.data)
    scores = {prefix: (names[prefix], shapes[prefix]) for prefix in sorted(names)}
    highest = max(scores.values())
    best = [prefix for prefix, score in scores.items() if score == highest]
    if len(best) > 1 and shapes[best[0]] and not (checkpoint.is_chosen and best[0] == ""):
        choices = "".join(f'\n  weights_key="{prefix.removesuffix(".")}"' for prefix in best)
        raise StageError(f"{checkpoint.label} fits the model in {len(best)} ways. Choose one:{choices}")
    if left := [name for name in checkpoint.skeleton.data if not name.startswith(best[0])]:
        job.warn(f'the weights under "{best[0][:-1]}" are loaded, and these are not: {listed(left)}')
    return best[0]


def load_weights(
    job: Job, module: torch.nn.Module, checkpoint: Checkpoint, tracker: WeightTracker | None
) -> list[str]:
    """Load the checkpoint into `module`, and return the names that it lacks."""
    expected = module.state_dict(keep_vars=True)
    if tracker:
        tracker.prepare_to_load(module)
    if held := HeldModel.saved_as(module, checkpoint.skeleton.data):
        is_plain = held.is_at_top_of(checkpoint.skeleton.data)
        prefix = "" if is_plain else prefix_for(job, checkpoint, held.model.state_dict(keep_vars=True))
        state = _for_held(job, held, checkpoint.label, read_state(job, checkpoint, prefix, tracker), tracker)
    else:
        prefix = prefix_for(job, checkpoint, expected)
        state = _spelled_as(expected, read_state(job, checkpoint, prefix, tracker))
    _fill_tied(state, expected)
    if _may_read_versions(module):
        job.consult(
            checkpoint.versions, VERSIONS, why="the model's own loading code is given its modules' versions"
        )
        versions = below(encoding.decode_plain(checkpoint.versions.data[VERSIONS]), prefix)
        by_module = {name.removesuffix("."): notes for name, notes in versions.items()}
        torch_private.set_module_versions(state, by_module)
    given = {name: _shape(value) for name, value in state.items()}
    try:
        with watched(tracker):
            result = _load(module, state, checkpoint.strict)
    except RuntimeError as error:
        if "in loading state_dict" not in str(error):
            raise
        raise _explained(checkpoint.label, str(error), given, expected) from error
    missing, unexpected = getattr(result, "missing_keys", []), getattr(result, "unexpected_keys", [])
    require_a_fit(checkpoint.label, expected, given, missing, unexpected)
    if tracker:
        tracker.pass_over([state.get(name) for name in unexpected])
    if missing:
        job.warn(f"the checkpoint lacks these, which keep their initial values: {listed(missing)}")
    return missing


def require_a_fit(
    label: str,
    expected: Iterable[str],
    given: Collection[str],
    missing: Collection[str],
    unexpected: Collection[str],
) -> None:
    """Refuse a checkpoint that sets no weight at all, which `strict=False` would let through."""
    # A batch norm supplies its own counter if there is none, and so never reports it as missing.
    weights = {name for name in expected if not name.endswith("num_batches_tracked")}
    if (weights and weights <= set(missing)) or (given and len(unexpected) == len(given)):
        remedy = "No name is shared. Check that these are this model's weights."
        raise misfit(label, missing, unexpected, [], remedy)


def misfit(
    label: str,
    missing: Collection[str],
    unexpected: Collection[str],
    misshapen: Iterable[tuple[str, Iterable[int], Iterable[int]]],
    remedy: str | None = None,
) -> StageError:
    """The error for a checkpoint that does not fit its model.

    `misshapen` has each tensor's name, its shape in the checkpoint and its shape in the model.
    """
    shapes = [
        f"{name} is {list(found)} but the model has {list(wanted)}" for name, found, wanted in misshapen
    ]
    kinds = {"missing": missing, "unexpected": unexpected, "wrong shape": shapes}
    lines = "".join(f"\n  {kind}: {listed(names)}" for kind, names in kinds.items() if names)
    allow = "" if shapes else " strict=False allows missing and unexpected tensors."
    remedy = remedy or f"Check that config and weights belong to this model.{allow}"
    return StageError(f"{label} does not fit the model.{lines}\n{remedy}")


def _load(module: torch.nn.Module, state: Mapping[str, Any], strict: bool) -> Any:
    # An override may take no `strict`, or return nothing, so the default is left to raise.
    return module.load_state_dict(state) if strict else module.load_state_dict(state, strict=False)


def _explained(
    label: str, message: str, given: Mapping[str, list[int] | None], expected: Mapping[str, Any]
) -> StageError:
    """The error for torch's `message`. Its lists are used, since hooks may rename or forgive entries."""
    missing, unexpected = (
        re.findall(r'"([^"]+)"', "".join(re.findall(rf"{kind} key\(s\) in state_dict:.*", message)))
        for kind in ("Missing", "Unexpected")
    )
    misshapen = [
        (name, given[name] or [], _shape(expected[name]) or [])
        for name in re.findall(r"size mismatch for (.+?): copying", message)
        if name in given and name in expected
    ]
    if missing or unexpected or misshapen:
        return misfit(label, missing, unexpected, misshapen)
    return StageError(f"{label} does not fit the model. {message}")


def _spelled_as(expected: Mapping[str, Any], state: "OrderedDict[str, Any]") -> "OrderedDict[str, Any]":
    """Give the entries the model's names, where the model is the one that has a wrapper more."""
    spelling = {name.replace(COMPILED_PREFIX, ""): name for name in expected}
    if not spelling.keys() & state.keys():
        wrappers = _common_wrappers(spelling)
        spelling = {name.removeprefix(wrappers): full for name, full in spelling.items()}
    return OrderedDict((spelling.get(name, name), value) for name, value in state.items())


def _for_held(
    job: Job, held: HeldModel, label: str, state: Mapping[str, Any], tracker: WeightTracker | None
) -> "OrderedDict[str, Any]":
    """Give the entries of a transformers checkpoint the names that they have in the wrapper."""
    converted, kind = held.converted(state, tracker), type(held.model).__name__
    if converted.misshapen or not converted.state:
        lacking = [] if converted.misshapen else list(held.model.state_dict(keep_vars=True))
        remedy = f"Check that these are the weights of its {kind}, and that the config is theirs."
        raise misfit(label, lacking, converted.strays, converted.misshapen, remedy)
    if converted.untied:
        raise StageError(
            f"{label} has different values for weights that the model ties: {listed(converted.untied)}.\n"
            f"Make the {kind} with tie_word_embeddings=False."
        )
    if converted.strays:
        job.warn(f"{kind} has no use for these weights: {listed(converted.strays)}")
    return OrderedDict(converted.state)


def _fill_tied(state: dict[str, Any], expected: Mapping[str, Any]) -> None:
    """Add to `state` the other names of each tied weight, which may be stored under any one of them."""
    ties = defaultdict(list)
    for name, value in expected.items():
        if isinstance(value, torch.Tensor) and _shape(value) is not None and value.layout == torch.strided:
            ties[value.data_ptr() or id(value), value.shape, value.stride()].append(name)
    for names in ties.values():
        if stored := [name for name in names if name in state]:
            state.update({name: state[stored[0]] for name in names if name not in state})


def _may_read_versions(model: torch.nn.Module) -> bool:
    """Whether loading may read the modules' versions, which only some checkpoints of one model have."""
    return any(map(torch_private.has_own_loading_code, model.modules()))


def _common_wrappers(names: Iterable[str]) -> str:
    prefixes = [match[0] for name in names if (match := _WRAPPERS.match(name))]
    shortest = min(prefixes, key=len, default="")
    return shortest if all(prefix.startswith(shortest) for prefix in prefixes) else ""


def _shape(value: object) -> list[int] | None:
    has_shape = isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value)
    return list(value.shape) if has_shape else None  # type: ignore[attr-defined]
