"""The layout of transformers.js: the model's files, and each variant's graphs in `onnx/`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from modelmake.core.base.errors import StageError
from modelmake.core.worker.job import Job
from modelmake.runtime.decoding import is_cache
from modelmake.stages.package.companions import CONFIG, PREPROCESSOR_CONFIG
from modelmake.stages.package.layout import Layout
from modelmake.stages.package.variants import Variant

_CLIENT = "transformers.js"
_SETTINGS = "transformers.js_config"
# These settings describe the files of whoever published the model before.
_OF_OTHER_FILES = ("dtype", "kv_cache_dtype", "use_external_data_format", "device_config")
_GENERATIVE = re.compile(r"ForCausalLM|LMHeadModel|ForConditionalGeneration")


def lay_out(job: Job, name: str, variants: Sequence[Variant]) -> Layout:
    layout, external = Layout(), {}
    for variant in variants:
        _require_loadable(variant)
        for part_name, part in variant.parts.items():
            file = f"{part_name}{variant.suffix}.onnx"
            layout.add_graph(variant, part_name, files := part.files(file, f"{file}_data"), "onnx/")
            if len(files) > 1:
                external[file] = 1
    companions = variants[0].companions
    config = companions.for_client(_CLIENT)
    inputs = {name for part in variants[0].parts.values() for name in part.inputs}
    if "input_ids" in inputs:
        companions.require_tokenizer(_CLIENT)
        companions.inline_chat_template()
    companions.unnest_preprocessor()
    _warn_of_gaps(job, variants[0], config, inputs)

    settings = {k: v for k, v in (config.get(_SETTINGS) or {}).items() if k not in _OF_OTHER_FILES}
    # Its own default is fp32 in Node and q8 in a browser, whether or not there is such a file.
    if not layout.graphs.keys() >= {"fp32", "q8"}:
        settings["dtype"] = "fp32" if "fp32" in layout.graphs else variants[0].precision
    if external:
        settings["use_external_data_format"] = external
    companions.write(CONFIG, config | {_SETTINGS: settings})
    layout.add(companions.files)
    return layout


def _require_loadable(variant: Variant) -> None:
    if variant.precision == "bf16":
        raise StageError(
            f'"{variant.label}" is in bfloat16, which {_CLIENT} does not have.\n'
            "Export it in float32 or float16."
        )
    for spec in (spec for part in variant.parts.values() for spec in part.inputs.values()):
        batch = spec.shape[0] if spec.shape else None
        if is_cache(spec.name) and not isinstance(batch, int) and batch != "batch_size":
            raise StageError(
                f'the input "{spec.name}" of "{variant.label}" is {spec}, and {_CLIENT} cannot make such a '
                'cache.\nCall its first dimension "batch_size".'
            )


def _warn_of_gaps(job: Job, variant: Variant, config: Mapping[str, Any], inputs: set[str]) -> None:
    has_logits = any("logits" in part.outputs for part in variant.parts.values())
    has_cache = any(is_cache(name) for name in inputs)
    if has_logits and not has_cache and _GENERATIVE.search(" ".join(config.get("architectures") or ())):
        job.warn(
            f"the model has no cache, without which {_CLIENT} cannot generate. Give its export a task= that "
            'ends in "-with-past"'
        )
    needs_preprocessor = inputs & {"pixel_values", "input_features", "input_values"}
    if needs_preprocessor and PREPROCESSOR_CONFIG not in variant.companions.files:
        job.warn(
            f"the model has no {PREPROCESSOR_CONFIG}, which a pipeline of {_CLIENT} needs. Save its "
            "preprocessor in the model's folder"
        )
