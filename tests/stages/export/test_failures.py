"""A wrong export fails, with a message to act on. A right one does not."""

import pytest

pytestmark = pytest.mark.slow

WRONG_SINE = """
    import torch
    from onnxscript import opset18 as op

    TABLE = {torch.ops.aten.sin.default: lambda x: op.Tanh(x)}
"""


@pytest.mark.parametrize(
    "line", ["y = x.reshape(len(x), -1)", "y = torch.stack([row for row in x])", "y = x + torch.ones(2, 4)"]
)
def test_a_dimension_that_the_model_fixes_is_named_with_its_line(exports, line):
    exports.forward("x = x * 2", line, "return y")
    error = exports.failure()
    assert '"batch" is declared dynamic, but the model fixes it at 2' in error
    assert f"models/net.py:6: {line}" in error


def test_a_dimension_stays_dynamic_at_an_example_of_one(exports):
    exports.forward("return (x + y.unsqueeze(1)).reshape(x.shape[0], -1)", parameters="x, y")
    exports.build(inputs={"x": "float32[batch=1,seq=1,4]", "y": "float32[batch,4]"}, ranges={"seq": (1, 8)})
    assert exports.interface[:2] == ["x: float32[batch,seq,4]", "y: float32[batch,4]"]


def test_data_dependent_control_flow_points_to_cond(exports, project):
    exports.forward("if x.sum() > 0:", "    return x * 2", "return -x")
    error = exports.failure()
    assert "models/net.py:5: if x.sum() > 0:" in error
    assert "torch.cond" in error
    exports.forward("return torch.cond(x.sum() > 0, lambda x: x * 2, lambda x: -x, (x,))")
    project.build()


def test_an_untranslated_operator_shows_its_out_arguments_and_its_caller(exports):
    exports.code("""
        @torch.library.custom_op("mine::fill", mutates_args=["result"])
        def fill(x: torch.Tensor, result: torch.Tensor) -> None:
            result.copy_(x)

        def filled(x):
            result = torch.empty_like(x)
            fill(x, result)
            return result

        class Net(nn.Module):
            def forward(self, x):
                return filled(x)
    """)
    error = exports.failure()
    for part in ("mine::fill has no translation", "writes to: result", "models/net.py:9: fill(x, result)"):
        assert part in error


def test_a_model_on_the_meta_device_is_told(exports):
    exports.code("def Net(): return nn.Linear(4, 4, device='meta')")
    assert "on the meta device, where they hold no values: weight, bias" in exports.failure()


@pytest.mark.parametrize("value", ["torch.rand_like(self.bias)", "(self.bias * 1).add_(x[0])"])
def test_a_branch_on_more_than_the_weights_is_not_frozen(exports, value):
    exports.code(f"class Net(nn.Linear):\n    def forward(self, x): return x if {value}.sum() > 0 else -x")
    assert "torch.cond" in exports.failure(config={"in_features": 4, "out_features": 4})


def test_inputs_that_the_model_refuses(exports):
    exports.forward("return x @ torch.ones(5, 2)")
    error = exports.failure()
    assert "fails on x: float32[batch,4] with batch=2" in error
    assert "models/net.py:5" in error


def test_other_example_sizes_are_tried(exports):
    exports.forward(
        "return a @ b.T + torch.ones(6)[: b.shape[1]].sum() * (b + torch.ones(6)[: b.shape[1]]).sum()",
        parameters="a, b",
    )
    exports.build(inputs={"a": "float32[rows,width]", "b": "float32[columns,width]"})


def test_wrong_names_are_told(exports):
    exports.forward("return {'boxes': x, 'scores': x + y}", parameters="x, y")
    assert "missing a required argument: 'y'" in exports.failure()
    inputs = {"x": "float32[4]", "y": "float32[4]"}
    assert 'Did you mean "scores"?' in exports.failure(inputs=inputs, outputs=["score"])
    assert 'would be the model\'s "boxes"' in exports.failure(inputs=inputs, outputs=["scores", "other"])


