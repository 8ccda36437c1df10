import numpy as np
import onnx
import pytest
import yaml
from safetensors.numpy import save

from modelmake import UsageError
from tests.stages.onnx.small_models import floats, run, unary
from tests.stages.plugins.plugin_folders import (
    ALPHA,
    GATE_REFERENCE,
    QUICK_GELU,
    chain,
    gate,
    gated,
    graph,
    operators,
)

RULE = 'replace_plugins("fused", onnx_file("net", "net.onnx"), plugin_dir="plugins")\n'


def save_net(project, seed=0, alpha=ALPHA):
    body = "h = MatMul(x, w)\n" + gated("h", "a") + "y = Sin(a)"
    onnx.save(graph(body, w=floats(4, 4, seed=seed), alpha=np.float32(alpha)), project / "net.onnx")


def fused(project):
    return onnx.load(project.path("fused"))


@pytest.fixture
def project(project):
    save_net(project)
    project.write("plugins/gate/pattern.py", gate(**QUICK_GELU))
    project.rules(RULE)
    return project


def test_only_the_weights_that_a_pattern_read_rerun_it(project):
    project.build()
    assert operators(fused(project)) == ["MatMul", "QuickGelu", "Sin"]
    assert yaml.safe_load(project.output("fused")["config.yaml"])["instances"][0]["outputs"] == ["a"]
    assert project.manifest("fused")["plugins"] == {"gate": {"op": "QuickGelu", "replaced": 1, "skipped": []}}

    save_net(project, seed=1)
    result = project.build()
    assert (result.ran("plugins"), result.ran("link")) == ([], ["fused", "net"])

    save_net(project, seed=1, alpha=3)
    assert 'read by the plugin "gate"' in project.build().reason("fused", "plugins")
    assert fused(project).graph.node[1].attribute[0].f == 3
    assert project.output("fused") == project.clean_build().output("fused")


@pytest.mark.slow
def test_a_weight_that_a_checkpoint_gives_through_a_cast_is_tracked(project):
    module = """
        import torch

        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.alpha = torch.nn.Parameter(torch.ones(1))
                self.bias = torch.nn.Parameter(torch.ones(4))

            def forward(self, x):
                return x * torch.sigmoid(x * self.alpha) + self.bias
    """
    project.write("net.py", module)
    project.rules("""
        net = export("net", model="net.py:Net", weights="net.safetensors", inputs={"x": "float32[n,4]"},
                     verify=False)
        replace_plugins("fused", net, plugin_dir="plugins")
    """)

    def build(alpha, bias):
        project.write(
            "net.safetensors", save({"alpha": np.float16([alpha]), "bias": np.full(4, bias, "float16")})
        )
        return project.build("fused")

    build(2, 0)
    assert build(2, 1).ran("plugins") == []
    result = build(3, 1)
    assert (result.ran("plugins"), result.ran("trace")) == (["fused"], [])
    assert fused(project).graph.node[0].attribute[0].f == 3


@pytest.mark.parametrize("folder", ["plugins", "../elsewhere"])
def test_editing_adding_and_removing_patterns(project, folder):
    project.write(
        f"{folder}/gate/pattern.py", "from tuning import SHIFT\n" + gate("alpha.values.item() + SHIFT")
    )
    project.write(f"{folder}/gate/tuning.py", "SHIFT = 0\n")
    project.rules(RULE.replace('"plugins"', repr(folder)))
    project.build(verify="off")

    project.edit(f"{folder}/gate/tuning.py", "0", "0  # none")
    assert project.build(verify="off").ran() == []
    project.edit(f"{folder}/gate/tuning.py", "0", "1")
    result = project.build(verify="off")
    assert result.ran() == ["fused:link", "fused:plugins"]
    assert "tuning.py" in result.reason("fused", "plugins")

    (project / folder / "wave").mkdir()
    project.build(verify="off")
    added = project.write(f"{folder}/wave/pattern.py", chain("wave", "Sin"))
    assert project.build(verify="off").ran() == ["fused:link", "fused:plugins"]
    assert operators(fused(project)) == ["MatMul", "Gate", "Wave"]
    added.unlink()
    project.build(verify="off")
    assert operators(fused(project)) == ["MatMul", "Gate", "Sin"]


