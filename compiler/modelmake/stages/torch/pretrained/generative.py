"""The signatures of models that generate: a decoder with a cache, and its encoder if it has one."""

from typing import Any

from modelmake.stage_args.export import Call, PretrainedSource
from modelmake.stages.torch.signature import Signature


def generative_signature(model: Any, source: PretrainedSource, call: Call) -> Signature | None:
    return None
