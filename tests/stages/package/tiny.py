"""Tiny random models that generate, each with a tokenizer of single bytes."""

import json

import torch
import transformers
from tokenizers import pre_tokenizers

END = "<|endoftext|>"
WHISPER_TOKENS = ["<|startoftranscript|>", "<|notimestamps|>"]
CHAT_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}" + END + "{% endfor %}bot:"
# Only printable letters, so that any tokens decode to a text that tells them apart.
LETTERS = sorted(
    letter for letter in pre_tokenizers.ByteLevel.alphabet() if letter.isascii() or letter == "Ġ"
)
VOCABULARY = {token: number for number, token in enumerate([*LETTERS, END])}
END_ID = VOCABULARY[END]
SIZE = len(VOCABULARY)


def save_llama(folder, seed=0):
    tokenizer = transformers.GPT2Tokenizer(vocab=VOCABULARY, merges=[], pad_token=END)
    tokenizer.chat_template = CHAT_TEMPLATE
    config = transformers.LlamaConfig(
        vocab_size=SIZE,
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=64,
        initializer_range=0.3,
        bos_token_id=END_ID,
        eos_token_id=END_ID,
        pad_token_id=END_ID,
    )
    return _saved(folder, transformers.LlamaForCausalLM, config, tokenizer, seed)


def save_t5(folder):
    tokenizer = transformers.GPT2Tokenizer(vocab=VOCABULARY, merges=[], pad_token=END)
    config = transformers.T5Config(
        vocab_size=SIZE,
        d_model=32,
        d_kv=8,  # Not d_model / num_heads, as in Flan-T5.
        d_ff=32,
        num_layers=1,
        num_heads=2,
        initializer_factor=3.0,
        decoder_start_token_id=0,
        eos_token_id=END_ID,
        pad_token_id=0,
    )
    return _saved(folder, transformers.T5ForConditionalGeneration, config, tokenizer)


def save_whisper(folder):
    """It hears one second."""
    tokenizer = transformers.WhisperTokenizer(vocab=VOCABULARY, merges=[], pad_token=END)
    tokenizer.add_special_tokens({"additional_special_tokens": WHISPER_TOKENS})
    extractor = transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=1)
    config = transformers.WhisperConfig(
        vocab_size=SIZE + 2,
        num_mel_bins=8,
        d_model=32,
        **{f"{side}_{size}": number for side in ("encoder", "decoder") for size, number in _WHISPER.items()},
        max_source_positions=50,
        max_target_positions=32,
        init_std=0.3,
        decoder_start_token_id=SIZE,
        bos_token_id=END_ID,
        eos_token_id=END_ID,
        pad_token_id=END_ID,
        begin_suppress_tokens=None,
    )
    processor = transformers.WhisperProcessor(extractor, tokenizer)
    _saved(folder, transformers.WhisperForConditionalGeneration, config, processor)
    path = folder / "generation_config.json"
    settings = json.loads(path.read_text()) | {"no_timestamps_token_id": SIZE + 1, "is_multilingual": False}
    path.write_text(json.dumps(settings | {"_from_model_config": False}))
    return transformers.WhisperForConditionalGeneration.from_pretrained(folder), processor


_WHISPER = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}


def _saved(folder, kind, config, preprocessor, seed=0):
    torch.manual_seed(seed)
    model = kind(config).eval()
    model.save_pretrained(folder)
    preprocessor.save_pretrained(folder)
    return model, preprocessor