@pytest.mark.parametrize("condition", ["x.shape[0] == 1", "x.shape[0] > 700", "x.shape[0] % 37 == 0"])
def test_a_branch_frozen_at_the_example_is_caught(exports, condition):
    exports.forward(f"return x * 2 if {condition} else x * 3")
    exports.failure()
    exports.build(ranges={"batch": (2, 30)})


def test_an_export_that_is_wrong_only_under_padding_is_caught(exports):
    exports.forward(
        "x = input_ids.float()",
        "return x if torch.onnx.is_in_onnx_export() else x * attention_mask",
        parameters="input_ids, attention_mask",
    )
    exports.failure(inputs=dict.fromkeys(("input_ids", "attention_mask"), "int64[batch,seq]"))


@pytest.mark.parametrize(
    ("inner", "outer", "place"),
    [
        ("x.sin()", "x", 'submodule "blocks.1" (Wave)'),
        ("x.cos()", "x.sin()", 'in Net, before it calls submodule "last"'),
    ],
)
def test_a_small_mismatch_names_the_first_submodule_and_keeps_the_last_artifact(
    exports, project, inner, outer, place
):
    exports.code(f"""
        class Wave(nn.Module):
            def forward(self, x):
                return {inner}

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.blocks = nn.Sequential(nn.Linear(4, 4), Wave(), nn.Linear(4, 4))
                self.last = nn.Linear(4, 4)

            def forward(self, x):
                x = self.blocks(x)
                return self.last({outer}) * 1e-7
    """)
    exports.build()
    good = project.output("net")
    project.write("models/table.py", WRONG_SINE)
    assert place in exports.failure(custom_translation_table="models/table.py:TABLE")
    assert project.output("net") == good


@pytest.mark.parametrize(
    "line",
    [
        "return x.round().topk(2)",
        "return x.log()",
        "return x + torch.randn_like(x)",
        "return torch.fft.rfft(x), x[x > 0]",
        "return x * abs(x.shape[0] - 5), x.split(3, dim=1), x.unbind(1), torch.tensor([-7, 7]) // 2",
    ],
)
def test_a_right_export_is_not_refused(exports, line):
    exports.forward(line)
    exports.build()


@pytest.mark.parametrize("mask", ["allowed", "torch.where(allowed, 0, -torch.inf)"])
def test_attention_to_nothing_gives_zeros_as_in_torch(exports, mask):
    import torch

    if "where" in mask and torch.__version__ < (2, 13):
        pytest.skip("this release's exporter fails on `where` with an int and a float")
    exports.forward(
        "allowed = torch.ones(3, 3, dtype=torch.bool).tril(-1)",
        f"return nn.functional.scaled_dot_product_attention(x, x, x, {mask})",
    )
    exports.build(inputs={"x": "float32[batch,2,3,4]"})


def test_a_recurrent_layer_stays_dynamic(exports):
    exports.code("def Net(): return nn.LSTM(4, 8, batch_first=True)")
    exports.build(inputs={"x": "float32[batch,seq,4]"})
    assert exports.interface[1] == "output_0: float32[batch,seq,8]"


def test_recurrent_and_transformer_layers_stay_dynamic(exports):
    import torch

    if torch.__version__ < (2, 11):
        pytest.skip("only TorchScript's exporter keeps the LSTM dynamic, and it fixes the attention's length")
    exports.code("""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.lstm = nn.LSTM(4, 8, batch_first=True)
                self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1)

            def forward(self, x, attention_mask):
                return self.encoder(self.lstm(x)[0], src_key_padding_mask=attention_mask == 0)
    """)
    exports.build(inputs={"x": "float32[batch,seq,4]", "attention_mask": "int64[batch,seq]"})
    assert exports.interface[-1] == "output: float32[batch,seq,8]"
