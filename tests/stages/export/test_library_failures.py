"""A trace that fails inside a library names a remedy that works, and not a line to rewrite."""

import pytest

from modelmake.stages.torch.messages import Line, model_line

pytestmark = pytest.mark.slow

MODELS = """
    F = nn.functional

    class Decoder(nn.Module):
        def __init__(self, **given):
            super().__init__()
            self.given = given
            self.layers = nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 1, 4), 1)

        def forward(self, x):
            return self.layers(x, x, nn.Transformer.generate_square_subsequent_mask(3), **self.given)

    class Sampled(nn.Module):
        def __init__(self, **given):
            super().__init__()
            self.given = given

        def forward(self, x):
            return torch.distributions.Normal(x, 2.0, **self.given).log_prob(x * 2)

    class OneHot(Sampled):
        def forward(self, x):
            return F.one_hot(x.argmax(1), **self.given)

    class Loss(nn.Module):
        def forward(self, x):
            return F.gaussian_nll_loss(x, x * 2, x.exp())
"""
REMEDIES = {
    "Decoder": ("tgt_is_causal=True", {"tgt_is_causal": True}),
    "Sampled": ("validate_args=False", {"validate_args": False}),
    "OneHot": ("num_classes", {"num_classes": 4}),
}


def declared(name, model, config=None):
    keywords = {"model": f"models/net.py:{model}", "inputs": {"x": "float32[3,4]"}, "config": config}
    return f"export({name!r}, exporter='dynamo', **{keywords})"


def test_a_branch_inside_torch_has_a_remedy_that_works(exports, project):
    exports.code(MODELS)
    failing = [declared(model, model) for model in [*REMEDIES, "Loss"]]
    mended = [declared(f"{model}-mended", model, config) for model, (_, config) in REMEDIES.items()]
    project.rules("\n".join([*failing, *mended]))
    report = project.attempt(keep_going=True)
    errors = {name: target["error"] for name, target in report.targets.items() if target["error"]}
    assert errors.keys() == {*REMEDIES, "Loss"}
    for model, (words, _) in REMEDIES.items():
        assert words in errors[model]
    assert "torch/nn/functional.py" in errors["Loss"] and "That line is part of torch" in errors["Loss"]
    assert all("models/net.py" in error and "torch.cond" not in error for error in errors.values())


def test_a_size_that_affine_grid_fixes_is_to_be_declared_with_a_number(exports):
    exports.forward("return nn.functional.affine_grid(theta, x.size(), False)", parameters="x, theta")
    theta = {"theta": "float32[n,2,3]"}
    error = exports.failure(inputs={"x": "float32[n,1,h,w]", **theta}, exporter="dynamo")
    assert "affine_grid needs fixed sizes" in error and "Keep sizes symbolic" not in error
    exports.build(inputs={"x": "float32[n,1,4,5]", **theta}, exporter="dynamo")


def test_a_view_of_attention_inside_transformers_needs_eager_attention(project):
    import transformers

    config = transformers.T5Config(vocab_size=9, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    transformers.T5EncoderModel(config).save_pretrained(project / "t5")
    project.rules("""
        t5 = dict(model="t5", exporter="dynamo", inputs={"input_ids": "int64[2,3]"})
        export("plain", **t5)
        export("eager", **t5, config={"attn_implementation": "eager"})
    """)
    report = project.attempt(keep_going=True)
    assert report.statuses == {"plain": "failed", "eager": "built"}
    assert "modeling_t5.py" in report.error and 'put "attn_implementation": "eager" in config' in report.error
    assert "Write that step" not in report.error


def test_a_library_is_told_from_torch_in_an_environment_that_is_named_torch(monkeypatch):
    site = "/envs/torch/lib/python3.11/site-packages"
    monkeypatch.setattr("modelmake.stages.torch.messages._is_user_file", lambda file: False)
    files = ["torch/_ops.py", "torch/nn/functional.py", "timm/layers.py", "timm/net.py"]
    line = model_line(Line(f"{site}/{file}", 1) for file in files)
    assert (line.place, [inner.place for inner in line.calls]) == (
        "timm/layers.py:1",
        ["torch/nn/functional.py:1"],
    )
