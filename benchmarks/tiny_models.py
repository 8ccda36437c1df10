"""Makes a tiny model with random weights of any text architecture that transformers has."""

from collections.abc import Mapping
from typing import Any

import torch
import transformers

VOCABULARY = 128
_MOST_WEIGHTS = 30_000_000

# Each size, with the names that configs have for it.
_SIZES = {
    32: """hidden_size d_model n_embd dim embed_dim embedding_size word_embed_proj_dim emb_dim dim_model
        input_embedding_size output_embedding_size cross_attention_hidden_size""",
    48: """intermediate_size d_ff ffn_dim n_inner encoder_ffn_dim decoder_ffn_dim dff ffn_hidden_size dim_ff
        moe_intermediate_size shared_expert_intermediate_size intermediate_size_mlp shared_intermediate_size
        expert_ffn_hidden_size dense_intermediate_size moe_shared_expert_intermediate_size""",
    4: """num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers num_decoder_layers
        num_encoder_layers num_attention_heads num_heads n_head n_heads encoder_attention_heads
        decoder_attention_heads num_encoder_attention_heads num_decoder_attention_heads num_experts
        num_local_experts n_routed_experts moe_num_experts rotary_dim qk_rope_head_dim qk_nope_head_dim
        zero_expert_num""",
    2: "num_key_value_heads num_experts_per_tok moe_k moe_topk top_k_experts num_global_key_value_heads",
    1: "n_group topk_group first_k_dense_replace n_shared_experts",
    0: "num_kv_shared_layers",
    8: """head_dim d_kv dim_head v_head_dim kv_channels global_head_dim hidden_size_per_layer_input
        laurel_rank attention_head_dim""",
    16: "kv_lora_rank q_lora_rank",
    12: "sliding_window attention_chunk_size window_size",
    64: "max_position_embeddings n_positions max_seq_len n_ctx",
    VOCABULARY: """vocab_size decoder_vocab_size src_vocab_size tgt_vocab_size vocab_size_per_layer_input
        encoder_vocab_size""",
}
_SETTINGS: dict[str, Any] = {name: size for size, names in _SIZES.items() for name in names.split()} | {
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 1,
    # With the usual, small weights, attention would be even and the positions would hardly count.
    "initializer_range": 0.2,
    "init_std": 0.2,
}
# Where a config has none of these, it stays so.
_OPTIONAL = {
    "sliding_window",
    "attention_chunk_size",
    "rotary_dim",
    "kv_lora_rank",
    "hidden_size_per_layer_input",
}


def tiny_model(model_type: str, *, is_encoder_decoder: bool = False, **settings: Any) -> Any:
    """A model for generation, in eval mode. `settings` go into its config."""
    kind = transformers.CONFIG_MAPPING[model_type]
    shrunk = _shrunk(kind())
    if not is_encoder_decoder and hasattr(kind(), "is_decoder"):
        shrunk["is_decoder"] = True
    config = kind(**shrunk | settings)
    auto = transformers.AutoModelForSeq2SeqLM if is_encoder_decoder else transformers.AutoModelForCausalLM
    with torch.device("meta"):
        if (count := auto.from_config(config).num_parameters()) > _MOST_WEIGHTS:
            raise ValueError(f"it still has {count:,} weights")
    torch.manual_seed(0)
    model = auto.from_config(config, dtype=torch.float32).eval()
    with torch.no_grad():
        # Biases start at 0 and the scales of norms at 1, which would hide one that is lost or misplaced.
        for weight in (weight for weight in model.parameters() if weight.ndim == 1):
            weight += 0.1 * torch.randn_like(weight)
    return model


def _shrunk(config: Any) -> dict[str, Any]:
    stored: Mapping[str, Any] = config.to_dict()
    settings = {
        name: size
        for name, size in _SETTINGS.items()
        if name in stored
        and isinstance(stored[name], int | float | None)
        and (stored[name] or name not in _OPTIONAL)
    }
    if config.is_encoder_decoder:
        settings["decoder_start_token_id"] = 1
    if "attention_types" in stored:
        settings["attention_types"] = [[["global", "local"], 2]]
    if "kv_lora_rank" in settings:
        # Latent attention has a key for every head, and its own sizes for them.
        settings = {name: size for name, size in settings.items() if name != "head_dim"}
        settings["num_key_value_heads"] = 4
    for name in config.sub_configs:
        if isinstance(inner := getattr(config, name, None), transformers.PreTrainedConfig):
            settings[name] = _shrunk(inner) | ({"model_type": inner.model_type} if inner.model_type else {})
    return settings
