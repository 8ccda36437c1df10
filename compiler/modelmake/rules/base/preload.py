"""The modules that fork servers import ahead of a stage. Lists that start alike share those imports."""

CUSTOM = ("modelmake.stages.custom",)
NUMPY = ("modelmake.stages.torch.checkpoint.stage",)
# This imports what nearly every ONNX stage needs, but for onnxruntime, which starts threads.
ONNX = (*NUMPY, "modelmake.stages.verify.full")
FOLDING = (*ONNX, "modelmake.stages.quantize.fold")
TORCH = (*ONNX, "modelmake.stages.torch.reference")
_MODELING = "modelmake.stages.torch.pretrained.lean_import"
TRANSFORMERS = (*TORCH, _MODELING, "modelmake.stages.torch.pretrained.model")

# These start no thread as they are imported, read nothing of a project, and may be imported in any order.
# Each comes after those that it imports itself, so that their servers are shared.
_SLOW = {
    "transformers": _MODELING,
    "torchvision": "torchvision",
    "timm": "timm",
    "kornia": "kornia",
    "lightning": "lightning",
    "pytorch_lightning": "pytorch_lightning",
}
_QUICK = ("PIL", "einops", "huggingface_hub", "numpy", "safetensors", "torch", "typing_extensions", "yaml")
_OF_MODELS = {**_SLOW, **dict.fromkeys(_QUICK)}
_NONE: dict[str, str | None] = {}

LIBRARIES = {
    **{module: name for name, module in _SLOW.items()},
    NUMPY[-1]: "numpy",
    ONNX[-1]: "onnx",
    FOLDING[-1]: "onnxscript",
    TORCH[-1]: "torch",
    TRANSFORMERS[-1]: "transformers",
    "modelmake.stages.export.trace": "the ONNX exporter",
    "modelmake.stages.tflite.flatbuffer": "LiteRT",
    "modelmake.stages.tflite.from_torch": "litert-torch",
    "modelmake.stages.torch.adapter.peft_model": "PEFT",
    "executorch.exir": "ExecuTorch",
}
"""What each of those modules, and of those that a rule adds, spends its time importing."""


def known_packages(preload: tuple[str, ...]) -> dict[str, str | None]:
    """The packages that an action's fork server may import for the user's code: those of PyTorch models."""
    return _OF_MODELS if TORCH[-1] in preload else _NONE
