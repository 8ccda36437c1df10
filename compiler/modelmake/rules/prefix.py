"""The rule that puts a prefix before every name in an ONNX model."""

from typing import Unpack

from modelmake.rules.actions.composite import composite
from modelmake.rules.base.rule import Artifact, Rule, Source, Target
from modelmake.rules.inputs.onnx_source import source_label
from modelmake.rules.keywords.options import OnnxOptions


def prefix(name: str, source: Source, prefix: str, **options: Unpack[OnnxOptions]) -> Target:
    """Put `prefix` before the name of every input, output, node and value of the ONNX model `source`."""
    rule = Rule(_PREFIX, name, options, OnnxOptions)
    if not isinstance(prefix, str) or not prefix:
        raise rule.error(f'prefix must be a string such as "pre-", not {prefix!r}.')
    keys = [source_label(rule, source)]

    def plan() -> Artifact:
        return composite(
            rule, [source], keys, prefixes=[prefix], prefix_io=True, order=[0], links=[], outputs=None
        )

    return rule.declare(plan, source=source)


_PREFIX = prefix  # Inside the function, the parameter `prefix` hides the function's own name.
