"""Pins all that programs and scripts are written against.

After a change that is meant, run this with UPDATE_INTERFACE=1, and review the difference.
"""

import ast
import dataclasses
import inspect
import json
import os
import textwrap
import typing
from pathlib import Path

import click
import numpy as np
import pytest

import modelmake
from modelmake import dodo
from modelmake.runtime import Model, TensorSpec
from tests.cli.commands import every_command
from tests.stages.onnx.small_models import floats, unary

PINNED = Path(__file__).with_name("public_interface.txt")
PUBLIC = {name: getattr(modelmake, name) for name in modelmake.__all__}
RULES = [
    v for v in PUBLIC.values() if inspect.isfunction(v) and v.__annotations__["return"] is modelmake.Target
]

# For each command that has --json, a use of it. Those of `watch` are the documents of `build`.
USES = [
    "build net",
    "build --verify nonsense",
    "explain net",
    "list net",
    "affected net.onnx",
    "show net",
    "compare net net.onnx --latency",
    "run net -i x.npy",
    "report",
    "doctor",
    "cache stats",
    "cache gc",
    "cache verify",
    "clean",
]
# The keys of these are the user's or the machine's.
TABLES = ("targets", "tools")


def parsed(thing):
    return ast.parse(textwrap.dedent(inspect.getsource(thing))).body[0]


def signature(function):
    """As it is written, since how annotations print differs from one Python to the next."""
    node = parsed(function)
    arguments = ast.unparse(node.args)
    yield f"{function.__qualname__}({arguments}) -> {ast.unparse(node.returns)}"
    if function in RULES:
        (options,) = typing.get_args(function.__annotations__["options"])
        yield f"  options: {', '.join(options.__annotations__)}"


def members(kind):
    yield f"class {kind.__name__}({', '.join(base.__name__ for base in kind.__bases__)})"
    if dataclasses.is_dataclass(kind):
        yield from (f"  {ast.unparse(n)}" for n in parsed(kind).body if isinstance(n, ast.AnnAssign))
    for name, member in vars(kind).items():
        if name == "__call__" or not name.startswith("_"):
            if inspect.isfunction(member):
                yield from (f"  {line}" for line in signature(member))
            elif isinstance(member, property):
                yield f"  {name}"


def python_interface():
    for thing in (*PUBLIC.values(), Model, TensorSpec):
        yield from members(thing) if inspect.isclass(thing) else signature(thing)
    yield f"dodo: {', '.join(dodo.__all__)}"


def command_line():
    for name, command in every_command():
        words = ["|".join(p.opts) if isinstance(p, click.Option) else p.name.upper() for p in command.params]
        yield " ".join(["compile", *name.split(), *words])


def schema(value, where=""):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from schema(item, f"{where}.{'*' if where[1:] in TABLES else key}")
    elif isinstance(value, list):
        for item in value:
            yield from schema(item, f"{where}[]")
    if value in ({}, []) or not isinstance(value, dict | list):
        yield where, "null" if value is None else type(value).__name__


def documents(project):
    project.write("net.onnx", unary("Exp").SerializeToString())
    project.rules('onnx_file("net", "net.onnx")')
    np.save(project / "x.npy", floats(1, 3))
    for use in USES:
        printed, _ = project.start(*use.split(), "--json").communicate()
        yield f"\ncompile {use} --json"
        kinds = {}
        for where, kind in schema(json.loads(printed)):
            kinds.setdefault(where, set()).add(kind)
        yield from (f"  {where}: {' | '.join(sorted(found))}" for where, found in kinds.items())


@pytest.mark.slow
def test_the_public_interface_is_as_pinned(project):
    with_json = {name for name, command in every_command() if any("--json" in p.opts for p in command.params)}
    assert {name for name in with_json if not any(use.startswith(name) for use in USES)} <= {"watch"}
    found = "\n".join([*python_interface(), "", *command_line(), *documents(project), ""])
    if os.environ.get("UPDATE_INTERFACE"):
        PINNED.write_text(found)
    assert found == PINNED.read_text()


def test_an_editor_finds_the_names_that_python_does():
    source = Path(modelmake.__file__)
    imports = [node for node in ast.walk(ast.parse(source.read_text())) if isinstance(node, ast.ImportFrom)]
    seen = {alias.name: node.module for node in imports for alias in node.names if alias.asname}
    del seen["__version__"]
    assert seen == {name: thing.__module__ for name, thing in PUBLIC.items()}
    assert source.with_name("py.typed").exists()


def test_each_rule_has_a_docstring_that_explains_its_keywords():
    assert len(RULES) > 10
    unexplained = [
        f"{rule.__name__}({name})"
        for rule in RULES
        for name in inspect.signature(rule).parameters
        if name not in ("name", "options") and name not in rule.__doc__
    ]
    assert unexplained == []
