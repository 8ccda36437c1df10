"""Fitting a checkpoint to a module. The right weights are those that eager torch then holds."""

import pytest

from modelmake.core.base.errors import StageError
from modelmake.stage_args.export import Checkpoint, CheckpointArgs
from modelmake.stages.torch.checkpoint import stage

pytestmark = pytest.mark.slow


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def make(torch):
    return lambda: torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3))


@pytest.fixture
def load(torch, job, tmp_path):
    from modelmake.stages.torch.state_dict import load_weights

    def load(module, content, key=None, strict=True):
        torch.save(content, tmp_path / "net.pt")
        outputs = stage.run(
            job, CheckpointArgs(path=tmp_path / "net.pt", label="net.pt", key=key, trust_pickle=False)
        )
        load_weights(
            job, module, Checkpoint(**outputs, label="net.pt", strict=strict, is_chosen=key is not None), None
        )
        return module

    return load


def prefixed(prefix, state):
    return {prefix + name: value for name, value in state.items()}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: prefixed("module.", state),
        lambda state: prefixed("_orig_mod.module.", state),
        lambda state: {name.replace("0.", "0._orig_mod."): value for name, value in state.items()},
        lambda state: {"state_dict": prefixed("model.", state), "epoch": 3},
        lambda state: {"ema": {"n_averaged": state["1.num_batches_tracked"], **prefixed("module.", state)}},
        lambda state: {"generator": state, "critic": {"0.weight": state["0.bias"]}},
        lambda state: {"train_state": {"best_model": state}},
        lambda state: (state, {"epoch": 3}),
        lambda state: {**state, "epoch": 3},
    ],
)
def test_the_one_way_to_fit_is_found(torch, make, load, wrap):
    state = make().state_dict()
    torch.testing.assert_close(load(make(), wrap(state)).state_dict(), state, rtol=0, atol=0)


def test_the_model_may_be_the_one_with_the_wrapper(torch, make, load):
    state = make().state_dict()
    wrapper = load(torch.nn.ModuleDict({"model": make()}), state)
    torch.testing.assert_close(wrapper.model.state_dict(), state)


def test_two_ways_are_listed_and_weights_key_chooses(torch, make, load):
    content = {"model": make().state_dict(), "ema": prefixed("module.", make().state_dict())}
    with pytest.raises(StageError, match=r'(?s)2 ways.*weights_key="ema.module".*weights_key="model"'):
        load(make(), content)
    assert torch.equal(load(make(), content, "ema")[0].weight, content["ema"]["module.0.weight"])
    assert torch.equal(load(make(), content, "model")[0].weight, content["model"]["0.weight"])


def test_the_best_weights_beside_the_last_are_a_second_way(make, load):
    with pytest.raises(StageError, match='weights_key="best_net"'):
        load(make(), {"net": make().state_dict(), "best_net": make().state_dict()})


def test_every_misfit_is_listed(torch, make, load):
    state = make().state_dict() | {"head.weight": torch.ones(2), "0.weight": torch.ones(3, 5)}
    del state["0.bias"]
    with pytest.raises(StageError) as error:
        load(make(), {"model": state})
    assert str(error.value).splitlines()[:4] == [
        "net.pt does not fit the model.",
        "  missing: 0.bias",
        "  unexpected: head.weight",
        "  wrong shape: 0.weight is [3, 5] but the model has [3, 4]",
    ]


def test_strict_false_allows_all_but_wrong_shapes_and_no_fit_at_all(torch, make, load):
    weight = torch.ones(3, 4)
    assert torch.equal(load(make(), {"0.weight": weight, "other": weight}, strict=False)[0].weight, weight)
    with pytest.raises(StageError, match="wrong shape"):
        load(make(), {"0.weight": weight.T}, strict=False)
    with pytest.raises(StageError, match="No name is shared"):
        load(make(), {"other": weight}, strict=False)
    with pytest.raises(StageError, match="No name is shared"):
        load(make(), {"other": weight, "1.num_batches_tracked": torch.tensor(3)}, strict=False)


@pytest.mark.parametrize("stored", ["0.weight", "1.weight"])
def test_a_tied_weight_may_be_stored_once(torch, load, stored):
    module = torch.nn.Sequential(torch.nn.Embedding(5, 2), torch.nn.Linear(2, 5, bias=False))
    module[1].weight = module[0].weight
    assert load(module, {stored: torch.full([5, 2], 3.0)})[0].weight.eq(3).all()


def test_a_module_gets_its_extra_state_and_its_version(torch, load):
    class Versioned(torch.nn.Module):
        _version = 4

        def get_extra_state(self):
            return {"sizes": (1, 2), 3: [torch.ones(2), None]}

        def set_extra_state(self, state):
            self.extra = state

        def _load_from_state_dict(self, state, prefix, notes, *rest):
            self.loaded_version = notes.get("version")
            super()._load_from_state_dict(state, prefix, notes, *rest)

    loaded = load(torch.nn.Sequential(Versioned()), {"model": torch.nn.Sequential(Versioned()).state_dict()})[
        0
    ]
    assert loaded.loaded_version == 4
    assert loaded.extra["sizes"] == (1, 2)
    assert loaded.extra[3][0].tolist() == [1, 1]
