"""Which packages a fork server imports ahead of the user's code."""

import os
import threading
from contextlib import closing

import pytest

from modelmake.core.graph.action import Action, Code, StageArgs
from modelmake.core.inputs.module_paths import base_path
from modelmake.core.run.leading_imports import leading_packages
from modelmake.core.worker.pool import Pool
from modelmake.core.worker.protocol import WorkRequest
from modelmake.stage_args.custom import CustomArgs

KNOWN = {"rich": "rich.console", "yaml": "yaml", "click": None, "absent_package": "absent_package"}
NET = Code("models/net.py:Net", "models/net.py")


def preload(project, *codes):
    args = CustomArgs(function=codes[0].arg, inputs={}, params={"others": codes[1:]})
    names = leading_packages(Action("trace", "", args, "net", "trace", known_packages=KNOWN), project.root)
    return tuple(module for name, module in KNOWN.items() if module and name in names)


@pytest.mark.parametrize(
    "source",
    [
        "import yaml",
        '"""A model."""\nfrom __future__ import annotations\nimport os.path, click\nfrom yaml.nodes import *',
        "WIDTH: int = 2 * 4\nclass A:\n    def f(self): print()\nimport yaml as y",
        "import yaml\nprint()\nimport rich",
        "\ufeffimport os\r\nimport yaml\r\n",
    ],
)
def test_a_package_that_is_imported_first_is_preloaded(project, source):
    project.write("models/net.py", source)
    assert preload(project, NET) == ("yaml",)


@pytest.mark.parametrize(
    "before",
    [
        "import os\nos.environ['BACKEND'] = 'other'",
        "import os\nos.sep = '+'",
        "from os import environ\nenviron |= {'BACKEND': 'other'}",
        "import sys\nsys.path.insert(0, 'vendored')",
        "import sys\ndel sys.modules['os']",
        "@print\ndef f(): pass",
        "def f(x=print()): pass",
        "class A:\n    import setup",
        "try: import setup\nexcept ImportError: pass",
        "import pytest",
        "import absent_package",
        "import setup",
        "from . import local",
        "from tools import deep",
        "def (:",
    ],
)
def test_nothing_is_preloaded_after_code_that_may_set_it_up(project, before):
    for name in ("setup.py", "models/local.py", "tools/deep.py"):
        project.write(name, "print()")
    project.write("models/net.py", f"{before}\nimport yaml")
    assert preload(project, NET) == ()


def test_imports_are_followed_through_the_users_modules(project):
    project.write("models/net.py", "from .blocks import Block\nimport shared.names")
    project.write("models/blocks.py", "import yaml, net\nclass Block: pass")
    project.write("shared/names.py", "import rich")
    assert preload(project, NET) == ("rich.console", "yaml")
    assert preload(project, Code("shared.names:X", None)) == ("rich.console",)

    project.write("models/__init__.py", "print()")
    assert preload(project, NET) == ()


def test_a_users_module_is_not_taken_for_the_package_of_its_name(project):
    project.write("models/net.py", "import yaml")
    project.write("models/yaml.py", "")
    assert preload(project, NET) == ()

    project.write("models/yaml.py", "import yaml")
    assert preload(project, NET) == ("yaml",)


def test_of_several_files_each_must_import_the_package_first(project):
    project.write("models/net.py", "import yaml, rich")
    assert preload(project, NET, Code("yaml:load", None)) == ("yaml",)


@pytest.mark.parametrize(
    "source",
    ["raise OSError", "import threading; threading.Timer(600, print).start()"],
    ids=["fails", "thread"],
)
def test_a_server_whose_import_went_wrong_leaves_the_work_to_its_parent(tmp_path, monkeypatch, source):
    (tmp_path / "odd.py").write_text(f"import os; os.environ['ODD'] = 'yes'\n{source}")
    (tmp_path / "team.py").write_text("import os\ndef run(job, args): raise ValueError(os.getenv('ODD'))")
    path = (str(tmp_path), *base_path())
    monkeypatch.setattr("modelmake.core.worker.pool.base_path", lambda: path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(path))
    places = [tmp_path / name for name in ("store", "scratch", "log", "build")]
    request = WorkRequest("team:run", StageArgs(), {}, tmp_path, ".", {}, *places, None)
    with closing(Pool()) as pool:
        assert "ValueError: None" in pool.run(request, ("odd", "team"), None, print, threading.Event()).error
