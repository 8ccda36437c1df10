"""Which layers are taken to repeat another. tests/rules/test_generation.py checks the graphs that result."""

import pytest
import torch

from modelmake.stages.export.repeats.survey import find_repeats
from modelmake.stages.torch.flat_module import FlatModule
from modelmake.stages.torch.signature import Input, Signature

pytestmark = pytest.mark.slow


class Layer(torch.nn.Module):
    def __init__(self, index, body, **attributes):
        super().__init__()
        self.layer_idx, self.body, self.linear = index, body, torch.nn.Linear(4, 4)
        vars(self).update(attributes)

    def forward(self, x, shared):
        return self.body(self, self.linear(x), shared)


class Stack(torch.nn.Module):
    def __init__(self, body, attributes=lambda index: {}):
        super().__init__()
        self.layers = torch.nn.ModuleList(Layer(index, body, **attributes(index)) for index in range(4))

    def forward(self, x):
        shared = {"first": x.cos(), "second": x.sin()}
        for layer in self.layers:
            x = layer(x, shared)
        return x + shared["first"]


def originals(model):
    flat = FlatModule(model, "forward", Signature((Input("x", "float32", ["n", 4]),), {}), None)
    return {int(name[-1]): int(repeat.original[-1]) for name, repeat in find_repeats(flat, {"n": 2}).items()}


def hands_on(layer, x, shared):
    shared["first"] = x + shared["first"]
    return x.relu()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda layer, x, shared: x * shared["first"], {1: 0, 2: 0, 3: 0}),
        (lambda layer, x, shared: x * shared["second" if layer.layer_idx % 2 else "first"], {2: 0, 3: 1}),
        (lambda layer, x, shared: x.relu() if layer.layer_idx else x.tanh(), {2: 1, 3: 1}),
        (lambda layer, x, shared: x / (layer.layer_idx + 1), {}),
        (lambda layer, x, shared: x + shared["first"].add_(1), {}),
        (lambda layer, x, shared: x * float(layer.linear.bias[0]), {}),
        (hands_on, {}),
    ],
)
def test_only_a_layer_that_does_the_same_is_a_repeat(body, expected):
    assert originals(Stack(body)) == expected


def test_a_setting_counts_though_the_run_does_not_reach_it():
    def windowed(layer, x, shared):
        return x * 2 if len(x) > layer.window else x.relu()

    assert originals(Stack(windowed, lambda index: {"window": 100 if index < 3 else 200})) == {1: 0, 2: 0}


def test_a_tensor_that_is_no_weight_is_a_layers_own():
    assert originals(Stack(lambda layer, x, _: x * layer.scale, lambda _: {"scale": torch.rand(4)})) == {}
