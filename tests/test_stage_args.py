"""The typed arguments that rules pass to stages."""

import ast
import importlib
import pkgutil
from pathlib import Path

import pytest

import modelmake
from modelmake import stage_args
from modelmake.core.graph.action import Action, File, Label, StageArgs, substitute

SOURCES = Path(modelmake.__file__).parent.parent
MODULES = [
    importlib.import_module(module.name)
    for module in pkgutil.iter_modules(stage_args.__path__, f"{stage_args.__name__}.")
]
CLASSES = [
    value
    for module in MODULES
    for value in vars(module).values()
    if isinstance(value, type) and issubclass(value, StageArgs) and value.__module__ == module.__name__
]
NAMED = [(kind, vars(kind)[name]) for kind in CLASSES for name in ("stage", "loader") if name in vars(kind)]


def parameters_of(reference):
    """The annotations of a function or a constructor. The source is parsed, so no framework is imported."""
    module, _, name = reference.partition(":")
    path = SOURCES / module.replace(".", "/")
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    (found,) = (node for node in ast.parse(path.read_text()).body if getattr(node, "name", None) == name)
    if isinstance(found, ast.ClassDef):
        (found,) = (node for node in found.body if getattr(node, "name", None) == "__init__")
    return [ast.unparse(parameter.annotation) for parameter in found.args.args if parameter.arg != "self"]


@pytest.mark.parametrize(("kind", "reference"), NAMED, ids=[kind.__name__ for kind, _ in NAMED])
def test_each_class_names_a_function_that_takes_it(kind, reference):
    assert parameters_of(reference) == ["Job", kind.__name__]


def test_each_class_of_arguments_names_a_function_unless_it_is_a_base():
    named = {kind for kind, _ in NAMED}
    callable_kinds = [kind for kind in CLASSES if kind.__name__.endswith(("Args", "Reference", "UnderTest"))]
    assert len(callable_kinds) > 40
    assert [kind for kind in callable_kinds if kind not in named and not kind.__subclasses__()] == []


class Resize(StageArgs):
    pass


class Crop(StageArgs):
    pass


def test_the_class_of_a_nested_object_is_in_the_key():
    def leaves(step):
        return Action("kind", "module:function", StageArgs(step=step), "target", "label").leaves

    assert leaves(Resize(size=4)) == {"step": "Resize", "step.size": 4}
    assert leaves(Crop(size=4)) == {"step": "Crop", "step.size": 4}


def test_a_stage_receives_the_same_classes_with_the_inputs_filled_in():
    args = StageArgs(steps=[Resize(image=File("a.png").arg, label=Label("a").arg, size=(4, 6))])
    received = substitute(args, {"steps.0.image": Path("/a.png"), "steps.0.label": "a"})
    assert received == StageArgs(steps=[Resize(image=Path("/a.png"), label="a", size=(4, 6))])
