"""Quantizes a model: `fold`, then `calibrate` for static int8 or `half.survey` for fp16, then `narrow`."""
