"""Tiny transformers models, built from their configs."""

import json

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "good", "bad", "film", "what", "is", "it", ","]

_USUAL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
_RELATIVE = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "pooler_hidden_size": 16}
_XLM = {"emb_dim": 16, "n_layers": 2, "n_heads": 2}
SIZES = {
    "albert": _USUAL | {"embedding_size": 8},
    "bert": _USUAL,
    "camembert": _USUAL,
    "convbert": _USUAL | {"embedding_size": 16, "conv_kernel_size": 3},
    "deberta": _USUAL | _RELATIVE,
    "deberta-v2": _USUAL | _RELATIVE | {"position_buckets": 8},
    "distilbert": {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 32},
    "electra": _USUAL | {"embedding_size": 8},
    "flaubert": _XLM,
    "mobilebert": _USUAL | {"embedding_size": 8, "intra_bottleneck_size": 8, "num_feedforward_networks": 2},
    "mpnet": _USUAL,
    "roberta": _USUAL,
    "roformer": _USUAL | {"embedding_size": 16},
    "xlm": _XLM,
    "xlm-roberta": _USUAL,
    "resnet": {"depths": [1, 1], "hidden_sizes": [8, 16], "embedding_size": 4},
}


def save_model(folder, architecture, auto_class="AutoModel"):
    import torch
    import transformers

    text = {} if architecture == "resnet" else {"vocab_size": 50, "max_position_embeddings": 40}
    config = transformers.AutoConfig.for_model(architecture, **SIZES[architecture], **text)
    torch.manual_seed(0)
    model = getattr(transformers, auto_class).from_config(config).eval()
    model.save_pretrained(folder)
    (save_image_processor if architecture == "resnet" else save_tokenizer)(folder)
    return model


def save_tokenizer(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "BertTokenizer"}))


def save_image_processor(folder):
    folder.mkdir(parents=True, exist_ok=True)
    settings = {"image_processor_type": "ViTImageProcessor", "size": {"height": 32, "width": 32}}
    normalized = {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings | normalized))
