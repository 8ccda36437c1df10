"""TorchScript's exporter stands in where the first one refuses, and what its trace freezes is found."""

from importlib.metadata import version

import numpy as np
import pytest

from modelmake.core.base.errors import UsageError
from tests.projects import Project, search

pytestmark = pytest.mark.slow

MODELS = """
    import torch
    from torch import nn
    from torch.jit._script import script  # torch 2.16 has it only here.
    from torch.nn.utils import rnn

    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.rnn = nn.RNN(4, 3, batch_first=True, nonlinearity="relu")

        def forward(self, x):
            return self.rnn(x)[0]

    class Packed(nn.Module):
        def __init__(self):
            super().__init__()
            self.gru = nn.GRU(4, 3, batch_first=True)
            self.stack = nn.ModuleList([nn.LSTM(4, 3, bidirectional=True), nn.RNN(6, 2, num_layers=2)])

        def forward(self, x, lengths):
            packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
            again = rnn.pack_padded_sequence(x.transpose(0, 1), lengths, enforce_sorted=False)
            steps = self.stack[1](self.stack[0](again)[0])[0]
            return self.gru(packed)[1][0], *rnn.pad_packed_sequence(steps, batch_first=True)

    def fake_quantized(version):
        from torch.ao import quantization

        model = nn.Sequential(quantization.QuantStub(), nn.Linear(4, 3))
        model.qconfig = quantization.get_default_qat_qconfig("x86", version)
        model = quantization.prepare_qat(model)
        model(torch.randn(16, 4))
        return model.apply(quantization.disable_observer)

    class Spectra(nn.Module):
        def forward(self, x, sound):
            window = torch.hann_window(16)
            spectrum = torch.stft(sound, 16, 4, window=window, return_complex=True)
            return (
                torch.fft.irfft2(torch.fft.rfft2(x) * 2, s=x.shape[-2:], norm="ortho"),
                torch.istft(spectrum * 2, 16, 4, window=window),
            )

    class Gated(nn.Linear):
        def __init__(self):
            super().__init__(4, 4)

        def forward(self, x):
            return super().forward(x) * (2 if self.bias.sum() > 0 else 3)

    class Lines(nn.Module):
        def __init__(self, name):
            super().__init__()
            self.forward = globals()[name]

    def own_branch(x):
        if x.max() > 1000:
            return x * 2
        return x + 1

    def own_number(x):
        return x.median(1).values * x.max().item()

    def library_branch(x):
        import scaling
        return scaling.limited(x)

    def library_assertion(x):
        import scaling
        return scaling.checked(x)

    def library_mistake(x):
        import scaling
        return scaling.signed(x)

    def nested(x):
        return x * 2 if x.shape[0] > 8 and x.shape[1] > 512 else x + 1

    def remainder(x):
        return x * 2 if (x.shape[0] * x.shape[1]) % 1009 == 0 else x + 1

    def inner(x):
        y = torch.cat([x[0], x[0], x[:, 0]])
        return y * 2 if y.shape[0] == 3002 else y

    def product(x):
        return x * 2 if x.flatten().shape[0] == 70001 else x

    def harmless(x):
        y = x.unsqueeze(2).expand(-1, -1, 3)
        assert y.shape[0] == len(x), f"{y.shape} has another batch"
        torch._assert(y.shape[1] > 0, f"{y.shape} is empty")
        y = y[:, : x.shape[1] // 2 + 1].reshape(x.shape[0], -1) * int(y.shape[2]) ** 0.5
        return y.t().contiguous().t() if x.shape[0] > 50 else y

    def rescaled(x):
        return nn.functional.interpolate(
            x[None], scale_factor=64 / x.shape[1], mode="linear", recompute_scale_factor=True
        ), x[:, : (x.shape[1] * 0.7).long() if torch.jit.is_tracing() else int(x.shape[1] * 0.7)]

    def length(x):
        return x * 2 if len(x) > 5000 else x + 1

    def caught(x):
        try:
            if len(x) > 5000:
                raise ValueError
        except ValueError:
            return x * 2
        return x + 1

    def in_bytes(x):
        return x * 2 if x.nbytes > 1 << 40 else x + 1

    def in_text(x):
        return x * 2 if f"{x.max():.0f}" == "1255" else x + 1

    def in_thread(x):
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(1) as pool:
            return x * 2 if pool.submit(lambda: bool(x.max() > 1000)).result() else x + 1

    def looked_up(x):
        return x * {2241: 0.5}.get(x.shape[1], 2.0)

    class Masked(nn.TransformerEncoder):
        def __init__(self):
            super().__init__(nn.TransformerEncoderLayer(4, 1, 4), 1, enable_nested_tensor=False)

        def forward(self, x):
            hidden = torch.ones(3, 3, dtype=torch.bool).triu(1) & (x[:, 0] < 1000)
            return super().forward(x, torch.zeros(3, 3).masked_fill(hidden, -torch.inf))

    def selected(x):
        y = x[x > -1000]
        return x * 2 if y.shape[0] == 0 else x + 1

    @script
    def largest(x):
        return x.max()

    @script
    def stacked(x):
        rows = torch.zeros(0, 4)
        for n in range(x.shape[0]):
            rows = torch.cat([rows, x[n].unsqueeze(0) * n])
        return rows

    def growing(x):
        return stacked(x)

    def after_script(x):
        return x * 2 if largest(x) > 1000 else x + 1
"""
LIBRARY = """
    def limited(x):
        return x / x.max() if x.max() > 1000 else x + 1

    def checked(x):
        if (x > 1000).any():
            raise ValueError("too large")
        return x + 1

    def signed(x):
        return x + 1 if x.min() > 0 else -x
"""
RULES = """
    def lines(name, label="", **keywords):
        keywords = {"config": {"name": name}, "inputs": {"x": "float32[b,n]"}} | keywords
        export(name + label, model="models.py:Lines", **keywords)

    steps = {"x": "float32[b,t,4]"}
    export("recurrent", model="models.py:Recurrent", inputs=steps)
    export("packed", model="models.py:Packed", inputs=steps | {"lengths": "int64[b]"}, opset=17)
    for name, version in (("fake-quantized", 0), ("fused", 1)):
        rows = {"x": "float32[b,4]"}
        export(name, model="models.py:fake_quantized", config={"version": version}, inputs=rows)
    export("spectra", model="models.py:Spectra", inputs={"x": "float32[1,h,w]", "sound": "float32[1,64]"})
    for name in ("own_branch", "own_number", "library_branch", "library_assertion", "library_mistake"):
        lines(name)
    for name in ("own_branch", "library_assertion"):
        lines(name, "-dynamo", exporter="dynamo")
    lines("growing", inputs={"x": "float32[3,4]"}, exporter="torchscript")
    traced = "own_branch nested remainder inner product harmless rescaled length selected after_script"
    export("masked", model="models.py:Masked", inputs={"x": "float32[3,4]"})
    lines("looked_up")
    for name in (*traced.split(), "caught", "in_bytes", "in_text", "in_thread", "looked_up"):
        lines(name, "-traced", exporter="torchscript")
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """One build of all the models, by the real command, with a library installed for the user."""
    folder = tmp_path_factory.mktemp("exporters")
    project = Project(folder / "project", folder / "store", None)
    project.write("models.py", MODELS)
    project.write("../site-packages/scaling.py", LIBRARY)
    project.rules(RULES)
    report = project.compile_json("--keep-going", status=1, PYTHONPATH=search(folder / "site-packages"))
    return project, report.targets


@pytest.mark.parametrize("name", ["recurrent", "packed", "fake-quantized", "fused", "library_assertion"])
def test_what_the_first_exporter_refuses_is_exported_by_the_second(built, name):
    project, targets = built
    assert targets[name]["verification"]["status"] == "passed"
    assert project.manifest(name)["exporter"] == "torchscript"


def test_the_second_exporters_model_keeps_its_dimensions_and_its_opset(built):
    import onnxruntime

    project, _ = built
    assert project.manifest("recurrent")["outputs"][0]["shape"] == ["b", "t", 3]
    assert project.manifest("packed")["opsets"] == {"ai.onnx": 17}
    x = np.random.default_rng(0).normal(size=(2, 21, 4)).astype(np.float32)
    run = onnxruntime.InferenceSession(project.path("packed")).run
    padded, steps, lengths = run(None, {"x": x, "lengths": np.array([5, 17])})
    alone, _, _ = run(None, {"x": x[:1, :5], "lengths": np.array([5])})
    assert steps.shape == (2, 17, 2)
    assert lengths.tolist() == [5, 17]
    np.testing.assert_allclose(padded[:1], alone, atol=1e-6)


def test_inverse_fourier_transforms(built):
    import onnxruntime

    project, targets = built
    assert targets["spectra"]["verification"]["status"] == "passed"
    assert project.manifest("spectra")["exporter"] == "dynamo"
    for shape in ((1, 5, 7), (1, 6, 10)):
        x, sound = (np.random.default_rng(0).normal(size=s).astype(np.float32) for s in (shape, (1, 64)))
        image, wave = onnxruntime.InferenceSession(project.path("spectra")).run(
            None, {"x": x, "sound": sound}
        )
        np.testing.assert_allclose(image, 2 * x * np.sqrt(x.size), atol=1e-3)
        np.testing.assert_allclose(wave, 2 * sound, atol=1e-3)


def test_values_in_the_users_own_code_are_never_frozen_unasked(built):
    _, targets = built
    auto, dynamo = (
        targets[name]["error"].partition("): ")[2] for name in ("own_branch", "own_branch-dynamo")
    )
    assert "if x.max() > 1000:" in auto
    assert auto.replace("own_branch/", "own_branch-dynamo/") == dynamo
    first, second = targets["own_number"]["error"].split("TorchScript's exporter fails too")
    assert "median" in first
    assert "it would freeze" in second


def test_dynamo_alone_tries_no_other_exporter(built):
    assert "TorchScript" not in built[1]["library_assertion-dynamo"]["error"]


def test_the_first_error_leads_when_the_second_exporters_model_is_wrong(built):
    first, second = built[1]["library_mistake"]["error"].split("TorchScript's exporter fails too")
    assert "data-dependent control flow" in first
    assert "differs from the source" in second


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("library_branch", "a branch on values in limited (scaling.py:2)"),
        ("own_branch-traced", "a branch on values in own_branch (models.py)"),
        ("selected-traced", "a branch on values in selected"),
        ("after_script-traced", "a branch on values in after_script"),
        ("product-traced", 'a branch on sizes in product (models.py); give "b" and "n" a fixed size'),
        ("caught-traced", "a size in caught"),
        ("in_bytes-traced", "a size in in_bytes"),
        ("in_text-traced", "a value in in_text"),
        ("in_thread-traced", "a value in in_thread"),
        ("looked_up-traced", "a size in looked_up"),
        ("looked_up", "looks up a dynamic size in a dict or a set"),
        ("masked", "a branch on values in _detect_is_causal_mask"),
        ("length-traced", 'a size in length (models.py); give "b" a fixed size'),
    ],
)
def test_a_frozen_value_that_no_case_changes_is_inconclusive(built, name, reason):
    if name == "looked_up" and version("torch").startswith("2.9."):
        # Its exporter cannot trace this at all.
        assert "unhashable type" in built[1][name]["error"]
        return
    verification = built[1][name]["verification"]
    assert verification["status"] == "inconclusive"
    assert reason in verification["reason"]


@pytest.mark.parametrize(
    ("name", "size"), [("nested", "b=9, n=513"), ("remainder", "=1009"), ("inner", "differs from the source")]
)
def test_a_frozen_branch_on_sizes_is_solved_and_run(built, name, size):
    assert size in built[1][f"{name}-traced"]["error"]


def test_sizes_that_are_constant_or_change_no_result_raise_no_doubt(built):
    assert built[1]["harmless-traced"]["verification"]["status"] == "passed"


def test_sizes_are_rounded_as_python_rounds_them(built):
    import onnxruntime

    run = onnxruntime.InferenceSession(built[0].path("rescaled-traced")).run
    for n in range(2, 200):
        resized, cut = run(None, {"x": np.ones((1, n), np.float32)})
        assert (resized.shape[2], cut.shape[1]) == (int(n * (64 / n)), int(n * 0.7))


def test_a_tensor_may_grow_in_a_scripted_loop(built):
    assert built[1]["growing"]["verification"]["status"] == "passed"


def test_new_weights_are_traced_again_and_a_comment_is_not(exports, project):
    import torch

    project.write("models/net.py", MODELS)
    for bias in (1.0, -1.0):
        state = {"weight": torch.eye(4), "bias": torch.full([4], bias)}
        report = exports.build(
            model="models/net.py:Gated", weights=exports.save(state), exporter="torchscript"
        )
        assert report.ran("trace") == ["net"]
        exports.assert_matches(exports.eager(state, "Gated"))
    assert report.targets["net"]["verification"]["status"] == "passed"
    exports.build(model="models/net.py:Lines", config={"name": "own_branch"}, exporter="torchscript")
    project.edit("models/net.py", "import torch\n", "import torch\n# One more line.\n")
    assert project.build().ran("trace") == []
    exports.assert_equals_clean_build()


def test_an_operator_that_the_model_imports_after_the_registry_was_built(exports):
    exports.code("""
        @torch.library.custom_op("torchvision::nms", mutates_args=())
        def nms(boxes: torch.Tensor, scores: torch.Tensor, threshold: float) -> torch.Tensor:
            return scores.argsort(descending=True)

        @nms.register_fake
        def _(boxes, scores, threshold):
            return scores.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)

        class Net(nn.Module):
            def forward(self, x):
                # The boxes end before they start, so none suppresses another.
                return nms(x * 0 + torch.tensor([1.0, 1, 0, 0]), torch.arange(5.0), 0.5)
    """)
    exports.build(exporter="dynamo", inputs={"x": "float32[5,4]"})
    assert "NonMaxSuppression" in exports.project.manifest("net")["operators"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"exporter": "torchscrip"}, 'Did you mean "torchscript"'),
        ({"exporter": "torchscript", "report": True}, "report has no effect"),
    ],
)
def test_a_wrong_exporter_is_refused_where_it_is_declared(exports, keywords, message):
    with pytest.raises(UsageError, match=message):
        exports.build(**keywords)
