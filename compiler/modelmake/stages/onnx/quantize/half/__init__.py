"""Float16: `survey` finds the nodes that must stay in float32, and `convert` narrows the others."""
