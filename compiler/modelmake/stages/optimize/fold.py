"""Folds and fuses a slot graph, for `optimize` and ahead of quantizers and converters."""

import onnx

from modelmake.stages.onnx.origins import result_of
from modelmake.stages.onnx.protos import FREE_INITIALIZERS, drop_stored_inputs
from modelmake.stages.onnx.scopes import Names, all_nodes, defined_names, producers_of, rename_values
from modelmake.stages.optimize.batch_norm import fuse_batch_norms
from modelmake.stages.optimize.constants import fold_constants
from modelmake.stages.optimize.weights import fold_weights
from modelmake.stages.recipes.editor import WeightEditor
from modelmake.stages.recipes.writer import Recipes


def fold_and_fuse(
    source: onnx.ModelProto, recipes: Recipes, *, keep_defaults: bool = True, every_transpose: bool = False
) -> onnx.ModelProto:
    """A folded copy of `source`. How to compute its new weights is added to `recipes`.

    Args:
        keep_defaults: An initializer that is also an input is only a default, and is not folded.
        every_transpose: Fold each Transpose of a weight. No other result is folded if the file would grow.
    """
    model = onnx.ModelProto()
    model.CopyFrom(source)
    if model.ir_version < FREE_INITIALIZERS or not keep_defaults:
        drop_stored_inputs(model)
    model = fold_constants(model, every_transpose=every_transpose)
    # Two branches may have a value of one name, and a folded value moves to the main graph.
    rename_values(model.graph, {}, Names(defined_names(model.graph)).fresh)
    editor = WeightEditor(model, recipes)
    fold_weights(editor, model.graph, every_transpose=every_transpose)
    editor.finish()
    editor = WeightEditor(model, recipes)
    fuse_batch_norms(editor, model.graph)
    editor.finish()
    return model


def original_nodes(
    folded: onnx.GraphProto, source: onnx.GraphProto
) -> list[tuple[onnx.NodeProto, onnx.NodeProto | None]]:
    """Each node of `folded` with its node in `source`, or with None if it is new."""
    producers = producers_of(all_nodes(source.node))
    pairs = []
    for node in all_nodes(folded.node):
        # A fused node gives the value that the last of its parts gave.
        fused = {"BatchNormalization", "Identity"} - {node.op_type}
        original = producers.get(result_of(node))
        while original and original.op_type in fused:
            original = producers.get(original.input[0])
        pairs.append((node, original))
    return pairs
