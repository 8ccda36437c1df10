"""The rule whose target is made by the user's own function."""

from collections.abc import Mapping
from typing import Any, Unpack

from modelmake.rules.base import preload
from modelmake.rules.base.rule import Artifact, Rule, RuleOptions, Target
from modelmake.rules.inputs.named_inputs import Inputs, checked_inputs, path_inputs
from modelmake.rules.keywords.params import checked_params
from modelmake.stage_args.custom import CustomArgs


def custom(
    name: str,
    function: str,
    *,
    inputs: Inputs | None = None,
    params: Mapping[str, Any] | None = None,
    **options: Unpack[RuleOptions],
) -> Target:
    """Declare what `function(out, **inputs, **params)` writes in the folder `out`.

    `function` is "tools/x.py:fn". Each of `inputs` is a file or folder of the project, another target's
    file, or a `Target` or "//name" (a private copy of its files), and arrives as a `Path`. The modules,
    files and environment variables that the function reads are tracked without being declared.
    """
    rule = Rule(custom, name, options, RuleOptions)
    code = rule.code("function", function)
    given = checked_inputs(rule, inputs)
    values = checked_params(rule, params)
    for key in values:
        if key in given or key == "out":
            raise rule.error(
                f'"{key}" is in params, but it is also {"an input" if key in given else "the output folder"}.'
            )

    def plan() -> Artifact:
        args = CustomArgs(function=code.arg, inputs=path_inputs(rule, given), params=values)
        return Artifact(rule.action("custom", args, preload=preload.CUSTOM)["files"])

    return rule.declare(plan)
