"""The rule whose target is made by a program."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Unpack

from modelmake.core.base.errors import suggest
from modelmake.core.graph.action import Glob, Program
from modelmake.rules.base import preload
from modelmake.rules.base.rule import Artifact, Rule, RuleOptions, Target
from modelmake.rules.inputs.named_inputs import Inputs, checked_inputs, path_inputs
from modelmake.stage_args.custom import CommandArgs

_SCRIPT_SUFFIXES = (".py", ".sh", ".bash", ".js", ".pl", ".rb", ".r", ".jl", ".lua", ".awk", ".jar")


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
    paths. On Linux, the files that the program reads are tracked. Elsewhere only its own file, its first
    operand and any script in `argv` are: list the others in `inputs` or `depends`. Give the variables that it
    reads in `env`.
    """
    rule = Rule(command, name, options, RuleOptions)
    given = checked_inputs(rule, inputs)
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
        # These are for machines whose kernel does not report reads. Only the first operand and scripts are
        # taken for inputs, since the program may write the other files that it names, such as a log.
        operands = [word for word in words[1:] if word and not word.startswith("-")]
        named = [*operands[:1], *(word for word in operands[1:] if word.lower().endswith(_SCRIPT_SUFFIXES))]
        scripts = (rule.path("argv", word) for word in named)
        args = CommandArgs(
            program=None if is_input else _program(rule, words[0]).arg,
            argv=[words[0] if is_input else os.path.basename(words[0]), *words[1:]],
            inputs=path_inputs(rule, given),
            scripts=[Glob(path).arg for path in scripts if os.path.isfile(rule.scope.root / path)],
            env=dict(sorted((str(key), str(value)) for key, value in variables.items())),
            project=rule.scope.project,
        )
        return Artifact(rule.action("command", args, preload=preload.CUSTOM)["files"])

    return rule.declare(plan)


def _program(rule: Rule, word: str) -> Program:
    if "/" not in word:
        from shutil import which

        if (found := which(word)) is None:
            rule.unmet = f'there is no program "{word}" on PATH.\nInstall it, or give its path: "./{word}".'
        word = os.path.abspath(found) if found else word
    return Program(rule.path("argv", word))
