"""The keyword `inputs` of `custom` and `command`."""

import re
from collections.abc import Mapping
from typing import TypeAlias

from modelmake.core.graph.action import Extracted, File
from modelmake.rules.base.rule import Data, Rule, Target
from modelmake.rules.inputs.data import data_input

Inputs: TypeAlias = Mapping[str, Target | Data]
_KEY = re.compile(r"[\w-]+")


def checked_inputs(rule: Rule, inputs: Inputs | None) -> Inputs:
    rule.expect("inputs", inputs, Mapping, 'a dict such as {"data": "data/train.csv"}')
    given = inputs or {}
    for key in given:
        if not isinstance(key, str) or not _KEY.fullmatch(key) or key == "out":
            raise rule.error(f'{key!r} cannot name an input. Use letters, digits and _, and not "out".')
    return dict(sorted(given.items()))


def path_inputs(rule: Rule, inputs: Inputs) -> dict[str, File | Extracted]:
    return {
        key: Extracted(rule.artifact(value).files)
        if isinstance(value, Target) or (isinstance(value, str) and value.startswith("//"))
        else data_input(rule, f'inputs["{key}"]', value)
        for key, value in inputs.items()
    }
