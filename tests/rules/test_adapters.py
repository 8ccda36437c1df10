"""LoRA adapters, as PEFT saves them. The expected results are those of PEFT's own unmerged model."""

import copy
import json

import numpy as np
import pytest

from modelmake import UsageError
from tests.stages.onnx.small_models import run
from tests.stages.tflite.tiny import save_model

pytestmark = pytest.mark.slow

IDS = np.array([[2, 5, 6, 8, 3], [2, 9, 10, 11, 3]])
NET = """
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self, groups=1, tied=False):
            super().__init__()
            self.table = nn.Embedding(12, 8)
            self.conv = nn.Conv1d(8, 8, 3, padding=1, groups=groups)
            self.attention = nn.MultiheadAttention(8, 2, batch_first=True)
            self.square = nn.Linear(8, 8)
            self.unused = nn.Linear(2, 2)
            self.head = nn.Linear(8, 12)
            if tied:
                self.head.weight = self.table.weight

        def forward(self, ids):
            x = self.conv(self.table(ids).transpose(1, 2)).transpose(1, 2)
            return self.head(self.square(x + self.attention(x, x, x)[0]))
"""
EXPORT = 'export("net", model="net.py:Net", weights="net.pt", inputs={"ids": "int64[b,s]"}, adapter="lora"'


def train(model, folder, seed=0, **options):
    """Save an adapter whose every tensor has moved, and return the model with it."""
    import peft
    import torch

    torch.manual_seed(seed)
    adapted = peft.get_peft_model(copy.deepcopy(model), peft.LoraConfig(**options))
    with torch.no_grad():
        for weight in adapted.parameters():
            if weight.requires_grad:
                weight += torch.randn_like(weight) * 0.1
    adapted.save_pretrained(folder)
    return adapted.eval()


def own_net(project, **config):
    import torch

    scope = {}
    exec(project.write("net.py", NET).read_text(), scope)
    net = scope["Net"](**config).eval()
    torch.save(net.state_dict(), project / "net.pt")
    return net


def assert_same_text_results(project, target, adapted, output="logits"):
    import torch

    names = [entry["name"] for entry in project.manifest(target)["inputs"]]
    feeds = {"input_ids": IDS, "attention_mask": np.ones_like(IDS), "token_type_ids": np.zeros_like(IDS)}
    ours = run(project.path(target), **{name: feeds[name] for name in names})[output]
    with torch.no_grad():
        np.testing.assert_allclose(ours, adapted(input_ids=torch.tensor(IDS))[output], atol=2e-5)
    assert project.manifest(target)["verification"]["status"] == "passed"


def test_each_kind_of_layer_and_scaling_is_merged(project):
    import torch

    options = {
        "target_modules": ["table", "conv", "attention", "square", "unused"],
        "modules_to_save": ["head"],
        "r": 4,
        "lora_alpha": 6,
        "rank_pattern": {"square": 2},
        "alpha_pattern": {"conv": 1},
        "use_rslora": True,
        "bias": "lora_only",
    }
    net = own_net(project)
    project.rules(EXPORT + ")")
    for seed in range(2):
        adapted = train(net, project / "lora", seed, **options)
        report = project.build()
        with torch.no_grad():
            expected = adapted(torch.tensor(IDS))
        np.testing.assert_allclose(run(project.path("net"), ids=IDS)["output"], expected, atol=1e-5)
    kinds = {entry.partition(":")[2] for entry in report.ran()}
    assert kinds == {"checkpoint", "architecture", "derive", "link", "verify"}

    adapted = train(net, project / "lora", target_modules=["square"], lora_bias=True)
    assert project.build().ran("trace") == []
    with torch.no_grad():
        expected = adapted(torch.tensor(IDS))
    np.testing.assert_allclose(run(project.path("net"), ids=IDS)["output"], expected, atol=1e-5)
    assert project.output("net") == project.clean_build().output("net")


