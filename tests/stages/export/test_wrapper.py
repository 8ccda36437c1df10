"""A hand-written decoder that holds a transformers model, and takes its cache as flat tensors."""

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.stages.export.exports import RecordingJob

pytestmark = pytest.mark.slow

DECODER = """
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, DynamicCache

    class Decoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.lm = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained("tiny"))

        def forward(self, input_ids, attention_mask, position_ids, key, value):
            cache = DynamicCache([(key, value)])
            logits = self.lm(
                input_ids, attention_mask=attention_mask, position_ids=position_ids, past_key_values=cache
            ).logits
            return {"logits": logits, "new_key": cache.layers[0].keys, "new_value": cache.layers[0].values}
"""
RULES = """
    cache = "float32[batch,1,past=0,16]"
    inputs = {
        "input_ids": "int64[batch,seq]",
        "attention_mask": "int64[batch,past+seq]",
        "position_ids": "int64[batch,seq]",
        "key": cache,
        "value": cache,
    }
    decoder = export("decoder", model="decoder.py:Decoder", weights="tiny", inputs=inputs)
    convert("older", decoder, opset=17)
    quantize("small", decoder, mode="int8-dynamic")
"""
SIZES = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}


def llama(seed=0, **changes):
    torch.manual_seed(seed)
    config = SIZES | {"num_hidden_layers": 1, "num_key_value_heads": 1, "tie_word_embeddings": True}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**config | changes)).eval()


def logits_in_steps(path, ids, empty=((1, 1, 0, 16),) * 2):
    """The logits of three tokens, then of one more, then of the rest."""
    session, cache, logits = onnxruntime.InferenceSession(path), [np.zeros(shape, "f") for shape in empty], []
    for start, end in ((0, 3), (3, 4), (4, ids.shape[1])):
        arrays = [ids[:, start:end], np.ones((1, end), np.int64), np.arange(start, end)[None], *cache]
        step, *cache = session.run(
            None, dict(zip((i.name for i in session.get_inputs()), arrays, strict=True))
        )
        logits.append(step)
    return np.concatenate(logits, 1)


def test_a_decoder_with_a_cache_is_converted_and_quantized_and_takes_new_weights_with_no_trace(project):
    project.write("decoder.py", DECODER)
    project.rules(RULES)
    ids = np.array([[5, 9, 33, 2, 60, 7, 11]])
    for seed, level in ((1, "full"), (2, "quick")):
        model = llama(seed)
        model.save_pretrained(project / "tiny")
        report = project.build(verify=level)
        assert report.ran("trace") == (["decoder"] if seed == 1 else [])
        assert report.warnings["decoder"] == []
        expected = model(torch.tensor(ids)).logits.detach()
        for target, tolerance in (("decoder", 1e-5), ("older", 1e-5), ("small", 0.02)):
            np.testing.assert_allclose(logits_in_steps(project.path(target), ids), expected, atol=tolerance)
    manifest = project.manifest("small")
    assert manifest["inputs"][1]["shape"] == ["batch", "past+seq"]
    assert manifest["outputs"][1]["shape"] == ["batch", 1, "past+seq", 16]


@pytest.mark.models
def test_a_wrapper_loads_a_model_from_the_hub(project):
    name = "distilbert/distilgpt2"
    project.write(
        "decoder.py",
        """
        import torch
        from transformers import DynamicCache, GPT2Config, GPT2LMHeadModel

        class Decoder(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.lm = GPT2LMHeadModel(GPT2Config(n_layer=6))

            def forward(self, ids, mask, positions, past):
                cache = DynamicCache(past)
                result = self.lm(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
                return {"logits": result.logits, "present": [(x.keys, x.values) for x in cache.layers]}
        """,
    )
    inputs = {"ids": "int64[b,seq]", "mask": "int64[b,past+seq]", "positions": "int64[b,seq]"}
    inputs["past"] = [("float32[b,12,past=0,64]",) * 2] * 6
    project.rules(f'export("decoder", model="decoder.py:Decoder", weights="hf://{name}", inputs={inputs})')
    project.compile("build", "--require-verified")
    ids = np.array([[464, 3139, 286, 4881, 318, 6342]])
    expected = transformers.AutoModelForCausalLM.from_pretrained(name)(torch.tensor(ids)).logits.detach()
    logits = logits_in_steps(project.path("decoder"), ids, [(1, 12, 0, 64)] * 12)
    np.testing.assert_allclose(logits, expected, atol=1e-3)


