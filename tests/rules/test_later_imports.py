"""Which packages a check's fork server imports, from the reads of its trace."""

import pytest
import torch

from modelmake.core.run.later_imports import may_set_up

NET = """
import logging, os, sys, torch
log = logging.getLogger(__name__)
{setup}

def net():
    print("preloaded:", is_preloaded := "kornia" in vars(sys)["modules"])
    {check}
    from kornia.color import RgbToGrayscale
    return torch.nn.Sequential(RgbToGrayscale(), torch.nn.Conv2d(1, 2, 1))
"""


def declare(project, setup="", check=""):
    project.write("net.py", NET.format(setup=setup, check=check))
    retrain(project)
    project.rules('export("net", model="net.py:net", weights="net.pt", inputs={"x": "float32[1,3,4,4]"})')


def retrain(project):
    torch.save(
        torch.nn.Sequential(torch.nn.Identity(), torch.nn.Conv2d(1, 2, 1)).state_dict(), project / "net.pt"
    )


def was_preloaded(project, label):
    return "preloaded: True" in (project / f"build/.modelmake/logs/net/{label}/log.txt").read_text()


def test_a_check_starts_with_what_its_trace_imported_until_the_code_sets_that_up(project):
    declare(project)
    project.build()
    assert (was_preloaded(project, "trace"), was_preloaded(project, "verify")) == (False, True)

    retrain(project)
    assert project.build().ran("trace") == []
    assert was_preloaded(project, "verify")
    assert project.output("net") == project.clean_build().output("net")

    project.write("settings.py", "import os\nos.environ['KORNIA_CHECKS'] = '0'")
    project.edit("net.py", "log = ", "import settings\nlog = ")
    assert project.build().ran("verify") == ["net"]
    assert not was_preloaded(project, "verify")


def test_a_check_that_fails_with_those_imports_runs_without_them(project):
    declare(project, check="assert not is_preloaded")
    project.build()
    assert project.manifest("net")["verification"]["status"] == "passed"


@pytest.mark.parametrize(
    "source",
    [
        "import os\ndef f(): os.environ['A'] = '1'",
        "import os\nos.environ.setdefault('A', '1')",
        "from os import environ\nenviron |= {'A': '1'}",
        "from os import environ as variables\nvariables.update(A='1')",
        "import os\nos.putenv('A', '1')",
        "from dotenv import load_dotenv",
        "import sys\nsys.path.insert(0, 'vendored')",
        "from sys import modules",
        "import sys as system\nsystem.path.append('vendored')",
        "from os import *\nenviron['A'] = '1'",
        "import torch.nn.functional as F\ndel F.scaled_dot_product_attention",
        "import torch.nn\ntorch.nn.LayerNorm = None",
        "from torch import nn\nsetattr(nn, 'LayerNorm', None)",
        "from unittest.mock import patch",
        "import torch\ntorch.set_default_dtype(torch.float64)",
        "def (:",
    ],
)
def test_code_that_may_set_an_import_up_is_told(source):
    assert may_set_up(source.encode())


@pytest.mark.parametrize(
    "source",
    [
        "import logging\nlog = logging.getLogger(__name__)",
        "import os\nsize = os.environ.get('SIZE') or os.environ['WIDTH'] or os.getenv('A')",
        "import timm\nnet = timm.create_model('a')\nnet.head = None\nnet.blocks[0] = None",
        "class A:\n    def f(self):\n        setattr(self, 'a', list(self.modules()))",
        "\ufeffimport os.path\r\nhere = os.path.dirname(__file__)\r\n",
    ],
)
def test_ordinary_code_sets_nothing_up(source):
    assert not may_set_up(source.encode())
