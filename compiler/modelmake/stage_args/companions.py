"""The arguments of the stage that puts a model's config, tokenizer and preprocessor files beside it."""

from collections.abc import Mapping

from modelmake.core.graph.action import StageArgs
from modelmake.core.store.bundle import Bundle


class CompanionsArgs(StageArgs):
    """`companions` has the files of each transformers model in `model`, by the name of its part."""

    stage = "modelmake.stages.companions:run"

    model: Bundle
    companions: Mapping[str, Bundle]