@pytest.fixture
def load(job, tmp_path):
    """Load the checkpoint in a folder into a module that has these attributes."""
    from modelmake.stage_args.export import Checkpoint, CheckpointArgs
    from modelmake.stages.torch.checkpoint import stage
    from modelmake.stages.torch.state_dict import load_weights

    def load(folder, **attributes):
        read = stage.run(job, CheckpointArgs(path=folder, label="saved", key=None, trust_pickle=False))
        checkpoint = Checkpoint(**read, label="saved", strict=True, is_chosen=False)
        recording = RecordingJob(**vars(job))
        load_weights(recording, torch.nn.ModuleDict(attributes), checkpoint, None)
        return recording.warnings

    return load


def assert_same(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("attribute", ["model", "lm"])
def test_a_body_is_loaded_from_a_model_with_a_head_and_the_reverse(load, tmp_path, attribute):
    saved, body, whole = llama(1, tie_word_embeddings=False), llama().model, llama()
    saved.save_pretrained(tmp_path / "whole")
    saved.model.save_pretrained(tmp_path / "body")
    (warning,) = load(tmp_path / "whole", **{attribute: body})
    assert "no use for these weights: lm_head.weight" in warning
    assert load(tmp_path / "body", **{attribute: whole}, lm_head=whole.lm_head) == []
    assert_same(body, saved.model)
    assert_same(whole.model, saved.model)
    assert whole.lm_head.weight is whole.model.embed_tokens.weight


def test_the_names_that_transformers_converts_are_converted(load, tmp_path):
    config = transformers.MixtralConfig(**SIZES, num_hidden_layers=1, num_key_value_heads=1)
    saved, held = transformers.MixtralForCausalLM(config), transformers.MixtralForCausalLM(config)
    saved.save_pretrained(tmp_path / "saved")
    assert load_file(tmp_path / "saved/model.safetensors").keys() - held.state_dict().keys()
    load(tmp_path / "saved", lm=held)
    assert_same(held, saved)


def test_a_checkpoint_of_the_whole_wrapper_is_loaded_as_it_is(load, tmp_path):
    saved, held = ({"model": llama(seed).model, "head": torch.nn.Linear(32, 2)} for seed in (1, 2))
    save_file(torch.nn.ModuleDict(saved).state_dict(), tmp_path / "model.safetensors")
    load(tmp_path / "model.safetensors", **held)
    assert_same(torch.nn.ModuleDict(held), torch.nn.ModuleDict(saved))


@pytest.mark.parametrize(
    ("changes", "own", "message"),
    [
        ({"num_hidden_layers": 2}, {}, "unexpected: lm.model.layers.1."),
        ({"vocab_size": 65}, {}, r"is \[65, 32\] but the model has \[64, 32\]"),
        ({"tie_word_embeddings": False}, {}, "different values for weights that the model ties"),
        ({}, {"head": torch.nn.Linear(1, 1)}, "missing: head.weight, head.bias"),
    ],
)
def test_a_checkpoint_that_does_not_fit_the_held_model_is_refused(load, tmp_path, changes, own, message):
    from modelmake.core.base.errors import StageError

    llama(1, **changes).save_pretrained(tmp_path / "saved")
    with pytest.raises(StageError, match=message):
        load(tmp_path / "saved", lm=llama(), **own)
