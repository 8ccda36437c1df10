"""What the graph of a model that generates says of itself: the names of its dimensions, and its metadata."""

import onnx

TASK = "modelmake.task"
"""The entry of the metadata that marks a graph as exported for generation."""
FIRST_TOKEN, LAST_TOKEN = "decoder_start_token_id", "eos_token_id"
"""The entries that hold the tokens with which an encoder-decoder starts and ends."""
WINDOW = "sliding_window"
"""The entry that says how far back a token looks, in the layers that have a window."""

BATCH, SEQUENCE, PAST_LENGTH = "batch_size", "sequence_length", "past_sequence_length"
ENCODER_LENGTH, PAST_ENCODER_LENGTH = "encoder_sequence_length", "past_encoder_sequence_length"


def is_generative(model: onnx.ModelProto) -> bool:
    return any(entry.key == TASK for entry in model.metadata_props)
