"""The no-op path sees every change of an action's arguments that its key would."""

from modelmake.core.graph import action as declared
from modelmake.core.graph.action import Action, Input, StageArgs
from modelmake.core.inputs.keys import Resolver

FIRST, SECOND = (Action("make", "stages:make", StageArgs(), name, "make") for name in ("first", "second"))
ARGUMENTS = [
    1,
    "1",
    [1],
    (1,),
    *(kind(name) for kind in (declared.File, declared.Glob, declared.Program) for name in "ab"),
    *(kind(name) for kind in (declared.Config, declared.Pin, declared.Machine) for name in "ab"),
    declared.Code("a.py:f", "a.py"),
    declared.Code("a.py:g", "a.py"),
    declared.Label("a"),
    FIRST["files"],
    FIRST["report"],
    SECOND["files"],
    declared.Extracted(FIRST["files"], "a"),
    declared.Extracted(FIRST["files"], "b"),
    declared.Extracted(SECOND["files"], "a"),
    declared.Consulted(FIRST["files"]),
    declared.Consulted(SECOND["files"]),
]


def test_unresolved_inputs_differ_whenever_the_arguments_do():
    assert {type(value) for value in ARGUMENTS} >= set(Input.__subclasses__())
    actions = [Action("use", "stages:use", StageArgs(value=value), "user", "use") for value in ARGUMENTS]
    assert len({tuple(Resolver().rows(action)) for action in actions}) == len(ARGUMENTS)
