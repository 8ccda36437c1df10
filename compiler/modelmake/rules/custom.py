"""`custom` and `command`: targets that the user's own function or program makes."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, Unpack

from modelmake.core.base.errors import suggest
from modelmake.core.graph.action import Extracted, File, Glob, Program
from modelmake.rules import preload
from modelmake.rules.data import data_input
from modelmake.rules.declaration import Rule, RuleOptions
from modelmake.rules.target import Artifact, Data, Target

Inputs: TypeAlias = Mapping[str, Target | Data]

_KEY = re.compile(r"[\w-]+")
_SCRIPT_SUFFIXES = (".py", ".sh", ".bash", ".js", ".pl", ".rb", ".r", ".jl", ".lua", ".awk", ".jar")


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
    given = _checked_inputs(rule, inputs)
    values = {} if params is None else rule.plain("params", rule.expect("params", params, Mapping, "a dict"))
    for key in values:
        if not isinstance(key, str):
            raise rule.error(f"params are keyword arguments, so {key!r} must be a string.")
        if key in given or key == "out":
            raise rule.error(
                f'"{key}" is in params, but it is also {"an input" if key in given else "the output folder"}.'
            )

    def plan() -> Artifact:
        args = {"function": code, "inputs": _inputs(rule, given), "params": dict(sorted(values.items()))}
        return Artifact(rule.action("custom", "custom:call", args, preload=preload.CUSTOM)["files"])

    return rule.declare(plan)


def command(
    name: str,
    argv: Sequence[str | os.PathLike[str]],
    *,
    inputs: Inputs | None = None,
    env: Mapping[str, str] | None = None,
    **options: Unpack[RuleOptions],
) -> Target:
    """Declare what a program writes in the folder `{out}`.

    `argv` is a list, and never goes through a shell. `{out}` and each `{key}` of `inputs` in it become
    paths. The program's own file is tracked, and so are its first operand and any script in `argv`. What
    else it reads cannot be seen: list files in `inputs` or `depends`, and give variables in `env`.
    """
    rule = Rule(command, name, options, RuleOptions)
    given = _checked_inputs(rule, inputs)
    if not isinstance(argv, list | tuple) or not argv:
        raise rule.error(f'argv must be a list such as ["python", "tools/x.py", "{{out}}"], not {argv!r}.')
    words = rule.plain("argv", list(argv))
    variables = rule.plain("env", rule.expect("env", env, Mapping, "a dict") or {})
    for word in words:
        if not isinstance(word, str) or "\0" in word:
            raise rule.error(f"each word of argv must be a string, not {word!r}.")
        # Braces are common in scripts, so only a whole word, or a path's start, must be a known key.
        typo = re.fullmatch(r"(?:--?[\w-]+=)?\{([A-Za-z_]\w*)\}(?:/\S*)?", word)
        if typo and typo[1] not in (*given, "out"):
            hint = suggest(typo[1], [*given, "out"]) or " Add it to inputs, or double the braces."
            raise rule.error(f'argv has {{{typo[1]}}}, but there is no input "{typo[1]}".{hint}')

    def plan() -> Artifact:
        is_input = any(f"{{{key}}}" in words[0] for key in given)
        # Any other file that argv names may be one that the program writes, such as a log.
        operands = [word for word in words[1:] if word and not word.startswith("-")]
        named = [*operands[:1], *(word for word in operands[1:] if word.lower().endswith(_SCRIPT_SUFFIXES))]
        scripts = (rule.path("argv", word) for word in named)
        args = {
            "program": None if is_input else _program(rule, words[0]),
            "argv": [words[0] if is_input else os.path.basename(words[0]), *words[1:]],
            "inputs": _inputs(rule, given),
            "scripts": [Glob(path) for path in scripts if os.path.isfile(rule.scope.root / path)],
            "env": dict(sorted((str(key), str(value)) for key, value in variables.items())),
            "project": rule.scope.project,
        }
        return Artifact(rule.action("command", "custom:execute", args, preload=preload.CUSTOM)["files"])

    return rule.declare(plan)


def _checked_inputs(rule: Rule, inputs: Inputs | None) -> Inputs:
    rule.expect("inputs", inputs, Mapping, 'a dict such as {"data": "data/train.csv"}')
    given = inputs or {}
    for key in given:
        if not isinstance(key, str) or not _KEY.fullmatch(key) or key == "out":
            raise rule.error(f'{key!r} cannot name an input. Use letters, digits and _, and not "out".')
    return dict(sorted(given.items()))


def _inputs(rule: Rule, inputs: Inputs) -> dict[str, File | Extracted]:
    return {
        key: Extracted(rule.artifact(value).files)
        if isinstance(value, Target) or (isinstance(value, str) and value.startswith("//"))
        else data_input(rule, f'inputs["{key}"]', value)
        for key, value in inputs.items()
    }


def _program(rule: Rule, word: str) -> Program:
    if "/" not in word:
        from shutil import which

        if (found := which(word)) is None:
            rule.unmet = f'there is no program "{word}" on PATH.\nInstall it, or give its path: "./{word}".'
        word = os.path.abspath(found) if found else word
    return Program(rule.path("argv", word))
