"""Reads and writes YAML files of several documents, as a plugin config is."""

from collections.abc import Iterable, Sequence
from typing import Any

import yaml

from modelmake.core.inputs.config.yaml import FLOAT_RESOLVER, Loader, parse_yaml


class _Dumper(yaml.SafeDumper):
    """Quotes the strings that `Loader` would take for numbers."""


_Dumper.add_implicit_resolver(*FLOAT_RESOLVER)


def parse_documents(data: bytes, verbatim: Iterable[Sequence[str]] = ()) -> list[Any]:
    """The values of a file of several documents. Raises ValueError.

    Values such as 010, 1.10 and `on` stay strings under the key paths in `verbatim`. A path that meets a
    list applies to each of its items.
    """

    class VerbatimLoader(Loader):
        def construct_document(self, node: yaml.Node) -> Any:
            for path in verbatim:
                _keep_as_text(node, path)
            return super().construct_document(node)

    return list(parse_yaml(data, lambda text: list(yaml.load_all(text, VerbatimLoader))))


def _keep_as_text(node: yaml.Node, path: Sequence[str]) -> None:
    for item in node.value if isinstance(node, yaml.SequenceNode) else [node]:
        if path and isinstance(item, yaml.MappingNode):
            for key, value in item.value:
                if key.value == path[0]:
                    _keep_as_text(value, path[1:])
        elif not path and isinstance(item, yaml.ScalarNode) and not item.tag.endswith(":null"):
            item.tag = "tag:yaml.org,2002:str"


def dump_documents(documents: Iterable[Any]) -> str:
    return yaml.dump_all(list(documents), Dumper=_Dumper, sort_keys=False)
