"""Each kind of model, and each way for one to describe its inputs. A build also compares it with eager."""

import numpy as np
import pytest

from tests.stages.export.exports import LINEAR

pytestmark = pytest.mark.slow


def test_a_factory_gets_its_config_and_a_fixed_seed(exports, project):
    exports.code("def make(width, bias):\n    return nn.Linear(4, width, bias)")
    project.write("models/net.yaml", "width: 3\nbias: false\n")
    exports.build(model="models/net.py:make", config="models/net.yaml", outputs=["y"])
    assert exports.interface == ["x: float32[batch,4]", "y: float32[batch,3]"]
    assert [tensor.name for tensor in exports.model.graph.initializer] == ["weight"]
    exports.assert_equals_clean_build()

    project.edit("models/net.py", "def make", "# A comment.\ndef make")
    project.write("models/net.yaml", "bias: false\nwidth: 3\n")
    assert project.build().ran() == []
    project.write("models/net.yaml", "widht: 3\nbias: false\n")
    assert 'Did you mean "width"?' in project.failure()


def test_an_instance_is_unwrapped_and_put_in_eval_mode(exports):
    exports.code("net = torch.compile(nn.Sequential(nn.Dropout(0.9), nn.ReLU()).train())")
    exports.build(model="models/net.py:net")
    assert [node.op_type for node in exports.model.graph.node] == ["Relu"]


def test_lazy_parameters_are_made(exports):
    exports.build(model="torch.nn:LazyLinear", config={"out_features": 2})
    assert exports.interface[-1] == "output: float32[batch,2]"


def test_a_saved_program_describes_itself_and_takes_new_weights(exports, project):
    import torch

    exports.code(LINEAR)
    module = exports.eager()
    rows = torch.export.Dim("rows", max=9)
    program = torch.export.export(module, (torch.ones(2, 4),), dynamic_shapes=({0: rows},))
    torch.export.save(program, project / "models/net.pt2")
    exports.build(model="models/net.pt2", inputs=None)
    assert exports.interface == ["x: float32[x_dim_0,4]", "output: float32[x_dim_0,4]"]
    exports.assert_matches(module)

    for seed in (1, 2):
        report = exports.build(model="models/net.pt2", weights=exports.save(exports.state(seed)))
    assert report.ran("trace") == []
    assert exports.interface[0] == "x: float32[batch,4]"
    exports.assert_matches(exports.eager(exports.state(2)))


def test_a_factory_may_give_a_program_with_keywords_and_constants(exports):
    exports.code("""
        class Net(nn.Module):
            def forward(self, x, times, *, shift):
                return x * times + shift

        def make():
            return torch.export.export(Net(), (torch.ones(4), 3), {"shift": torch.ones(4)})
    """)
    exports.build(model="models/net.py:make", inputs=None)
    ones = np.ones(4, np.float32)
    assert exports.run(x=ones, shift=ones)[0].tolist() == [4] * 4


LOOPING = """
    # From torch 2.16 on, they have no public names.
    from torch.jit._script import script
    from torch.jit._trace import trace

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(4, 4)

        def forward(self, x):
            for _ in range(x.shape[0]):
                x = self.fc(x)
            if x.sum() > 0:
                x = x * 2
            return x

    def scripted():
        return script(Net())

    def traced():
        return trace(nn.Linear(4, 4), torch.ones(1, 4))

    @script
    def function(x, unused):
        return x.tanh()
"""


def test_torchscript_keeps_its_loops_and_follows_its_weights(exports):
    exports.code(LOOPING)
    for seed in (1, 2):
        exports.build(model="models/net.py:scripted", weights=exports.save(exports.state(seed)), opset=21)
    exports.assert_matches(exports.eager(exports.state(2)), rows=5)
    assert exports.model.opset_import[0].version == 21
    exports.assert_equals_clean_build()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_torchscript_file_and_a_function(exports, project):
    exports.code(LOOPING.replace("@script", ""), "function = trace(function, (torch.ones(1),) * 2)")
    module = exports.eager(name="traced")
    module.save(project / "models/net.pt")
    exports.build(model="models/net.pt")
    exports.assert_matches(module)
    exports.build(model="models/net.py:function", inputs={"a": "float32[n]", "b": "float32[n]"})
    assert exports.interface[:2] == ["a: float32[n]", "b: float32[n]"]


