"""Instances of plugins, as patterns give them and as Polygraphy's `config.yaml` lists them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs

from modelmake.core.base.errors import StageError, suggest
from modelmake.core.inputs.config.limits import MAX_BYTES
from modelmake.stages.plugins.yaml_documents import dump_documents, parse_documents

_INT64 = range(-(1 << 63), 1 << 63)
_METADATA = ("name", "op", "domain", "version", "namespace")
# Older exporters number their tensors, and YAML would take the name 010 for 8.
_TEXTS = [*((key,) for key in _METADATA), ("instances", "inputs"), ("instances", "outputs")]


@dataclass(frozen=True)
class Instance:
    """One place where a plugin stands for the nodes between `inputs` and `outputs`."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    graph: str = ""
    """The `GraphIndex.path` of the body that it lies in."""

    def __str__(self) -> str:
        return "the instance that gives " + ", ".join(f'"{name}"' for name in self.outputs)

    @classmethod
    def parse(cls, given: object) -> "Instance":
        """Raises ValueError."""
        if not isinstance(given, Mapping):
            raise ValueError(f"an instance is a dict with inputs, outputs and attributes, not {given!r}.")
        _refuse_typos(given, ("inputs", "outputs", "attributes", "graph"))
        inputs, outputs = _names(given, "inputs"), _names(given, "outputs")
        if not outputs or "" in outputs or len(set(outputs)) < len(outputs) or set(outputs) & set(inputs):
            raise ValueError(
                f"an instance needs outputs that differ from each other and from its inputs, "
                f"but one has the inputs {list(inputs)} and the outputs {list(outputs)}."
            )
        attributes = given.get("attributes") or {}
        if not isinstance(attributes, Mapping):
            raise ValueError(f"attributes must be a dict, not {attributes!r}.")
        plain = {str(name): _plain(value) for name, value in attributes.items()}
        for name, value in plain.items():
            if not _is_data(value):
                raise ValueError(f'attribute "{name}" must be made of numbers and strings, not {value!r}.')
        return cls(inputs, outputs, plain, str(given.get("graph") or ""))

    def has_attributes_of(self, other: "Instance") -> bool:
        """Whether the attributes equal another's, to the precision of float32, as ONNX holds them."""
        return bool(_rounded(self.attributes) == _rounded(other.attributes))

    def document(self) -> dict[str, Any]:
        optional = {"attributes": dict(self.attributes), "graph": self.graph}
        given = {key: value for key, value in optional.items() if value}
        return {"inputs": list(self.inputs), "outputs": list(self.outputs), **given}


@dataclass(frozen=True)
class Metadata:
    name: str
    op: str
    domain: str | None = None
    version: str | None = None
    namespace: str | None = None

    @classmethod
    def parse(cls, given: object) -> "Metadata":
        """Raises ValueError."""
        if not isinstance(given, Mapping):
            raise ValueError(f'a plugin is a dict with a "name" and an "op", not {given!r}.')
        _refuse_typos(given, (*_METADATA, "instances"))
        for key in _METADATA:
            value = given.get(key)
            if key in ("name", "op") and value in (None, ""):
                raise ValueError(f'a plugin needs "{key}".')
            if value is not None and not isinstance(value, str | int | float):
                raise ValueError(f'"{key}" must be text, not {value!r}.')
        return cls(**{key: str(given[key]) for key in _METADATA if given.get(key) is not None})

    def document(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class ConfigEntry:
    """One document of a config."""

    metadata: Metadata
    instances: Sequence[Instance]


def read_config(path: Path, label: str) -> list[ConfigEntry]:
    try:
        if path.is_dir() or path.stat().st_size > MAX_BYTES:
            raise ValueError("a config is a YAML file of at most 16 MiB.")
        documents = parse_documents(path.read_bytes(), _TEXTS)
        return [_entry(document) for document in documents if document is not None]
    except ValueError as error:
        raise StageError(f"{label}: {error}") from None


def config_text(entries: Iterable[ConfigEntry]) -> str:
    return dump_documents(
        entry.metadata.document() | {"instances": [instance.document() for instance in entry.instances]}
        for entry in entries
    )


def attribute(name: str, value: Any) -> onnx.AttributeProto:
    """Raises ValueError."""
    items = value if isinstance(value, list) else [value]
    are_numbers = all(isinstance(item, float) or (isinstance(item, int) and item in _INT64) for item in items)
    if are_numbers or all(isinstance(item, str | bytes) for item in items):
        return onnx.helper.make_attribute(name, value, attr_type=None if items else onnx.AttributeProto.INTS)
    raise ValueError(f'attribute "{name}" must be a number, a string or a flat list of those, not {value!r}.')


def _entry(document: Any) -> ConfigEntry:
    metadata = Metadata.parse(document)
    try:
        if not isinstance(document.get("instances"), list):
            raise ValueError('it needs "instances", a list.')
        return ConfigEntry(metadata, [Instance.parse(instance) for instance in document["instances"]])
    except ValueError as error:
        raise ValueError(f'plugin "{metadata.name}": {error}') from None


def _refuse_typos(given: Mapping[Any, Any], known: Sequence[str]) -> None:
    """Polygraphy ignores the keys that it does not know, so only a near miss of an absent one is refused."""
    for key in given:
        if key not in known and (hint := suggest(str(key), [name for name in known if name not in given])):
            raise ValueError(f'unknown key "{key}".{hint}')


def _names(given: Mapping[Any, Any], key: str) -> tuple[str, ...]:
    names = given.get(key)
    if not isinstance(names, list | tuple) or not all(isinstance(n, str | int | gs.Tensor) for n in names):
        raise ValueError(f'an instance needs "{key}", a list of tensor names, not {names!r}.')
    return tuple(name.name if isinstance(name, gs.Tensor) else str(name) for name in names)


def _plain(value: Any) -> Any:
    """A value as YAML can hold it. An array is made flat, as the fields of a TensorRT plugin are."""
    if isinstance(value, gs.Constant):
        value = value.values
    if isinstance(value, np.ndarray | np.generic):
        return np.ravel(value).tolist() if value.ndim else value.item()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value


def _is_data(value: Any) -> bool:
    """Whether a value is plain data.

    `replace_with_plugin` may take more than a node's attribute can hold, such as the rows of a matrix.
    """
    if isinstance(value, list | dict):
        return all(map(_is_data, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, int | float | str | bytes)


def _rounded(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_rounded(item) for item in value]
    return np.float32(value).tobytes() if isinstance(value, float) else value
