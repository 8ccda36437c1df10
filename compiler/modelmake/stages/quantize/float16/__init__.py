"""Float16: `analyze` finds the nodes that must stay in float32, and `convert` narrows the others."""