def test_a_reference_is_a_tracked_input_of_the_check(project):
    project.write("plugins/gate/pattern.py", gate())
    assert project.build("fused").targets["fused"]["verification"]["status"] == "wiring only"
    assert 'no kernel for "gate"' in project.failure("fused", require_verified=True)
    project.write("plugins/gate/pattern.py", gate() + GATE_REFERENCE)
    assert project.build("fused", require_verified=True).ran() == ["fused:plugins", "fused:verify"]

    good = project.output("fused")
    project.edit("plugins/gate/pattern.py", "-alpha", "alpha")
    assert "differs from the source" in project.failure("fused")
    assert project.output("fused") == good


def test_a_config_is_a_tracked_input(project):
    project.write("config.yaml", "{name: wave, op: Wave, instances: [{inputs: [a], outputs: [y]}]}")
    project.rules('replace_plugins("fused", "net.onnx", config="config.yaml")')
    project.build(verify="quick")
    project.edit("config.yaml", "op: Wave", "op: Ripple")
    project.build(verify="quick")
    assert operators(fused(project))[-1] == "Ripple"


def test_an_error_in_a_pattern_shows_its_line(project):
    project.edit("plugins/gate/pattern.py", "node.i().inputs", "node.i(7).inputs")
    error = project.failure("fused")
    assert 'replace_plugins "fused" (rules/main.py:2)' in error
    assert "plugins/gate/pattern.py:8 in get_matching_subgraphs: x, alpha = node.i(7).inputs" in error


def test_later_targets_are_not_run_without_the_kernel(project):
    project.write("plugins/gate/pattern.py", gate() + GATE_REFERENCE)
    project.write("more/wave/pattern.py", chain("wave", "Sin"))
    onnx.save(unary("Neg", "float[n,4]"), project / "tail.onnx")
    project.rules(
        RULE
        + 'merge("merged", ["fused", "tail.onnx"])\n'
        + 'convert("converted", "fused", opset=17, metadata={"a": 1})\n'
        + 'replace_plugins("again", "fused", plugin_dir="more")\n'
    )
    result = project.build()
    for name in ("merged", "converted", "again"):
        assert result.targets[name]["verification"]["status"] == "not run"
        assert "Gate" in result.targets[name]["verification"]["reason"]


def test_calibration_says_to_replace_plugins_last(project):
    project.write("plugins/gate/pattern.py", gate())
    np.savez(project / "real.npz", x=floats(2, 4))
    project.rules(RULE + 'quantize("small", "fused", mode="int8", calibration="real.npz")')
    assert "quantize first and replace last" in project.failure("small", verify="off")


def test_later_targets_are_verified_with_a_built_in_kernel(project):
    onnx.save(unary("Neg", "float[n,4]"), project / "tail.onnx")
    project.rules(RULE + 'merge("merged", ["fused", "tail.onnx"])')
    project.build("merged", require_verified=True)
    x = floats(2, 4)
    expected = -run(project / "net.onnx", x=x)["y"]
    np.testing.assert_allclose(run(project.path("merged"), x=x)["output"], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "it needs plugin_dir"),
        ('plugin_dir="plugin"', 'plugin does not exist. Did you mean "plugins"?'),
        ('plugin_dir="plugins", config="lost.yaml"', "lost.yaml does not exist"),
        ('plugin_dir="plugins", libraries=["lost.so"]', "lost.so does not exist"),
        ('plugin_dir="plugins", include=3', "include must be a list"),
        ('plugin_dir="plugins", allow_no_match="yes"', "allow_no_match must be True or False"),
        ('plugins_dir="plugins"', 'Did you mean "plugin_dir"?'),
    ],
)
def test_bad_declarations(project, arguments, message):
    project.rules(f'replace_plugins("fused", "net.onnx", {arguments})')
    with pytest.raises(UsageError) as raised:
        project.build()
    assert message in str(raised.value)


def test_the_model_without_plugins_follows_through_other_rules(project):
    project.write("plugins/gate/pattern.py", gate())
    fast = 'optimize("fast", convert("newer", prefix("named", "fused", "p-"), opset=21))'
    project.rules(f'{RULE}quantize("small", {fast}, mode="fp16")')
    # Only the model without plugins can be run to measure its values.
    assert not any("only the constants were checked" in text for text in project.build().warnings["small"])
    project.edit("rules/main.py", '"fused", "p-"', '"copy.onnx", "p-"')
    project.write("copy.onnx", project.path("fused").read_bytes())
    assert any("only the constants were checked" in text for text in project.build().warnings["small"])
