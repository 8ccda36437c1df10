"""The arguments of the stages that verify a model."""

from typing import ClassVar

from modelmake.core.graph.action import StageArgs


class Reference(StageArgs):
    """The source that an artifact is compared with."""

    loader: ClassVar[str]
    """The class or function that makes a callable model from `(job, reference)`, as "module:name"."""
