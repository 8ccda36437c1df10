"""Declares the actions that compute weights from a graph stage's recipes."""

from collections.abc import Sequence

from modelmake.core.graph.action import Memory, Output
from modelmake.rules.actions.link import weight_tables
from modelmake.rules.base import preload
from modelmake.rules.base.models import Weights
from modelmake.rules.base.rule import Rule
from modelmake.stage_args.recipes import DeriveArgs, RecipeKeysArgs


def derive(rule: Rule, recipes: Output, weights: Sequence[Weights]) -> tuple[Weights, ...]:
    """`weights`, and after them the table that `recipes` computes from those."""
    tables = weight_tables(weights)
    naming = RecipeKeysArgs(recipes=recipes.arg, weights=tables)
    action = rule.action("derive", naming, preload=preload.ONNX, inspects=True)
    keys = Output(action, "keys", label=rule.name, unit="derived tensors")
    args = DeriveArgs(keys=keys.arg, recipes=recipes.arg, weights=tables)
    action = rule.action("derive", args, preload=preload.ONNX, memory=Memory(400 << 20))
    return (*weights, Weights(action["slots"]))
