"""Weights that nothing loads are a warning, and those that a factory loads in its own way are not."""

import copy
import textwrap

import pytest

from tests.stages.export.exports import LINEAR

pytestmark = pytest.mark.slow

BOTH = ["weight", "bias"]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("", BOTH),
        ("net = copy.deepcopy(net).half()", BOTH),
        ("nn.init.trunc_normal_(net.weight, std=2); nn.init.zeros_(net.bias)", ["weight"]),
        ("nn.init.xavier_normal_(net.weight); net.bias.data *= 0", ["weight"]),
        ("net.weight = nn.Parameter(torch.randn(8, 8) / 8); net.bias.data *= 0.1", BOTH),
        ("net = nn.Embedding(8, 8, padding_idx=0)", ["weight"]),
        ("net = nn.BatchNorm1d(8); net.register_buffer('basis', torch.rand(3))", ["basis"]),
        ("net = torch.jit.trace(net, torch.ones(8))", BOTH),
        ("net = torch.export.export(net, (torch.ones(8),)).module()", BOTH),
        ("net.load_state_dict({'bias': saved['bias']}, strict=False)", ["weight"]),
        ("net.load_state_dict(saved)", []),
        ("net.load_state_dict(saved, assign=True)", []),
        ("net.weight.data, net.bias.data = saved.values()", []),
        ("net.weight.data.numpy()[:] = 2; net.bias.data[:] = 1", []),
        ("net(torch.eye(8)[0]).sum().backward(); torch.optim.AdamW(net.parameters()).step()", []),
        ("net = nn.Linear(8, 8, device='meta')", []),
    ],
)
def test_only_what_is_surely_random_is_reported(code, expected):
    import torch

    from modelmake.stages.torch.random_weights import RandomWeights

    # The saved values are the very ones that the model starts with.
    torch.manual_seed(0)
    names = {"torch": torch, "nn": torch.nn, "copy": copy, "saved": torch.nn.Linear(8, 8).state_dict()}
    torch.manual_seed(0)
    with RandomWeights() as watcher:
        exec(f"net = nn.Linear(8, 8)\n{code}", names)
    assert watcher.left_in(names["net"]) == expected


def test_a_model_without_weights_passes_with_a_warning_that_what_is_made_from_it_inherits(exports, project):
    factory = """
        def trained():
            net = Net()
            net.load_state_dict(torch.load("models/net.pt"))
            return net

        def lazy():
            return nn.Sequential(nn.LazyLinear(2, bias=False))
    """
    exports.code(LINEAR, textwrap.dedent(factory))
    exports.save(exports.state(1))
    project.rules("""
        for name in ("Net", "trained", "lazy"):
            export(name.lower(), model=f"models/net.py:{name}", inputs={"x": "float32[batch,4]"})
        convert("old", "net", opset=17)
    """)
    report = project.compile_json("--require-verified", "old", "trained", "lazy")
    text = "nothing loads these weights, so they keep their random initial values: "
    assert report.warnings == {
        "net": [f"{text}fc.weight, fc.bias"],
        "old": [f"net: {text}fc.weight, fc.bias"],
        "trained": [],
        "lazy": [f"{text}0.weight"],
    }


def test_a_record_that_two_checkpoints_share_names_neither(exports, project):
    exports.code(LINEAR)
    for name in ("one", "two"):
        weights = exports.save({"fc.weight": exports.state(1)["fc.weight"]}, f"models/{name}.pt")
        report = exports.build(weights=weights, strict=False)
        assert report.warnings == {
            "net": ["the checkpoint lacks these, which keep their initial values: fc.bias"]
        }
    assert report.ran("trace") == []
    exports.assert_equals_clean_build()


def test_a_loader_that_skips_a_part_in_silence_is_found_out(exports):
    loader = """
        class Partly(Net):
            def load_state_dict(self, state):
                self.fc.weight.data.copy_(state["fc.weight"])
    """
    exports.code(LINEAR, loader)
    report = exports.build(model="models/net.py:Partly", weights=exports.save(exports.state(1)))
    (warning,) = report.warnings["net"]
    assert warning.endswith("random initial values: fc.bias")
