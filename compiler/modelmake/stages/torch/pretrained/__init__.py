"""Models of the transformers library, from the hub or from a `save_pretrained` folder."""
