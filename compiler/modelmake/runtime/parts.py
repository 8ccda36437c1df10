"""A model of several graphs."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from modelmake.runtime.model import Model, Provider
from modelmake.runtime.tensors import TensorSpec, Values


class ModelOfParts(Model):
    """An encoder with its decoder. Its signature, and a call, are those of the first part."""

    def __init__(self, parts: Mapping[str, Model]) -> None:
        self._parts, self._first = dict(parts), next(iter(parts.values()))
        self.path = self._first.path

    @property
    def parts(self) -> dict[str, Model]:
        return dict(self._parts)

    @property
    def inputs(self) -> list[TensorSpec]:
        return self._first.inputs

    @property
    def outputs(self) -> list[TensorSpec]:
        return self._first.outputs

    @property
    def metadata(self) -> dict[str, str]:
        return self._first.metadata

    @property
    def session(self) -> Any:
        return self._first.session

    @session.setter
    def session(self, session: Any) -> None:
        self._first.session = session

    def run(self, feeds: Values) -> dict[str, Any]:
        return self._first.run(feeds)

    def _open(self, providers: Sequence[Provider]) -> Self:
        for part in self._parts.values():
            part._open(providers)
        return self
