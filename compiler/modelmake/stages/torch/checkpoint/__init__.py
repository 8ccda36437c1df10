"""Takes a checkpoint apart into its skeleton and its tensors. The common formats need no torch."""

USUAL_NAMES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
    "adapter_model.safetensors",
    "adapter_model.bin",
)
"""The weights of a model's folder or repository, in the order in which transformers looks for them."""

VERSIONS = "modules"
"""The member of a checkpoint's `versions` that has those of its modules."""


def twin_member(tensor: str) -> str:
    """The member of a checkpoint's `data` that names the first tensor equal to `tensor`, if that is another.

    A trace that consults it depends on two tensors being equal, and not on their values.
    """
    return f"{tensor} equals"
