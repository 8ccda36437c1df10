"""New weights reach TFLite and ExecuTorch files without their converters."""

import hashlib
import os
import random
import re
import runpy
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from modelmake import load
from tests.stages.tflite.litert import operators

pytestmark = pytest.mark.slow

MODELS = """
import torch
from torch import nn

class Vision(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU6())
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.BatchNorm2d(8, affine=False))
        self.up = nn.Sequential(
            nn.BatchNorm2d(8), nn.PReLU(), nn.ConvTranspose2d(8, 4, 2, 2), nn.BatchNorm2d(4), nn.ReLU()
        )
        self.line = nn.Conv1d(4, 6, 3)
        self.head = nn.Sequential(nn.Linear(6, 5), nn.BatchNorm1d(5), nn.Tanh(), nn.Linear(5, 3))
        self.unused = nn.Linear(3, 3)

    def forward(self, x):
        x = self.stem(x)
        return self.head(self.line(self.up(torch.relu(x + self.block(x))).flatten(2)).mean(2))

class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.places = nn.Embedding(20, 8), nn.Embedding(9, 8)
        self.shared, self.norm, self.head = nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 20, bias=False)
        self.head.weight = self.words.weight
        self.sign, self.matrix = nn.Parameter(torch.ones(1)), nn.Parameter(torch.ones(8, 8))

    def forward(self, ids):
        x = self.words(ids) + self.places(torch.arange(ids.shape[1]))
        x = self.norm(self.shared(self.shared(x).tanh()) * 0.5) @ self.matrix
        return self.head(torch.where(self.sign > 0, x, -x))

class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.flag = nn.Linear(4, 4), nn.Parameter(torch.ones(()))
        self.register_buffer("last", torch.zeros(2, 4), persistent=False)

    def forward(self, x):
        self.last.copy_(x)
        return self.fc(x) if self.flag > 0 else -self.fc(x)

class SelfLoading(Vision):
    def __init__(self):
        super().__init__()
        self.load_state_dict(torch.load("Vision.pt"))
"""
INPUTS = {
    "Vision": {"x": "float32[1,3,6,6]"},
    "Text": {"ids": "int64[1,5]"},
    "Branching": {"x": "float32[2,4]"},
}
REFITTING = {"checkpoint", "derive", "link", "refit", "verify"}


def declare(project, model, more=""):
    project.write("models.py", MODELS)
    project.rules(
        f'net = export("net", model="models.py:{model}", weights="{model}.pt", inputs={INPUTS[model]})\n'
        f'tflite("lite", net)\nengine("pte", net, backend="executorch")\n{more}'
    )


def train(project, model, change=torch.randn_like):
    module = runpy.run_path(str(project / "models.py"))[model]()
    torch.manual_seed(0)
    for name, tensor in module.state_dict().items():
        value = change(tensor) if tensor.is_floating_point() else tensor + torch.randint(1000, ())
        tensor.copy_(value.abs() + 0.5 if name.endswith("running_var") else value)
    torch.save(module.state_dict(), project / f"{model}.pt")


def kinds(report):
    return {entry.partition(":")[2] for entry in report.ran()}


@pytest.mark.parametrize("model", ["Vision", "Text"])
def test_new_weights_are_refitted_and_give_the_bytes_of_a_clean_build(project, model):
    declare(project, model)
    train(project, model)
    project.build()
    # Converters take shortcuts for ones, zeros and equal tensors.
    for change in (torch.ones_like, lambda tensor: -torch.rand_like(tensor) * (tensor.ndim > 1)):
        train(project, model, change)
        assert kinds(project.build()) == REFITTING
    clean = project.clean_build("lite", "pte", verify="quick")
    for target, file in (("lite", "model.tflite"), ("pte", "model.pte")):
        assert project.manifest(target)["verification"]["status"] == "passed"
        assert project.output(target)[file] == clean.output(target)[file]


