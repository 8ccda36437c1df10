"""Reads what `SentenceTransformer.encode` does before and after the encoder, or says why it cannot."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from modelmake.core.base.errors import StageError
from modelmake.core.store.bundle import StoredFile
from modelmake.stages.torch.checkpoint import USUAL_NAMES
from modelmake.stages.torch.pretrained import saved_class_name
from modelmake.stages.torch.pretrained.folder import Folder
from modelmake.stages.torch.pretrained.sentences.layout import (
    EMBEDDING,
    ENCODER_SETTINGS,
    MODULES,
    SETTINGS,
    TOKENS,
    Module,
    listed_modules,
)

_OWN_TYPE = "SentenceTransformer"
# Releases before 6 had a flag for each mode, and joined them in this order.
_POOLING_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
_WEIGHTED = ("Dense", "LayerNorm", "WeightedLayerPooling")
# These say how to load the encoder, and not what it computes.
_LOADING = {"add_pooling_layer", "attn_implementation", "device_map", "dtype", "torch_dtype"}
_REMEDY = (
    'Export the encoder alone with task="feature-extraction", or a module of your own that wraps it all.'
)


@dataclass
class Pipeline:
    modules: list[dict[str, Any]]
    """What follows the encoder: each module's `kind`, and the arguments of its class in `head.py`."""
    config: dict[str, Any] = field(default_factory=dict)
    """The entries that take the place of those in config.json."""
    tokenizer: dict[str, Any] = field(default_factory=dict)
    """The same for tokenizer_config.json."""
    is_lower_case: bool = False
    takes_chat_template: bool = True
    settings: dict[str, StoredFile] = field(default_factory=dict)
    """The files that sentence-transformers reads beside an exported encoder, other than weights."""
    weights: dict[int, tuple[str, StoredFile]] = field(default_factory=dict)
    """The name and the content of each file of weights, by its module's place in `modules`."""
    warnings: list[str] = field(default_factory=list)


def embeds_sentences(folder: Folder) -> bool:
    """Whether this is a model for `SentenceTransformer`, and not for another of the library's classes."""
    return MODULES in folder.names and folder.parsed(SETTINGS).get("model_type", _OWN_TYPE) == _OWN_TYPE


def encoder_folder(folder: Folder) -> Folder:
    """The folder with the encoder's own files. Early releases kept them in a subfolder."""
    return folder.subfolder(_modules(folder)[0].folder) if MODULES in folder.names else folder


def read_pipeline(folder: Folder, config: Mapping[str, Any]) -> Pipeline:
    """The pipeline that `folder` describes, for an encoder with that `config`."""
    if MODULES not in folder.names:
        saved = saved_class_name(config)
        is_causal = saved.endswith("ForCausalLM") and config.get("is_causal", True)
        return Pipeline([{"kind": "Pooling", "modes": ["lasttoken" if is_causal else "mean"]}])
    encoder, *rest = _modules(folder)
    pipeline = Pipeline([])
    _read_encoder(pipeline, folder.subfolder(encoder.folder))
    for module in rest:
        _read_module(pipeline, module, folder)
    _require_order(pipeline, folder.label)
    settings = folder.parsed(SETTINGS)
    if size := settings.get("truncate_dim"):
        pipeline.modules.append({"kind": "Truncate", "size": size})
    _read_prompts(pipeline, settings, folder, rest)
    if SETTINGS in folder.names:
        pipeline.settings[SETTINGS] = folder.stored(SETTINGS)
    entries = json.loads(folder.read(MODULES))
    entries[0]["path"] = ""
    pipeline.settings[MODULES] = folder.store.put(json.dumps(entries, indent=2).encode())
    return pipeline


def _modules(folder: Folder) -> list[Module]:
    if not embeds_sentences(folder):
        kind = folder.parsed(SETTINGS)["model_type"]
        raise StageError(f"{folder.label} is a {kind}, which gives no sentence embedding.\nLeave task= out.")
    modules = listed_modules(folder.read(MODULES), folder.label)
    if modules[0].kind != "Transformer":
        raise StageError(
            f"{folder.label} starts with the module {modules[0].kind}, which cannot be exported.\n"
            "Only a Transformer can. Export a module of your own that wraps this model."
        )
    return modules


def _read_encoder(pipeline: Pipeline, folder: Folder) -> None:
    name = next(filter(ENCODER_SETTINGS.fullmatch, folder.names), "")
    settings = folder.parsed(name)

    def arguments(old_name: str, new_name: str) -> dict[str, Any]:
        saved = settings.get(old_name) or settings.get(new_name) or {}
        return {key: value for key, value in saved.items() if key != "trust_remote_code"}

    model = arguments("model_args", "model_kwargs")
    tokenizer = arguments("tokenizer_args", "processor_kwargs")
    config = arguments("config_args", "config_kwargs")
    modalities = settings.get("modality_config") or {}
    text = modalities.get("message", modalities.get("text", {}))
    usual = {
        "transformer_task": "feature-extraction",
        "module_output_name": TOKENS,
        "tokenizer_name_or_path": None,
        "method": "forward",
        "method_output_name": "last_hidden_state",
    }
    given = settings | text
    unusual = {key: given[key] for key in usual if given.get(key, usual[key]) != usual[key]}
    unusual |= {key: model[key] for key in model if key not in _LOADING}
    if unusual:
        key, value = next(iter(unusual.items()))
        raise StageError(f"{folder.label}/{name} has {key}={value!r}, which cannot be followed.\n{_REMEDY}")
    processing = settings.get("processing_kwargs") or {}
    options = {**processing.get("common", {}), **processing.get("text", {})}
    length = (
        options.pop("max_length", None) or tokenizer.get("model_max_length") or settings.get("max_seq_length")
    )
    if options:
        pipeline.warnings.append(f"encode calls the tokenizer with {json.dumps(options)}; do the same")
    pipeline.config = config
    pipeline.tokenizer = tokenizer | ({"model_max_length": length} if length else {})
    pipeline.is_lower_case = bool(settings.get("do_lower_case"))
    pipeline.takes_chat_template = "message" in modalities
    if name:
        pipeline.settings[name] = folder.stored(name)


