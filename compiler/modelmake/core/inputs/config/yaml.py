"""Parses YAML configs. Import it only when needed: PyYAML is slow to import."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import yaml

from modelmake.core.base.text import file_text
from modelmake.core.inputs.config.limits import MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_MANY

if TYPE_CHECKING:
    _Base = yaml.SafeLoader
else:
    _Base = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

_TAB_HINT = "\nIndent it with spaces: YAML allows no tabs there."


class Loader(_Base):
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


# YAML 1.1, which PyYAML follows, takes 1e-3 and -.5 for strings.
FLOAT_RESOLVER = (
    "tag:yaml.org,2002:float",
    re.compile(r"^[-+]?(?:(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9]+)[eE][-+]?[0-9]+|\.[0-9]+)$"),
    list("-+0123456789."),
)
Loader.add_implicit_resolver(*FLOAT_RESOLVER)


def parse_yaml(data: bytes, load: Callable[[str], Any] = lambda text: yaml.load(text, Loader)) -> Any:
    """The value of a file, by default of one document. Raises ValueError."""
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
    lines = text.splitlines(keepends=True)
    while True:
        try:
            _check_limits(text)
            return text
        except yaml.scanner.ScannerError as error:
            for number in range(error.problem_mark.line if error.problem_mark else 0, len(lines)):
                if (rest := lines[number].lstrip(" \t"))[:1] in "#\n":
                    lines[number] = rest
                elif "|" in rest or ">" in rest:  # A block may start here, and its tabs are text.
                    break
            untabbed = "".join(lines)
            if untabbed == text:
                raise
            text = untabbed


def _check_limits(text: str) -> None:
    """Check depth and size on the parser's events, before a huge document is built in memory."""
    count = 0
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    for event in yaml.parse(text, Loader):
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
