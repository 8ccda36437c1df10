"""Tidies a graph with those of onnxscript's rewrites that cannot change a result.

Its default set can: it takes `x + 1e-10` for `x` and `x * 1.000001` for `x`, merges clips whose bounds
cross, and trusts shapes that held only at the example. ONNX Runtime fuses the rest when it loads a model.
"""

import onnx_ir as ir
import onnx_ir.passes.common as passes
from onnxscript import optimizer, rewriter
from onnxscript.rewriter.rules import common as rules

_EXACT_RULES = (
    rules.cast_constant_of_shape_rule,
    rules.cast_constant_of_shape_without_value_rule,
    rules.collapse_slice_rule,
    rules.no_op_cast_rule,
    rules.no_op_expand_rule,
    rules.no_op_transpose_rule,
    rules.remove_optional_bias_from_conv_rule,
    rules.remove_optional_bias_from_conv_transpose_rule,
    rules.squeeze_reshape_1d_rule,
    rules.transpose_transpose_rule,
    rules.unsqueeze_unsqueeze_rule,
)


# Folding runs onnx's reference implementation, which is sure to agree with a runtime only on plain operators.
PLAIN = {
    *("Identity", "Cast", "CastLike", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile"),
    *("Concat", "Slice", "Gather", "Shape", "Size", "Range", "Where", "Trilu"),
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Min", "Max", "Floor", "Ceil", "Sqrt", "Reciprocal"),
    *("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Not", "And", "Or"),
}


def _may_fold(node: ir.Node) -> bool | None:
    """Allow folding only for plain operators. None leaves those to the folder's limits on size."""
    return None if node.op_type in PLAIN else False


def simplify(model: ir.Model) -> None:
    """Tidy `model` in place. Its weights must be inputs, or they would be folded and merged by value."""
    for _ in range(2):
        optimizer.fold_constants(model, onnx_shape_inference=True, should_fold=_may_fold)
        rewriter.RewritePass(_EXACT_RULES)(model)
        passes.RemoveUnusedNodesPass()(model)
    ir.passes.Sequential(
        passes.IdentityEliminationPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.LiftSubgraphInitializersToMainGraphPass(),
        # A constant lifted from one subgraph may have the name of a value in another.
        passes.NameFixPass(),
        passes.DeduplicateInitializersPass(),
        passes.CommonSubexpressionEliminationPass(),
    )(model)