def _read_module(pipeline: Pipeline, module: Module, outer: Folder) -> None:
    folder = outer.subfolder(module.folder)
    settings = folder.parsed("config.json") if module.folder else {}
    try:
        arguments = _arguments(module.kind, settings, outer.label)
    except KeyError as error:
        raise StageError(
            f"{folder.label} has no config.json with the entry {error}, which {module.kind} needs.\n"
            "Copy the whole model, with its subfolders."
        ) from error
    if settings:
        pipeline.settings[f"{module.folder}config.json"] = folder.stored("config.json")
    if module.kind in _WEIGHTED:
        if not (name := next((name for name in USUAL_NAMES if name in folder.names), None)):
            raise StageError(
                f"{folder.label} has no weights for its {module.kind}.\n"
                "Copy the whole model, with its subfolders."
            )
        pipeline.weights[len(pipeline.modules)] = (module.folder + name, folder.stored(name))
    pipeline.modules.append({"kind": module.kind, **arguments})


def _arguments(kind: str, settings: Mapping[str, Any], label: str) -> dict[str, Any]:
    reads = settings.get("module_input_name", EMBEDDING)
    names = {"reads": reads, "writes": settings.get("module_output_name") or reads}
    match kind:
        case "Pooling":
            return {"modes": _pooling_modes(settings, label)}
        case "Dense":
            return names | {
                "sizes": [settings["in_features"], settings["out_features"]],
                "has_bias": settings.get("bias", True),
                "activation": settings.get("activation_function", "torch.nn.Tanh"),
                "has_residual": settings.get("use_residual", False),
            }
        case "Normalize":
            return names
        case "LayerNorm":
            return {"size": settings["dimension"]}
        case "WeightedLayerPooling":
            return {"first": settings.get("layer_start", 4), "last": settings.get("num_hidden_layers", 12)}
        case "Dropout":
            return {}
    raise StageError(f"{label} has the module {kind}, which cannot be exported.\n{_REMEDY}")


def _pooling_modes(settings: Mapping[str, Any], label: str) -> list[str]:
    if not settings:
        raise KeyError("pooling_mode")
    flagged = [mode for mode, flag in _POOLING_FLAGS.items() if settings.get(f"pooling_mode_{flag}")]
    given = settings.get("pooling_mode") or flagged or "mean"
    modes = [given] if isinstance(given, str) else list(given)
    if unknown := [mode for mode in modes if mode not in _POOLING_FLAGS]:
        raise StageError(f'{label} has the pooling mode "{unknown[0]}", which cannot be exported.\n{_REMEDY}')
    return modes


def _require_order(pipeline: Pipeline, label: str) -> None:
    """Refuse a pipeline in which a module lacks what it reads, or none makes the embedding."""
    made = {TOKENS}
    for module in pipeline.modules:
        reads = module.get("reads", EMBEDDING if module["kind"] == "LayerNorm" else TOKENS)
        if reads not in made:
            raise StageError(f'{label}: its {module["kind"]} reads "{reads}", which nothing made.\n{_REMEDY}')
        made.add(EMBEDDING if module["kind"] == "Pooling" else module.get("writes", TOKENS))
    if not any(module["kind"] == "Pooling" for module in pipeline.modules):
        raise StageError(f"{label} has no Pooling module, so it gives no sentence embedding.\n{_REMEDY}")


def _read_prompts(
    pipeline: Pipeline, settings: Mapping[str, Any], folder: Folder, modules: list[Module]
) -> None:
    """Warn of a prompt, which the caller must add. Refuse one that the pooling would have to skip."""
    prompts = settings.get("prompts") or {}
    default = prompts.get(settings.get("default_prompt_name"))
    poolings = [folder.subfolder(module.folder) for module in modules if module.kind == "Pooling"]
    skips_prompts = not all(each.parsed("config.json").get("include_prompt", True) for each in poolings)
    if default and skips_prompts:
        raise StageError(
            f"{folder.label} has a Pooling with include_prompt=False, and the graph cannot tell where its "
            f"default prompt ends.\n{_REMEDY}"
        )
    if default:
        pipeline.warnings.append(
            f"encode puts the prompt {json.dumps(default)} before each text; do the same"
        )
    elif skips_prompts:
        pipeline.warnings.append(
            "the graph pools every token, so it equals encode only where no prompt is given"
        )
