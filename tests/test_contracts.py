"""A contract stands for code in a key, so a change to that code needs a decision that no test can make.

See "Releases" in docs/architecture.md. contracts.json holds each contract as it was at the last decision.
"""

import json
import os
import pkgutil
from importlib import import_module
from pathlib import Path

import pytest

from modelmake import stage_args
from modelmake.core.base.hashing import hash_file
from modelmake.core.graph.action import StageArgs, actions_for
from modelmake.core.inputs.keys import ENGINE_CONTRACT, Resolver, key_of
from modelmake.core.inputs.module_paths import OWN_FOLDER
from modelmake.workspace.workspace import Workspace

PINNED = Path(__file__).with_name("contracts.json")
# The code that decides what each gives. "engine" is `ENGINE_CONTRACT`, and the others are in stage_args/.
CODE = {
    "engine": [
        "core/tracking/*.py",
        "core/worker/run_stage.py",
        "core/run/executor.py",
        "stages/torch/pretrained/lean_import.py",
    ],
    "custom": ["stages/custom.py", "stages/user_code/*.py", "core/worker/script_exit.py"],
    "download": [
        "stages/download/*.py",
        "stages/file_checks/*.py",
        "stages/onnx/split/reader.py",
        "stages/torch/checkpoint/__init__.py",
        "stages/torch/pretrained/auto_map.py",
        "stages/torch/pretrained/sentences/layout.py",
    ],
}
CODE_CHANGED = """\
Users' results were made by the earlier code, and are still cache hits.
If the new code could give other files for the same inputs, or see a read that matters and was missed, raise
the contract. That runs all those actions again, for everyone. If it could not, leave the number as it is."""
KEYS_CHANGED = """\
With a new key, every user's action runs again, and a team's cache is of no use. Unless you have raised a
contract, keep the stage's name and its arguments as they were."""


def assert_pinned(name, found, question):
    pinned = json.loads(PINNED.read_text())
    if os.environ.get("UPDATE_CONTRACTS"):
        pinned[name] = found
        PINNED.write_text(json.dumps(pinned, indent=2, sort_keys=True) + "\n")
    assert found == pinned[name], f"{question}\nThen run: UPDATE_CONTRACTS=1 pytest tests/test_contracts.py"


def contracts():
    """The contracts' numbers, by the module that has them."""
    found = {"engine": {"ENGINE_CONTRACT": ENGINE_CONTRACT}}
    for module in pkgutil.iter_modules(stage_args.__path__):
        for name, value in vars(import_module(f"{stage_args.__name__}.{module.name}")).items():
            if isinstance(value, type) and issubclass(value, StageArgs) and value.contract is not None:
                found.setdefault(module.name, {})[name] = value.contract
    return found


@pytest.mark.parametrize("name", contracts())
def test_a_change_to_the_code_behind_a_contract_has_been_weighed(name):
    paths = [path for pattern in CODE[name] for path in Path(OWN_FOLDER).glob(pattern)]
    files = {str(path.relative_to(OWN_FOLDER)): hash_file(path) for path in paths}
    assert_pinned(name, contracts()[name] | files, CODE_CHANGED)


def test_the_keys_of_steps_and_downloads_stay_the_same(project):
    project.write("x.py", "def make(out, **given): pass")
    project.write("run.sh", "")
    project.rules("""
        inputs = {"file": "run.sh", "url": "https://example.invalid/a.txt"}
        step = custom("step", "x.py:make", inputs=inputs, params={"n": [1, 0.5]}, depends=["*.sh"])
        command("program", ["./run.sh", "{step}", "{out}"], inputs={"step": step}, env={"A": "b"})
    """)
    actions = actions_for(target.files for target in Workspace(project.root).targets.select([]))
    keys = {action.name: key_of(action, Resolver().inputs(action)) for action in actions}
    assert_pinned("keys", keys, KEYS_CHANGED)


def test_the_data_files_that_workers_can_read_are_known():
    """What a module reads as a fork server imports it is not seen. Read a new one in the stage itself."""
    package = Path(OWN_FOLDER)
    files = [path for folder in ("core", "runtime", "stages") for path in (package / folder).rglob("*.*")]
    assert [path.name for path in files if path.suffix not in (".py", ".pyc")] == ["onnx2tf.txt"]
