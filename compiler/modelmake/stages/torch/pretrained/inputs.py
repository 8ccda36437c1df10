"""The inputs of a transformers model, with the library's own names and in its order."""

import inspect
from typing import Any

from modelmake.stages.torch.pretrained.sentences.layout import HEAD
from modelmake.stages.torch.signature import Dynamic, Input, Signature


def signature_of(model: Any) -> Signature | None:
    if hasattr(model, HEAD):
        return _of_text_model(model)
    takes_one_text = type(model).__name__.endswith(("Classification", "EncoderModel"))
    if model.config.is_encoder_decoder and not takes_one_text:
        return None
    describe = {"input_ids": _of_text_model, "pixel_values": _of_image_model}.get(model.main_input_name)
    return describe(model) if describe else None


def _of_text_model(model: Any) -> Signature:
    config, parameters = model.config, inspect.signature(model.forward).parameters
    dimensions = {"batch_size": Dynamic(2)}
    if type(model).__name__.endswith("ForMultipleChoice"):
        dimensions["num_choices"] = Dynamic(3)
    longest = _longest_sequence(model)
    dimensions["sequence_length"] = Dynamic(min(16, longest or 16), None, longest)
    wanted = {"input_ids", "attention_mask"}
    if getattr(config, "type_vocab_size", 0) > 1:
        wanted.add("token_type_ids")
    inputs: dict[str, Any] = {
        name: Input(name, "int64", list(dimensions)) for name in parameters if name in wanted
    }
    return Signature((), inputs | ({"use_cache": False} if "use_cache" in parameters else {}), dimensions)


def _longest_sequence(model: Any) -> int | None:
    positions = getattr(model.config, "max_position_embeddings", None)
    if not isinstance(positions, int) or positions < 2:
        return None
    # RoBERTa and its kin count positions from after the padding index.
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return positions if padding is None else positions - int(padding) - 1


def _of_image_model(model: Any) -> Signature:
    """The signature of an image model. Height and width are dynamic if it turns out to take any."""
    config = model.config
    own = getattr(config, "image_size", None) or 224
    sizes = getattr(config, "example_image_size", None) or (
        own if isinstance(own, list | tuple) else (own, own)
    )
    patch = getattr(config, "patch_size", None)
    low = patch if isinstance(patch, int) else None
    sides = {
        name: Dynamic(size, low, is_guess=True) for name, size in zip(("height", "width"), sizes, strict=True)
    }
    pixels = Input("pixel_values", "float32", ["batch_size", getattr(config, "num_channels", 3), *sides])
    return Signature((), {"pixel_values": pixels}, {"batch_size": Dynamic(2), **sides})
