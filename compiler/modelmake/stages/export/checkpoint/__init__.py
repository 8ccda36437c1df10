"""Takes a checkpoint apart into its skeleton and its tensors. The common formats need no torch."""
