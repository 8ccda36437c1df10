"""The keyword `inputs` of `custom` and `command`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

from modelmake.core.graph.action import Extracted
from modelmake.rules.base.rule import Data, Rule, Target
from modelmake.rules.inputs.data import data_input

Inputs: TypeAlias = Mapping[str, Target | Data]
_KEY = re.compile(r"[\w-]+")


def checked_inputs(rule: Rule, inputs: Inputs | None) -> Inputs:
    """Check the names of the inputs, and sort them."""
    rule.expect("inputs", inputs, Mapping, 'a dict such as {"data": "data/train.csv"}')
    given = inputs or {}
    for key in given:
        if not isinstance(key, str) or not _KEY.fullmatch(key) or key == "out":
            raise rule.error(f'{key!r} cannot name an input. Use letters, digits and _, and not "out".')
    return dict(sorted(given.items()))


def path_inputs(rule: Rule, inputs: Inputs) -> dict[str, Path]:
    """The inputs as the stage receives them. Call it from `plan`."""
    return {
        key: Extracted(rule.artifact(value).files).arg
        if isinstance(value, Target) or (isinstance(value, str) and value.startswith("//"))
        else data_input(rule, f'inputs["{key}"]', value).arg
        for key, value in inputs.items()
    }