def test_an_exportable_module_with_nested_arguments(exports):
    import torch

    if torch.__version__ < (2, 13) and not hasattr(torch.onnx, "ExportableModule"):
        pytest.skip("this release of torch has no ExportableModule")
    exports.code("""
        from dataclasses import dataclass

        @dataclass
        class Pair:
            left: torch.Tensor
            right: torch.Tensor | None

        class Net(torch.onnx.ExportableModule):
            def forward(self, pair, extras, mask=None, *, power):
                total = pair.left + extras["scales"][0]
                return Pair(total**power, None), {"rows": total.shape[0], "same": [pair.left]}

            def example_arguments(self):
                return (Pair(torch.ones(1, 4), None), {"scales": [torch.ones(4)]}), {"power": 2}

            def input_names(self):
                return ["x"]

            def output_names(self):
                return ["y"]

            def dynamic_shapes(self):
                return {"pair": [{0: torch.export.Dim("batch", max=64)}, None], "extras": None, "power": None}
    """)
    exports.build(inputs=None)
    assert exports.interface == [
        "x: float32[batch,4]",
        "extras_scales_0: float32[4]",
        "y: float32[batch,4]",
        "output_1_rows: int64[]",
        "output_1_same_0: float32[batch,4]",
    ]


@pytest.mark.parametrize(
    ("model", "config", "channels"),
    [("kornia.color:RgbToGrayscale", None, 1), ("kornia.color:RgbToYuv", None, 3)],
)
def test_a_kornia_module_describes_itself(exports, model, config, channels):
    exports.build(model=model, config=config, inputs=None)
    assert exports.interface == [
        "input: float32[dim_0,3,dim_2,dim_3]",
        f"output: float32[dim_0,{channels},dim_2,dim_3]",
    ]


def test_kornia_metadata_and_refusal(exports, project):
    exports.code("""
        class Net(nn.ReLU):
            ONNX_EXPORTABLE = True
            ONNX_DEFAULT_INPUTSHAPE = [-1, 5]
            ONNX_EXPORT_PSEUDO_SHAPE = [1, 5]
            ADDITIONAL_METADATA = [("author", "me"), ("kind", "theirs")]
    """)
    exports.build(inputs=None, metadata={"kind": "mine"})
    assert {entry.key: entry.value for entry in exports.model.metadata_props} == {
        "author": "me",
        "kind": "mine",
    }
    project.edit("models/net.py", "True", "False")
    assert "ONNX_EXPORTABLE is False" in project.failure()


def test_samples_give_the_signature(exports, project):
    def save(offset):
        for rows in (1, 3):
            ids = np.zeros((rows, 2), np.int64)
            np.savez(project / f"models/{rows}.npz", ids=ids, x=np.full((rows, 2), offset, np.float32))

    exports.forward("return x + ids", parameters="x, ids")
    assert "inputs=" in exports.failure(inputs=None)
    save(1)
    exports.build(inputs=None, samples="models/*.npz")
    assert exports.interface == ["x: float32[batch,2]", "ids: int64[batch,2]", "output: float32[batch,2]"]
    save(2)
    assert project.build().ran("trace") == []

    exports.forward("return a - b", parameters="a, b")
    assert "input_names=" in project.failure()
    exports.build(inputs=None, samples="models/*.npz", input_names=["x", "ids"])
    assert exports.run(x=np.float32([[5, 5]]), ids=np.int64([[1, 2]]))[0].tolist() == [[4, 3]]


def test_a_model_of_thousands_of_nested_layers(exports):
    exports.code("""
        class Net(nn.Module):
            def __init__(self, depth=300):
                super().__init__()
                rest = [Net(depth - 1)] if depth else []
                self.layers = nn.Sequential(*(nn.Identity() for _ in range(5)), *rest)

            def forward(self, x):
                return self.layers(x)

        def make():
            return nn.Sequential(Net(), nn.ReLU())
    """)
    exports.build(model="models/net.py:make")
