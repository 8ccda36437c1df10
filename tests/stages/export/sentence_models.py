"""Tiny sentence-transformers models, in each layout."""

import json

from tests.stages.tflite.tiny import WORDS

MODES = ["lasttoken", "cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean"]
SIZES = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
OLD = "sentence_transformers.models."


def save_encoder(folder, kind="BertModel", seed=0, **settings):
    import torch
    import transformers

    kind = getattr(transformers, kind)
    torch.manual_seed(seed)
    settings = settings or SIZES | {"max_position_embeddings": 40, "initializer_range": 0.5}
    kind(kind.config_class(vocab_size=len(WORDS), **settings)).save_pretrained(folder)
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    transformers.BertTokenizer(vocabulary, do_lower_case=False).save_pretrained(folder)


def save_new(folder, seed=0):
    """A model with every pooling mode and every later module, as the library saves it."""
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    save_encoder(folder, seed=seed)
    layers = [
        modules.Transformer(str(folder), max_seq_length=12),
        modules.Pooling(8, MODES),
        modules.Dense(48, 16),
        modules.Dropout(),
        modules.Dense(16, 6, bias=False, activation_function=torch.nn.GELU(), use_residual=True),
        modules.LayerNorm(6),
        modules.Normalize(),
    ]
    SentenceTransformer(modules=layers, truncate_dim=5).save(str(folder), create_model_card=False)


def save_old(folder, inner="", pooling=("mean_tokens", "cls_token"), last="Normalize", **settings):
    """A model as early releases saved it, with flags for the pooling and pickled weights."""
    import torch

    save_encoder(folder / inner)
    entries = {inner: "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "3_Last": last}
    types = [kind if "." in kind else OLD + kind for kind in entries.values()]
    width = 8 * len(pooling)
    write(
        folder,
        {
            "modules.json": [
                {"idx": n, "name": str(n), "path": path, "type": types[n]} for n, path in enumerate(entries)
            ],
            f"{inner or '.'}/sentence_bert_config.json": {"max_seq_length": 9} | settings,
            "1_Pooling/config.json": {"word_embedding_dimension": 8}
            | {f"pooling_mode_{flag}": True for flag in pooling},
            "2_Dense/config.json": {
                "in_features": width,
                "out_features": 4,
                "activation_function": "torch.nn.modules.linear.Identity",
            },
        },
    )
    state = {"linear.weight": torch.randn(4, width), "linear.bias": torch.randn(4)}
    torch.save(state, folder / "2_Dense/pytorch_model.bin")


def save_weighted_layers(folder):
    import torch
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    save_encoder(folder)
    weights = torch.nn.Parameter(torch.tensor([1.0, 3.0]))
    layers = [
        modules.Transformer(str(folder), config_kwargs={"output_hidden_states": True}),
        modules.WeightedLayerPooling(8, 1, 0, weights),
        modules.Pooling(8),
    ]
    SentenceTransformer(modules=layers).save(str(folder), create_model_card=False)


def save_left_padded(folder):
    pooling = ("lasttoken", "weightedmean_tokens", "cls_token", "max_tokens")
    save_old(folder, pooling=pooling, tokenizer_args={"padding_side": "left"})


def write(folder, documents):
    for name, document in documents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(document))
