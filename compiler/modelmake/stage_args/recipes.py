"""The arguments of the stages that compute weights from other weights."""

from collections.abc import Sequence

from modelmake.core.graph.action import StageArgs
from modelmake.core.store.bundle import Bundle
from modelmake.stage_args.onnx import WeightTable


class RecipeKeysArgs(StageArgs):
    """Gives each tensor of `recipes` the key under which it is cached."""

    stage = "modelmake.stages.recipes.keys:run"
    reads_only_the_store = True

    recipes: Bundle
    weights: Sequence[WeightTable]


class DeriveArgs(StageArgs):
    """Computes the table of slots that `recipes` describes."""

    stage = "modelmake.stages.recipes.derive:run"
    reads_only_the_store = True

    keys: Bundle
    recipes: Bundle
    weights: Sequence[WeightTable]
