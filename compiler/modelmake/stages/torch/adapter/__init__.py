"""LoRA adapters in PEFT's format."""

ADAPTER_CONFIG = "adapter_config.json"