def test_what_cannot_be_merged_is_named(project):
    net = own_net(project, tied=True)
    project.rules(EXPORT + ', config={"tied": True})')
    train(net, project / "lora", target_modules=["square"], use_dora=True)
    assert "lora has use_dora=True, which cannot be merged" in project.failure()
    train(net, project / "lora", target_modules=["square"], init_lora_weights="pissa", r=2)
    assert "init_lora_weights='pissa'" in project.failure()
    train(net, project / "lora", target_modules=["head"])
    assert 'changes "head.weight" and not "table.weight"' in project.failure()

    path = project / "lora/adapter_config.json"
    config = json.loads(path.read_text())
    for edit, message in (({"r": 4}, "has a rank of 8"), ({"peft_type": "IA3"}, "only LoRA can be merged")):
        path.write_text(json.dumps(config | edit))
        assert message in project.failure()
    path.unlink()
    assert "lora is no folder with an adapter_config.json" in project.failure()

    net.other, net.square = net.square, type(net.square)(8, 5)
    train(net, project / "lora", target_modules=["other"])
    assert '"other.weight", which the model does not have' in project.failure()
    train(net, project / "lora", target_modules=["square"])
    assert "that has the shape [8, 8], and the adapter gives [5, 8]" in project.failure()


def store_size(project):
    return sum(path.stat().st_size for path in project.store.rglob("*") if path.is_file())


def test_adapters_share_their_bases_trace_and_untouched_tensors(project):
    import transformers

    sizes = {"n_embd": 256, "n_layer": 1, "n_head": 2, "n_positions": 16, "vocab_size": 12}
    transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes)).save_pretrained(project / "base")
    base = transformers.AutoModelForCausalLM.from_pretrained(project / "base")
    project.rules('export("base", model="./base")')
    project.build()
    before = store_size(project)

    # attn.c_proj is square, so only the layer's class tells that its weight is transposed.
    options = {"target_modules": ["c_attn", "c_proj"], "fan_in_fan_out": True, "task_type": "CAUSAL_LM"}
    adapted = [train(base, project / f"lora{n}", n, r=n + 1, **options) for n in range(3)]
    project.rules('for n in range(3): export(f"net{n}", model="./base", adapter=f"lora{n}")')
    assert project.build().ran("trace") == []
    touched = 4 * 256 * (768 + 256 + 1024)
    assert store_size(project) - before < 1.2 * 3 * touched
    for n in range(3):
        assert_same_text_results(project, f"net{n}", adapted[n])

    # The head is tied to the embeddings, and the adapter changes each in its own way.
    adapted = train(base, project / "lora0", target_modules=["wte"], modules_to_save=["lm_head"])
    project.build("net0")
    assert_same_text_results(project, "net0", adapted)


def test_an_adapters_folder_finds_its_base_and_brings_its_own_head(project):
    import transformers

    save_model(project / "base", "bert", "AutoModelForMaskedLM")
    base = transformers.AutoModelForSequenceClassification.from_pretrained(project / "base", num_labels=5)
    options = {"target_modules": ["query"], "modules_to_save": ["pooler"], "task_type": "SEQ_CLS"}
    adapted = train(base, project / "lora", **options)
    project.write("lora/special_tokens_map.json", "{}")
    project.rules("""
        net = export("net", model="./lora")
        tflite("mobile", net, shapes={"batch_size": 2, "sequence_length": 5})
    """)
    assert project.build().warnings["net"] == []
    assert_same_text_results(project, "net", adapted)
    assert project.manifest("mobile")["verification"]["status"] == "passed"
    assert {"vocab.txt", "special_tokens_map.json"} < project.output("net").keys()
    assert len(json.loads(project.output("net")["config.json"])["id2label"]) == 5

    (project / "base").rename(project / "moved")
    with pytest.raises(UsageError, match="Give that model as model=, and this folder as adapter="):
        project.attempt()


def test_a_new_adapter_is_refitted_into_a_tflite_file(project):
    net = own_net(project)
    project.rules(EXPORT + ')\ntflite("lite", "net", shapes={"b": 2, "s": 5})')
    for seed, expected in enumerate((["lite"], [])):
        train(net, project / "lora", seed, r=seed + 1, target_modules=["square", "conv", "table"])
        assert project.build("lite").ran("convert") == expected
        assert project.manifest("lite")["verification"]["status"] == "passed"


def test_a_weight_whose_value_the_trace_has_frozen_cannot_be_adapted(project):
    train(own_net(project), project / "lora", target_modules=["square"])
    project.edit("net.py", "return self.head(", "return self.square.weight[0, 0].item() * self.head(")
    project.rules(EXPORT + ")")
    assert 'changes "square.weight", but the model\'s Python code uses' in project.failure(verify="quick")
