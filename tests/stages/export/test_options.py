"""The exporter's options, under torch's own names."""

import numpy as np
import pytest

from tests.stages.export.exports import LINEAR

pytestmark = pytest.mark.slow


def test_inputs_go_by_keyword_and_constants_and_methods_are_honoured(exports):
    exports.code("""
        class Net(nn.Module):
            def encode(self, a, factor, b, mask=None):
                return {"sum": a + b, "difference": (a - b) * factor, "unwanted": a}
    """)
    inputs = {"b": "float32[n]", "a": "float32[n]", "mask": None}
    exports.build(method="encode", inputs=inputs, kwargs={"factor": 10}, outputs=["difference", "sum"])
    assert exports.interface == [
        "b: float32[n]",
        "a: float32[n]",
        "difference: float32[n]",
        "sum: float32[n]",
    ]
    results = exports.run(a=np.float32([3]), b=np.float32([1]))
    assert [result.item() for result in results] == [20, 4]


def test_nested_inputs_become_what_the_method_asks_for(exports):
    exports.code("""
        from dataclasses import dataclass

        @dataclass
        class Batch:
            image: torch.Tensor
            levels: list

        class Net(nn.Module):
            def forward(self, batch: Batch | None):
                return batch.image - batch.levels[1]
    """)
    exports.build(inputs={"batch": {"image": "float32[n]", "levels": ["int8[]", "float32[n]"]}})
    assert exports.interface[:3] == [
        "batch_image: float32[n]",
        "batch_levels_0: int8[]",
        "batch_levels_1: float32[n]",
    ]


@pytest.mark.parametrize(
    "dynamic",
    [{"dynamic_axes": {"rows": {0: "n"}, "fc.bias": {0: "twice"}}}, {"dynamic_shapes": {"x": {0: "n"}}}],
)
def test_names_and_dynamic_dimensions_as_torch_spells_them(exports, dynamic):
    exports.code(LINEAR.replace("return self.fc(x)", "return torch.cat([self.fc(x), x]), x, x"))
    exports.build(
        inputs={"x": "float32[1,4]"}, input_names=["rows"], output_names=["fc.bias", "linear"], **dynamic
    )
    assert exports.interface == [
        "rows: float32[n,4]",
        f"fc.bias: float32[{'twice' if 'dynamic_axes' in dynamic else '2*n'},4]",
        "linear: float32[n,4]",
        "output_2: float32[n,4]",
    ]


@pytest.mark.parametrize("opset", [11, 13, 17, 18, 23, 26])
def test_the_opset_asked_for_is_written(exports, opset):
    import onnx

    exports.forward(
        "a, b = nn.functional.layer_norm(x, [4]).chunk(2, dim=-1)",
        "return nn.functional.gelu(a).softmax(dim=1) * b.mean(1, keepdim=True)",
    )
    exports.build(inputs={"x": "float32[batch,3,4]"}, opset=opset)
    assert [(entry.domain, entry.version) for entry in exports.model.opset_import] == [("", opset)]
    onnx.checker.check_model(exports.model, full_check=True)


def test_a_translation_table_is_used_and_tracked(exports, project):
    exports.code("""
        @torch.library.custom_op("mine::triple", mutates_args=())
        def triple(x: torch.Tensor) -> torch.Tensor:
            return x * 3

        triple.register_fake(torch.empty_like)

        class Net(nn.Module):
            def forward(self, x):
                return triple(x)
    """)
    error = exports.failure()
    for part in (
        "mine::triple(Tensor x) -> Tensor",
        "models/net.py:11: return triple(x)",
        "custom_translation_table",
    ):
        assert part in error
    project.write(
        "models/table.py",
        """
        import torch
        from onnxscript import opset18 as op

        TABLE = {torch.ops.mine.triple.default: lambda x: op.Add(x, op.Add(x, x))}
        """,
    )
    exports.build(custom_translation_table="models/table.py:TABLE")
    project.edit("models/table.py", "op.Add(x, x)", "x")
    assert "output" in project.failure()


def test_weights_as_inputs(exports):
    exports.code(LINEAR)
    state = exports.state(1)
    exports.build(weights=exports.save(state), keep_initializers_as_inputs=True, external_data=True)
    graph = exports.model.graph
    assert [value.name for value in graph.input] == ["x", "fc.weight", "fc.bias"]
    assert len(graph.initializer) == 2

    exports.build(weights="models/net.pt", export_params=False)
    assert not exports.model.graph.initializer
    x = np.ones((1, 4), np.float32)
    weights = {name: value.numpy() for name, value in state.items()}
    np.testing.assert_allclose(
        exports.run(x=x, **weights)[0], x @ weights["fc.weight"].T + weights["fc.bias"], 1e-5
    )


def test_none_leaves_a_switch_at_its_default(exports):
    exports.code(LINEAR)
    state = exports.state(1)
    exports.build(weights=exports.save(state))
    switches = dict.fromkeys(("strict", "export_params", "optimize", "report", "trust_pickle", "verify"))
    assert exports.build(weights="models/net.pt", **switches).ran() == []
    assert len(exports.model.graph.initializer) == 2

    del state["fc.bias"]
    assert "missing: fc.bias" in exports.failure(weights=exports.save(state), **switches)


def test_half_precision(exports):
    exports.code(LINEAR)
    exports.build(inputs={"x": "float16[batch,4]"}, dtype="float16")
    assert exports.interface == ["x: float16[batch,4]", "output: float16[batch,4]"]


def test_optimizing_changes_no_result(exports):
    exports.forward(
        "return torch.log(x * 0 + 1e-10), x * 1.000001 - x, x.clamp(max=0).clamp(min=1), x.view(x.shape)"
    )
    x = np.full((1, 4), 1e6, np.float32)
    exports.build(optimize=False)
    plain, nodes = exports.run(x=x), len(exports.model.graph.node)
    exports.build()
    np.testing.assert_array_equal(exports.run(x=x), plain)
    assert len(exports.model.graph.node) < nodes


@pytest.mark.parametrize("line", ["return x.relu()", "return torch.linalg.eigvalsh(x)"])
def test_debug_files_stay_beside_the_log(exports, project, line):
    exports.forward(line)
    exports.declare(inputs={"x": "float32[4,4]"}, report=True, profile=True, dump_exported_program=True)
    assert project.attempt().ok == ("relu" in line)
    from pathlib import Path

    folder = Path(project.compile("log", "net", "--path").stdout.strip())
    assert {".md", ".pt2", ".txt"} <= {path.suffix for path in folder.rglob("*")}