def test_random_weights_reach_tflite_and_onnx_chains_with_the_bytes_of_a_clean_build(project):
    seed = os.environ.get("PROPERTY_SEED", "0").replace("random", os.urandom(4).hex())
    print(f"PROPERTY_SEED={seed}")
    draw = random.Random(seed)
    model, source = draw.choice(["Vision", "Text"]), draw.choice(["net", 'optimize("fast", net)'])
    mode = draw.choice(["int8-dynamic", "int8-weights", "int4"])
    lite_mode = draw.choice(["fp16", "int8-dynamic"])
    rules = f'quantize("small", {source}, mode="{mode}")\ntflite("small-lite", net, quantize="{lite_mode}")'
    declare(project, model, rules)
    train(project, model)
    targets = ("net", "small", "lite", "small-lite")
    project.build(*targets, verify="quick")
    for _ in range(2):
        state = torch.load(project / f"{model}.pt")
        # The head is tied to the embeddings, and so follows them.
        names = [
            n for n, t in state.items() if t.ndim and not n.endswith("running_var") and n != "head.weight"
        ]
        for name in draw.sample(names, 6):
            old = state[name]
            twins = [state[other] for other in names if other != name and state[other].shape == old.shape]
            old.copy_(draw.choice([torch.zeros_like(old), torch.ones_like(old), -old, *twins]))
        torch.save(state, project / f"{model}.pt")
        report = project.build(*targets, verify="quick")
        assert kinds(report) <= REFITTING | {"quantize"}
        assert set(report.ran("quantize")) <= {"small-lite"}
        clean = project.clean_build(*targets, verify="quick")
        assert [project.output(name) for name in targets] == [clean.output(name) for name in targets]


def test_threads_that_share_a_loaded_model_each_get_their_own_results(project):
    declare(project, "Vision")
    train(project, "Vision")
    project.build("lite", "pte", verify="quick")
    inputs = list(np.random.default_rng(0).standard_normal((400, 1, 3, 6, 6), np.float32))
    for target, file in (("lite", "model.tflite"), ("pte", "model.pte")):
        model = load(project.path(target, file))
        expected = [model(x) for x in inputs]
        with ThreadPoolExecutor(4) as threads:
            np.testing.assert_equal(list(threads.map(model, inputs)), expected)


def test_a_refitted_file_has_no_more_to_compute_than_one_that_was_converted_with_its_weights(project):
    plain = f'plain = export("plain", model="models.py:SelfLoading", inputs={INPUTS["Vision"]})\n'
    declare(project, "Vision", f'{plain}tflite("plain-lite", plain)\ntflite("small", net, quantize="fp16")')
    train(project, "Vision")
    project.build("lite", "plain-lite", "small", "pte")
    assert Counter(operators(project, "lite")) <= Counter(operators(project, "plain-lite"))

    # XNNPACK's cache of weights goes by these keys, so a stale one would give another model's weights.
    bias = torch.load(project / "Vision.pt")["head.3.bias"].numpy()
    assert project.output("pte")["model.pte"].count(hashlib.sha256(bias).hexdigest().encode()) == 2

    train(project, "Vision", torch.rand_like)
    assert kinds(project.build("small")) == {"checkpoint", "derive", "refit", "quantize", "verify"}


def test_a_weight_that_python_reads_counts_in_the_converters_key(project):
    declare(project, "Branching")
    train(project, "Branching", torch.rand_like)
    project.build("lite", "pte")
    state = torch.load(project / "Branching.pt")
    torch.save(state := state | {"fc.bias": state["fc.bias"] + 1}, project / "Branching.pt")
    assert kinds(project.build("lite", "pte")) <= REFITTING

    torch.save(state | {"flag": -state["flag"]}, project / "Branching.pt")
    report = project.build("lite", "pte")
    for target, kind in (("lite", "convert"), ("pte", "engine")):
        assert re.search(r'the weight "flag": models.py:\d+ reads its values', report.reason(target, kind))
