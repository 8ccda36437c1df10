"""Cases, samples and engines keep the relations between the dimensions of a traced model."""

from pathlib import Path

import numpy as np
import pytest

from modelmake.core.base.errors import StageError
from modelmake.runtime.errors import OutOfRange
from modelmake.runtime.model import DescribedModel
from modelmake.runtime.tensors import TensorSpec
from modelmake.stages.engines.profile import Profile
from modelmake.stages.onnx.slots import Dimension
from modelmake.stages.samples.fitting import Fitter
from modelmake.stages.verify.interface import Interface
from tests.stages.onnx.small_models import floats

STEP = """g (float[b,seq] x, float[b,past] past, int64[b,"past+seq"] mask, int64[b,seq] positions)
    => (float[b,n] y) { y = Concat<axis=1>(past, x) }"""
SIZES = {"b": Dimension(2), "seq": Dimension(3, 1, 4), "past": Dimension(5, 0, 6)}


@pytest.fixture
def calls(verify):
    def run(text=STEP, dimensions=SIZES, **options):
        seen = []

        def source(**feeds):
            seen.append(feeds)
            return np.concatenate([feeds["past"], feeds["x"]], 1)

        verify(text, source, dimensions=dimensions, **options)
        return seen

    return run


def sample(past, seq, total):
    mask = np.arange(total) >= past - 1
    arrays = {"x": floats(2, seq), "past": floats(2, past), "mask": np.int64([mask, mask])}
    return arrays | {"positions": np.zeros((2, seq), np.int64)}


def test_a_seeded_mask_pads_the_past_on_the_left_and_positions_follow_the_past(calls):
    stepped = [feeds for feeds in calls() if feeds["past"].size]
    assert any(not feeds["mask"].all() for feeds in stepped)
    for feeds in stepped:
        past, seq = feeds["past"].shape[1], feeds["x"].shape[1]
        assert feeds["mask"].shape[1] == past + seq
        assert feeds["mask"][:, past:].all()
        assert (np.diff(feeds["mask"]) >= 0).all()
        assert feeds["positions"][0].tolist() == list(range(past, past + seq))


@pytest.mark.parametrize(("past", "seq", "fitted"), [(20, 9, (6, 4)), (0, 2, (0, 2))])
def test_an_inherited_sample_is_resized_within_the_relation(calls, stored, past, seq, fitted):
    seen = calls(samples=stored(sample(past, seq, past + seq)), inherited=True)
    sizes = [(feeds["past"].shape[1], feeds["x"].shape[1]) for feeds in seen]
    assert sizes[0] == fitted
    assert [feeds["mask"].shape[1] for feeds in seen] == list(map(sum, sizes))
    assert all(feeds["mask"].any(1).all() and feeds["past"].all() for feeds in seen)


@pytest.mark.parametrize("inherited", [False, True])
def test_a_sample_that_breaks_a_relation_is_refused(calls, stored, inherited):
    with pytest.raises(StageError, match=r'sample0.npz .* "mask" is 4, but must be past\+seq, which is 5'):
        calls(samples=stored(sample(3, 2, 4)), inherited=inherited)


def test_a_formula_that_another_exporter_wrote_need_not_hold_in_a_sample(calls, stored):
    text = STEP.replace("past+seq", "past + 1")
    seen = calls(text, {"past": Dimension(None, 0, 8)}, samples=stored(sample(3, 2, 5)))
    assert seen[0]["mask"].shape == (2, 5)


def test_a_sample_for_fixed_sizes_is_padded_term_by_term():
    inputs = [TensorSpec(name, "int64", (1, size)) for name, size in (("x", 3), ("past", 4), ("mask", 7))]
    fitter = Fitter(inputs, {"x": [1, "seq"], "past": [1, "past"], "mask": [1, "past+seq"]}, ())

    def fitted(*lengths):
        arrays = {spec.name: np.ones((1, n), np.int64) for spec, n in zip(inputs, lengths, strict=True)}
        ((_, arrays),) = fitter.samples([("one", arrays)])
        return [array[0].tolist() for array in arrays.values()]

    assert fitted(2, 1, 3) == [[1, 1, 0], [1, 0, 0, 0], [1, 0, 0, 0, 1, 1, 0]]
    assert fitted(4, 0, 4) == [[1, 1, 1], [0, 0, 0, 0], [0, 0, 0, 0, 1, 1, 1]]
    with pytest.raises(StageError, match=r"the sample one .* must be past\+seq"):
        fitted(2, 1, 4)


def test_an_engine_is_built_for_the_ranges_of_the_names_and_refuses_other_sizes():
    class Engine(DescribedModel):
        def run(self, feeds):
            self.check_ranges(feeds)
            return dict(feeds)

    entry = {"name": "x", "dtype": "float32", "shape": ["32*h", "w+1"]}
    source = Interface([TensorSpec.described(entry)], {"h": Dimension(3), "w": Dimension(3)})
    profile = Profile(source, {"h": (2, None, 4), "w": (5, None, 5)})
    assert [shapes["x"] for shapes in profile.shapes()] == [(64, 6), (96, 6), (128, 6)]
    engine = Engine(Path("engine"), profile.description({"inputs": [entry], "outputs": [entry]}))
    assert engine.inputs[0].shape == engine.outputs[0].shape == ("32*h", 6)
    assert engine(floats(128, 6))[0].shape == (128, 6)
    for height, message in ((100, r"is 100, but must be 32\*h"), (160, '"h" from 2 to 4')):
        with pytest.raises(OutOfRange, match=message):
            engine(floats(height, 6))
