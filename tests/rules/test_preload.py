"""A fork server imports what a model's file imports first, and nothing that the file sets up."""

import numpy as np
import pytest

import modelmake
from modelmake.rules.base import preload
from modelmake.workspace.workspace import Workspace

# Setting WAS_LOADED calls nothing, so the import after it still counts as a leading one.
NET = """
import os, sys
import torch
{before}
WAS_LOADED = "transformers" in sys.modules
{imports}

class Net(torch.nn.Module):
    def forward(self, x):
        return x + int(WAS_LOADED)
"""


@pytest.mark.slow
def test_only_a_leading_import_is_preloaded_and_an_earlier_build_leaves_no_trace(project):
    project.rules('export("net", model="net.py:Net", inputs={"x": "float32[1]"})')

    def was_loaded(before, imports):
        project.write("net.py", NET.format(before=before, imports=imports))
        assert project.build().targets["net"]["verification"]["status"] == "passed"
        (result,) = modelmake.load(project / "build/net/model.onnx").run({"x": np.zeros(1, "f")}).values()
        return bool(result[0])

    assert was_loaded("", "from transformers import BertConfig")
    assert not was_loaded("", "")
    assert "transformers" not in (project / "build/net/manifest.json").read_text()
    assert not was_loaded("os.environ['TRANSFORMERS_VERBOSITY'] = 'error'", "import transformers")


@pytest.mark.parametrize("options", ['task="text-generation-with-past"', 'samples="prose.txt"'])
def test_all_actions_of_a_language_model_share_one_import_of_transformers(project, options):
    project.write("model/config.json", "{}")
    project.write("prose.txt", "Some words.")
    project.rules(f'export("net", model="./model", {options})')
    preloads = [action.preload for action in Workspace(project.root).node("net").actions]
    users = [modules for modules in preloads if preload.TRANSFORMERS[-1] in modules]
    assert len(users) == 3
    assert {modules[: len(preload.TRANSFORMERS)] for modules in users} == {preload.TRANSFORMERS}
