"""The layout of onnxruntime-genai: a decoder, its tokenizer and `genai_config.json`."""

from collections.abc import Mapping, Sequence
from typing import Any

from modelmake.core.base.errors import StageError
from modelmake.core.worker.job import Job
from modelmake.runtime.decoding import is_cache
from modelmake.stages.package.companions import first_size
from modelmake.stages.package.layout import Layout
from modelmake.stages.package.variants import Part, Variant

_CLIENT = "onnxruntime-genai"
_FILE = "model.onnx"
_REMEDY = 'Export a decoder with task="text-generation-with-past", or use another format.'
_STEP_INPUTS = ("input_ids", "attention_mask", "position_ids")
_CONTEXT_LENGTHS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "context_length")
_UNSTATED_CONTEXT = 2048
# transformers' defaults, for the settings of generation that both have.
_SEARCH = {
    "do_sample": False,
    "length_penalty": 1.0,
    "min_length": 0,
    "num_beams": 1,
    "repetition_penalty": 1.0,
    "temperature": 1.0,
    "top_k": 50,
    "top_p": 1.0,
}


def lay_out(job: Job, name: str, variants: Sequence[Variant]) -> Layout:
    layout = Layout()
    for variant in variants:
        # A folder holds one model.
        folder = f"{variant.precision}/" if len(variants) > 1 else ""
        if len(variant.parts) > 1:
            raise StageError(
                f'"{variant.label}" is an encoder-decoder, and {_CLIENT} takes a decoder alone.\n'
                'Use format="transformers.js" or "optimum".'
            )
        ((part_name, part),) = variant.parts.items()
        decoder = _decoder(variant, part)
        companions = variant.companions
        config = companions.for_client(_CLIENT)
        companions.require_tokenizer(_CLIENT, with_class=True)
        companions.write("genai_config.json", _config(job, variant, part, decoder, config))
        layout.add_graph(variant, part_name, part.files(_FILE, f"{_FILE}.data"), folder)
        layout.add(companions.files, folder)
    return layout


def _decoder(variant: Variant, part: Part) -> dict[str, Any]:
    """The entry `model.decoder`. The sizes come from the graph, since configs spell them in many ways."""
    inputs, outputs = part.inputs, part.outputs
    layers = sum(is_cache(name) and name.endswith(".key") for name in inputs)
    if not layers:
        raise StageError(f'"{variant.label}" has no key-value cache, which {_CLIENT} needs.\n{_REMEDY}')
    cached = [f"{layer}.{kind}" for layer in range(layers) for kind in ("key", "value")]
    past, present = [f"past_key_values.{name}" for name in cached], [f"present.{name}" for name in cached]
    if missing := [name for name in ("input_ids", *past, "logits", *present) if name not in inputs | outputs]:
        raise StageError(f'"{variant.label}" has no "{missing[0]}", which {_CLIENT} needs.\n{_REMEDY}')
    if unknown := [name for name in inputs if name not in (*_STEP_INPUTS, *past)]:
        raise StageError(f'"{variant.label}" takes "{unknown[0]}", which {_CLIENT} cannot give.\n{_REMEDY}')
    shapes = [inputs[name].shape or () for name in past]
    sizes = shapes[0][1::2]
    for name, shape in zip(past, shapes, strict=True):
        if len(shape) != 4 or shape[1::2] != sizes or not all(isinstance(size, int) for size in sizes):
            raise StageError(
                f'the input "{name}" of "{variant.label}" is {inputs[name]}, and {_CLIENT} needs the same '
                "numbers for heads and head_size in every [batch, heads, length, head_size].\n"
                'Use format="transformers.js".'
            )
    return {
        "filename": _FILE,
        "session_options": {"provider_options": []},
        "num_hidden_layers": layers,
        "num_key_value_heads": sizes[0],
        "head_size": sizes[1],
        "inputs": {name: name for name in _STEP_INPUTS if name in inputs}
        | {"past_key_names": "past_key_values.%d.key", "past_value_names": "past_key_values.%d.value"},
        "outputs": {
            "logits": "logits",
            "present_key_names": "present.%d.key",
            "present_value_names": "present.%d.value",
        },
    }


def _config(
    job: Job, variant: Variant, part: Part, decoder: Mapping[str, Any], config: Mapping[str, Any]
) -> dict[str, Any]:
    config = {**config, **(config.get("text_config") or {})}
    generation = variant.companions.parsed("generation_config.json")
    settings = {
        key: value for given in (config, generation) for key, value in given.items() if value is not None
    }
    width = (part.outputs["logits"].shape or (None,))[-1]
    vocabulary = width if isinstance(width, int) else config.get("vocab_size")
    if not vocabulary:
        raise StageError(
            f'the logits of "{variant.label}" have no fixed size.\nGive its config a vocab_size.'
        )
    context = first_size(config, *_CONTEXT_LENGTHS)
    if context is None:
        context = _UNSTATED_CONTEXT
        job.warn(f"the model's config states no context length, so genai_config.json has {context}")
    ends = settings.get("eos_token_id", [])
    ends = ends if isinstance(ends, list) else [ends]
    if not ends:
        raise StageError(
            f'"{variant.label}" has no eos_token_id, which {_CLIENT} needs.\n'
            "Set it in generation_config.json."
        )
    sizes = {
        "hidden_size": first_size(config, "hidden_size", "n_embd", "d_model"),
        "num_attention_heads": first_size(config, "num_attention_heads", "n_head", "n_heads", "num_heads"),
    }
    model = {
        # The other types stand for graphs of genai's own builder.
        "type": "decoder",
        "vocab_size": vocabulary,
        "context_length": context,
        "bos_token_id": settings.get("bos_token_id", ends[0]),
        "eos_token_id": ends if len(ends) > 1 else ends[0],
        "pad_token_id": settings.get("pad_token_id", ends[0]),
        "decoder": {**decoder, **{key: size for key, size in sizes.items() if size}},
    }
    search = {key: settings.get(key, default) for key, default in _SEARCH.items()}
    # One buffer for the past and the present is for GroupQueryAttention alone.
    return {"model": model, "search": search | {"max_length": context, "past_present_share_buffer": False}}
