"""LoRA adapters in PEFT's format."""

ADAPTER_CONFIG = "adapter_config.json"
OTHER_BASE = "Export the model that the adapter was trained on."
"""The remedy for an adapter that does not fit its model."""
