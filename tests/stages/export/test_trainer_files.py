"""What a trainer saves beside the weights is used: Lightning's hyperparameters, and a model in a dict."""

import argparse
import inspect
from types import SimpleNamespace

import pytest

from modelmake.core.base.errors import StageError
from modelmake.stage_args.export import CheckpointArgs, FileSource
from tests.stages.export.exports import RecordingJob

pytestmark = pytest.mark.slow

SCALED = """
    class Net(nn.Module):
        def __init__(self, width, scale=1.0):
            super().__init__()
            self.fc, self.scale = nn.Linear(4, width), scale

        def forward(self, x):
            return self.fc(x) * self.scale
"""


def test_hyper_parameters_make_the_model_and_only_those_that_it_takes_trace_again(exports):
    exports.code(SCALED)
    state = exports.eager(width=3).state_dict()

    def saved(**values):
        return exports.save({"state_dict": state, "hyper_parameters": {"width": 3, **values}}, "net.ckpt")

    exports.build(weights=saved(scale=2.0, lr=0.1))
    exports.assert_matches(exports.eager(state, width=3, scale=2.0))
    assert exports.build(weights=saved(scale=2.0, lr=0.2)).ran() == ["net:checkpoint"]
    report = exports.build(weights=saved(scale=5.0, lr=0.2))
    assert "hyper_parameters" in report.reason("net", "trace")
    exports.assert_matches(exports.eager(state, width=3, scale=5.0))
    exports.build(weights="net.ckpt", config={"width": 3})
    exports.assert_matches(exports.eager(state, width=3))


class Lightning:
    def __init__(self, width, **others): ...

    def save_hyperparameters(self): ...


@pytest.mark.parametrize("trust_pickle", [False, True])
def test_which_hyper_parameters_a_factory_gets(job, tmp_path, trust_pickle):
    import torch

    from modelmake.stages.torch.checkpoint import hyper_parameters, stage

    job = RecordingJob(job.store, job.scratch, job.log_folder)

    def given(factory, saved, **beside):
        torch.save({"state_dict": {"w": torch.ones(1)}, "hyper_parameters": saved, **beside}, tmp_path / "a")
        args = CheckpointArgs(path=tmp_path / "a", label="a", key=None, trust_pickle=trust_pickle)
        checkpoint = SimpleNamespace(versions=stage.run(job, args)["versions"], label="a")
        return hyper_parameters.arguments_for(job, checkpoint, factory, inspect.signature(factory))

    saved = {"width": (2, [3]), "lr": 0.1}
    assert given(lambda width, **others: None, saved) == {"width": (2, [3])}
    assert given(Lightning, {**saved, "_instantiator": "cli"}) == saved
    assert given(lambda settings: None, saved, hparams_name="settings") == {"settings": saved}
    assert given(lambda width=1: None, None) == {}
    assert job.warnings == []
    for value in (argparse.Namespace(a=1), torch.ones(1), *[[torch.nn.ReLU()]] * trust_pickle):
        assert given(lambda width, act=None: None, {"width": 2, "act": value}) == {"width": 2}
        assert "for act, so the model's defaults are used" in job.warnings.pop()
        with pytest.raises(StageError, match="not loaded, for act"):
            given(lambda act: None, {"act": value})


def test_a_trusted_file_may_hold_its_model_in_a_dict(job, tmp_path):
    import torch

    from modelmake.stages.torch.load import load_module

    def load(content):
        torch.save(content, tmp_path / "best.pt")
        return load_module(job, FileSource(file=tmp_path / "best.pt", trust_pickle=True), None)[0]

    model = torch.nn.Linear(2, 2)
    assert torch.equal(load({"ema": None, "model": model, "loss": torch.nn.MSELoss()}).bias, model.bias)
    for content, words in (
        ({"model": model, "ema": torch.nn.Linear(2, 2)}, "holds 2 models: 'model', 'ema'"),
        (model.state_dict(), "holds no model"),
    ):
        with pytest.raises(StageError, match=words) as caught:
            load(content)
        assert "trust_pickle" not in str(caught.value)
