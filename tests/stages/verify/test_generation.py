"""The check of a decoder finds the faults that show only with a past, with padding or on a long text."""

import numpy as np
import onnx
import pytest

from modelmake.core.base.errors import StageError
from modelmake.stage_args.onnx import LinkArgs, WeightTable
from modelmake.stage_args.verify import FullCheckArgs, OnnxReference, OnnxUnderTest, QualityLimits
from modelmake.stages.onnx import link
from modelmake.stages.onnx.generative import TASK, WINDOW
from modelmake.stages.onnx.slots import Dimension, Graph
from modelmake.stages.verify import full
from modelmake.stages.verify.generation.divergence import divergence
from tests.stages.onnx.small_models import floats, import_model, parse

DECODER = """
g (int64[b,s] input_ids, int64[b,"p+s"] attention_mask, int64[b,s] position_ids,
   float[b,1,p,8] "past_key_values.0.key")
=> (float[b,s,40] logits, float[b,1,"p+s",8] "present.0.key")
<int64 zero = {0}, int64 one = {1}, int64[1] ones = {1}, int64[2] middle = {1, 2}, int64 window = {1100}>
{
    words = Gather(table, input_ids)
    places = Gather(positions, position_ids)
    x = Add(words, places)
    new = Unsqueeze(x, ones)
    "present.0.key" = Concat<axis=2>("past_key_values.0.key", new)
    cache_shape = Shape<start=2, end=3>("past_key_values.0.key")
    past = Squeeze(cache_shape)
    mask_shape = Shape<start=1>(attention_mask)
    total = Squeeze(mask_shape)
    keys_at = Range(zero, total, one)
    queries = Range(past, total, one)
    queries_at = Unsqueeze(queries, ones)
    distance = Sub(queries_at, keys_at)
    is_before = GreaterOrEqual(distance, zero)
    is_near = Less(distance, window)
    in_reach = And(is_before, is_near)
    kept = Cast<to=9>(attention_mask)
    is_token = Unsqueeze(kept, middle)
    is_seen = And(in_reach, is_token)
    is_itself = Equal(distance, zero)
    allowed = Or(is_seen, is_itself)
    mixed = Attention<scale=0.05>(new, "present.0.key", "present.0.key", allowed)
    rows = Squeeze(mixed, ones)
    logits = MatMul(rows, head)
}
"""
TOKENS = {"input_ids": np.arange(30).reshape(1, 30)}


def decoder(old="", new="", *, noise=0.0, is_marked=True):
    assert old in DECODER
    weights = {"table": floats(40, 8), "positions": floats(1200, 8, seed=1)}
    head = floats(8, 40, seed=2) + noise * floats(8, 40, seed=3)
    model = parse(
        DECODER.replace(old, new) if old else DECODER, opset=23, ir_version=11, head=head, **weights
    )
    onnx.helper.set_model_props(
        model, {WINDOW: "1100"} | ({TASK: "text-generation-with-past"} if is_marked else {})
    )
    return model


@pytest.fixture
def check(job):
    def stored(model):
        parts = import_model(job, model)
        graph = parts["graph"]
        weights = [WeightTable(slots=parts["slots"])]
        return graph, link.run(job, LinkArgs(graph=graph, weights=weights))["model"]

    def run(artifact, source=None, dimensions=None, second_check=None, **options):
        graph, model = stored(artifact)
        graph = Graph(Graph.load(job.store, graph).model, dimensions or {}).save(job.store)
        reference = OnnxReference(model=stored(source or decoder())[1])
        args = FullCheckArgs(artifact=OnnxUnderTest(model=model, graph=graph), reference=reference, **options)
        return full.run(job, args, second_check=second_check)["report"].data

    return run


def test_a_right_decoder_passes_past_its_window(check):
    report = check(decoder())
    assert (report["status"], report["longest"]) == ("passed", 1116)
    assert report["steps"] > report["cases"] > 3


@pytest.mark.parametrize(
    ("old", "new", "case"),
    [
        (
            'Concat<axis=2>("past_key_values.0.key", new)',
            'Concat<axis=2>(new, "past_key_values.0.key")',
            "one row",
        ),
        ("And(is_before, is_near)", "Identity(is_near)", "one row"),
        ("And(in_reach, is_token)", "Identity(in_reach)", "rows with padding"),
        ("And(is_before, is_near)", "Identity(is_before)", "past the attention window"),
    ],
)
def test_a_fault_is_found_by_the_case_that_shows_it(check, job, old, new, case):
    with pytest.raises(StageError, match=f'"logits" differs from the source\n.*seeded: {case}'):
        check(decoder(old, new))
    assert "steps" in np.load(job.log_folder / "rejected/inputs.npz")


def test_a_lossy_decoder_is_held_to_max_kl_on_real_text(check, stored):
    samples, noisy = stored(TOKENS), decoder(noise=0.5)
    report = check(noisy, samples=samples, limits=QualityLimits())
    assert (report["status"], report["max_kl"], report["tokens"]) == ("passed", 1.0, 30)
    assert 0.01 < report["kl"] < 1
    with pytest.raises(
        StageError, match=r"diverges from the source's by 0\.\d+ on average, and max_kl is 0.01"
    ):
        check(noisy, samples=samples, limits=QualityLimits(max_kl=0.01))
    assert check(noisy, limits=QualityLimits(max_kl=0.01))["status"] == "quality not checked"


def test_a_lossy_decoder_is_also_held_to_a_tolerance_that_is_given(check, stored):
    with pytest.raises(StageError, match='"logits" differs from the source'):
        check(decoder(noise=0.5), samples=stored(TOKENS), limits=QualityLimits(), atol=1e-3)


def test_a_lowered_min_cosine_does_not_ease_a_decoders_second_check(check):
    seen = []

    def second_check(source, cases, part, *, limits):
        seen.append(limits.accepts_loss)
        return {}

    check(decoder(), limits=QualityLimits(min_cosine=0.5), second_check=second_check)
    assert seen == [False]


def test_logits_that_are_never_finite_prove_nothing(check):
    broken = decoder(noise=np.nan)
    assert "NaN or infinite in every case" in check(broken, broken)["reason"]


def test_a_samples_padding_does_not_hide_its_tokens(check, stored):
    ids = np.pad(TOKENS["input_ids"] + 1, [(0, 0), (0, 900)])
    samples = stored({"input_ids": ids, "attention_mask": np.sign(ids)})
    assert check(decoder(noise=0.5), samples=samples, limits=QualityLimits())["tokens"] == 30


def test_a_short_past_does_not_keep_a_prompt_from_the_window(check):
    with pytest.raises(StageError, match="past the attention window, in steps of 1116"):
        check(
            decoder("And(is_before, is_near)", "Identity(is_before)"), dimensions={"p": Dimension(4, 0, 16)}
        )


def test_a_decoder_of_ones_own_generates_if_its_samples_are_tokens(check, stored):
    assert "steps" in check(decoder(is_marked=False), samples=stored(TOKENS))


def test_max_kl_is_refused_for_another_kind_of_model(check):
    with pytest.raises(StageError, match="max_kl is for a language model"):
        check(decoder("logits", "scores"), limits=QualityLimits(max_kl=0.1))


def test_the_divergence_is_scipys():
    from scipy import special, stats

    source, other = floats(3, 9) * 4, floats(3, 9, seed=1)
    source[0, 0] = other[0, 0] = -np.inf
    expected = stats.entropy(special.softmax(source, -1), special.softmax(other, -1), axis=-1)
    np.testing.assert_allclose(divergence(source, other), expected, rtol=1e-5)
