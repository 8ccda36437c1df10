"""A small CNN that reads 8×8 handwritten digits. It needs no download."""

from modelmake import export, merge, replace_plugins
from rules._digits_gates import ACCURATE

digits = export(
    "digits",
    model="models/digits.py:Digits",
    config="models/digits.yaml",
    weights="models/digits.safetensors",
    inputs={"input": "float32[batch,1,8,8]"},
    outputs=["logits"],
    gates=[ACCURATE],
)
head = export(
    "digits-head",
    model="models/head.py:TopK",
    config={"k": 1},
    inputs={"logits": "float32[batch,10]"},
    outputs=["scores", "labels"],
)
pipeline = merge("digits-pipeline", [digits, head], gates=[ACCURATE])
replace_plugins(
    "digits-fused", pipeline, plugin_dir="models/plugins", include=["quick_gelu"], gates=[ACCURATE]
)
replace_plugins("digits-plugins", pipeline, plugin_dir="models/plugins")
