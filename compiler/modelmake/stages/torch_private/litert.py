"""The private names of litert-torch."""

from contextlib import AbstractContextManager
from typing import Any

from modelmake.stages.torch_private.lookup import REFITTING, attribute, find


def litert_weights_from(first: int) -> AbstractContextManager[Any]:
    """Have litert-torch choose layouts as if the inputs from `first` on were constants, free to transpose."""
    passes = "litert_torch._convert.fx_passes"
    owner = find(passes, "OptimizeLayoutTransposesPass", REFITTING)
    mark = find(f"{passes}.optimize_layout_transposes_pass.layout_mark", "mark_as_const_node", REFITTING)
    plain = attribute(owner, "mark_const_nodes", REFITTING, "litert_torch")

    def mark_const_nodes(self: object, program: Any) -> None:
        weights = set(program.graph_signature.user_inputs[first:])
        for node in program.graph.find_nodes(op="placeholder"):
            if node.name in weights:
                mark(node)
        plain(self, program)

    from unittest.mock import patch

    return patch.object(owner, "mark_const_nodes", mark_const_nodes)
