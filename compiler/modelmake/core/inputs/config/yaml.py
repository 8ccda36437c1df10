"""Parses and writes YAML configs. Import it only when needed: PyYAML is slow to import."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import yaml

from modelmake.core.base.text import file_text
from modelmake.core.inputs.config.limits import MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_MANY

if TYPE_CHECKING:
    _Base = yaml.SafeLoader
    _DumperBase = yaml.SafeDumper
else:
    _Base = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    _DumperBase = getattr(yaml, "CSafeDumper", yaml.SafeDumper)

_TAB_HINT = "\nIndent it with spaces: YAML allows no tabs there."


class _Loader(_Base):
    """A safe loader that refuses duplicate keys."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._checked: set[yaml.MappingNode] = set()

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        # Check each mapping once, before `<<` merges in the keys that it is allowed to override.
        if node not in self._checked:
            self._checked.add(node)
            seen = set()
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode) and key.tag != "tag:yaml.org,2002:merge":
                    if (value := self.construct_object(key)) in seen:
                        line = key.start_mark.line + 1
                        raise ValueError(
                            f'line {line} has the duplicate key "{key.value}".\nKeep one of them.'
                        )
                    seen.add(value)
        super().flatten_mapping(node)


class _Dumper(_DumperBase):
    """Quotes the strings that `_Loader` would take for numbers."""


# YAML 1.1, which PyYAML follows, takes 1e-3 and -.5 for strings.
for _side in (_Loader, _Dumper):
    _side.add_implicit_resolver(
        "tag:yaml.org,2002:float",
        re.compile(r"^[-+]?(?:(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9]+)[eE][-+]?[0-9]+|\.[0-9]+)$"),
        list("-+0123456789."),
    )


def parse_yaml(data: bytes) -> Any:
    """The value of a file of one document. Raises ValueError."""
    return _parse(data, lambda text: yaml.load(text, _Loader))


def parse_documents(data: bytes, verbatim: Iterable[Sequence[str]] = ()) -> list[Any]:
    """The values of a file of several documents. Raises ValueError.

    Values such as 010, 1.10 and `on` stay strings under the key paths in `verbatim`. A path that meets a
    list applies to each of its items.
    """

    class Loader(_Loader):
        def construct_document(self, node: yaml.Node) -> Any:
            for path in verbatim:
                _keep_as_text(node, path)
            return super().construct_document(node)

    return list(_parse(data, lambda text: list(yaml.load_all(text, Loader))))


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


def _parse(data: bytes, load: Callable[[str], Any]) -> Any:
    text = file_text(data)  # libyaml does not decode UTF-32.
    if not text.strip():
        return load("")
    if pasted := re.search("^ *\xa0", text, re.MULTILINE):
        line = text.count("\n", 0, pasted.start()) + 1
        raise ValueError(f"line {line} is indented with no-break spaces.\nIndent it with plain ones.")
    try:
        return load(_scan(text))
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml's own limit can be reached before ours.
            raise ValueError(TOO_DEEP) from None
        line = error.problem_mark.line if error.problem_mark else 0
        hint = _TAB_HINT if re.match(" *\t", [*text.split("\n"), ""][line]) else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise ValueError(f"line {line + 1} is not valid YAML: {problem}.{hint}") from None
    except yaml.YAMLError as error:
        raise ValueError(f"it is not valid YAML: {str(error).splitlines()[0]}.") from None
    except (LookupError, AttributeError):
        raise ValueError(
            "a value does not fit its tag, such as !!bool.\nCorrect it, or drop the tag."
        ) from None


def _scan(text: str) -> str:
    """Check a text's syntax and size, and return it as libyaml takes it.

    YAML allows a tab before a comment or on an empty line. Where libyaml refuses one, it is dropped.
    """
    lines = text.split("\n")
    while True:
        try:
            _check_limits(text := "\n".join(lines))
            return text
        except yaml.scanner.ScannerError as error:
            number = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
            rest = lines[number].lstrip(" \t")
            if rest == lines[number] or rest[:1] not in ("", "#"):
                raise
            lines[number] = rest


def _check_limits(text: str) -> None:
    """Check depth and size on the parser's events, before a huge document is built in memory."""
    count = 0
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, count))
            count += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = count - start
        elif isinstance(event, yaml.NodeEvent):
            count += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(opened) > MAX_DEPTH:
            raise ValueError(TOO_DEEP)
        # Keys are counted here too. The exact count follows, on the parsed value.
        if count > 2 * MAX_VALUES + 1:
            raise ValueError(TOO_MANY)
