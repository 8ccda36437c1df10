"""Which of a checkpoint's tensors go in the trace's key as the model loads. Nothing is traced here."""

import gc
import textwrap
from pathlib import Path

import pytest

from modelmake.stage_args.export import (
    ArchitectureArgs,
    Checkpoint,
    CheckpointArgs,
    CodeSource,
    PretrainedSource,
)
from tests.stages.export.exports import RecordingJob

pytestmark = pytest.mark.slow

NET = """
import _thread, ctypes, queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import nn
from torch.utils.dlpack import to_dlpack

KEPT = {{}}

def in_bare_thread(function):
    results = queue.Queue()
    _thread.start_new_thread(lambda: results.put(function()), ())
    return results.get()

def unseen_copy(tensor):
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        return tensor.clone()

class Wrapper(torch.Tensor):
    def __new__(cls, inner):
        wrapper = cls._make_wrapper_subclass(cls, inner.shape)
        wrapper.held = inner
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, func, types, args, kwargs=None):
        return Wrapper(func(*(getattr(arg, "held", arg) for arg in args), **kwargs or {{}}))

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("w", torch.zeros(4))
        self.other = nn.Parameter(torch.zeros(4))
{0}

    def load_state_dict(self, state, strict=True):
{1}
        result = super().load_state_dict(state, strict)
{2}
        return result

    def forward(self, x):
        return x * self.w + self.other

def program():
    return torch.export.export(Net(), (torch.ones(4),))
"""


def consulted_by(job, source_for, path, strict=True):
    """Load as the `trace` stage does, and return the members of the checkpoint that were consulted."""
    from modelmake.stages.torch.checkpoint import stage
    from modelmake.stages.torch.load import load_module
    from modelmake.stages.torch.weight_tracker import WeightTracker

    parts = stage.run(job, CheckpointArgs(path=path, label=path.name, key=None, trust_pickle=False))
    source = source_for(Checkpoint(**parts, label=path.name, strict=strict, is_chosen=False))
    recording = RecordingJob(job.store, job.scratch, job.log_folder)
    tracker = WeightTracker(recording, parts["tensors"])
    with tracker.installed():
        model, _ = load_module(recording, source, tracker)
        tracker.check_loaded(model)
    return recording.consulted.keys() - {None}


@pytest.fixture
def consulted(job, tmp_path, monkeypatch):
    """Loads NET with lines for its constructor, and for before and after the usual loading."""
    import torch

    monkeypatch.chdir(tmp_path)
    # As in a worker, the search for shared memory need not go through all that was imported before.
    gc.freeze()

    def consulted(made="", before="", after="", strict=True, code="net.py:Net", **more):
        Path("net.py").write_text(NET.format(*(textwrap.indent(t, " " * 8) for t in (made, before, after))))
        torch.save({"w": torch.rand(4), "other": torch.rand(4), **more}, path := tmp_path / "net.pt")
        return consulted_by(
            job, lambda checkpoint: CodeSource(code=code, checkpoint=checkpoint), path, strict
        )

    yield consulted
    gc.unfreeze()


VIEWS = [
    "self.w.numpy()",
    "np.asarray(self.w[1:])",
    "memoryview(self.w.numpy())",
    "np.from_dlpack(self.w)",
    "torch.from_dlpack(self.w)",
    "torch.from_dlpack(to_dlpack(self.w))",
    "self.w.untyped_storage()",
    "ctypes.c_void_p(self.w.data_ptr())",
    "ThreadPoolExecutor().submit(np.from_dlpack, self.w).result()",
    "in_bare_thread(self.w.numpy)",
]


@pytest.mark.parametrize("when", ["made", "after"])
@pytest.mark.parametrize("view", VIEWS)
def test_a_view_outside_torch_counts_wherever_it_is_kept(consulted, view, when):
    assert consulted(**{when: f"view = {view}\nself.get = lambda: view"}) == {"w"}


@pytest.mark.parametrize(
    "made",
    [
        "a = np.zeros(4, 'f'); self.w = torch.from_numpy(a); self.get = lambda: a",
        "a = np.zeros(8, 'f'); self.w = torch.as_tensor(a[4:]); KEPT['arrays'] = ((a,),)",
        "b = bytearray(16); self.w = torch.frombuffer(b, dtype=torch.float32); self.get = b.hex",
        "a = np.zeros(4, 'f'); self.w = torch.from_dlpack(a); KEPT['twin'] = torch.from_numpy(a)",
    ],
)
def test_memory_that_is_borrowed_from_something_in_use_counts(consulted, made):
    assert consulted(made) == {"w"}


@pytest.mark.parametrize(
    "lines",
    [
        {"before": "state['w'] = unseen_copy(state['w'])"},
        {"after": "self.w = unseen_copy(self.w)"},
        {"before": "KEPT['w'] = unseen_copy(state['w']); state['w'] = torch.ones(4)"},
        {"before": "KEPT['a'] = a = np.zeros(4, 'f'); torch.from_numpy(a).copy_(state['w'])"},
        {"made": "self.w = Wrapper(self.w)"},
        {
            "made": "self.pool = ThreadPoolExecutor(1); self.pool.submit(int).result()",
            "after": "self.scale = self.pool.submit(lambda: float(self.w.sum())).result()",
        },
    ],
    ids=["before loading", "after loading", "into no weight", "into an array", "subclass", "earlier thread"],
)
def test_a_tensor_that_goes_out_of_sight_counts(consulted, lines):
    assert consulted(**lines) == {"w"}


@pytest.mark.parametrize(
    "lines",
    [
        {"made": "self.w = torch.from_numpy(torch.zeros(4).numpy())"},
        {"made": "torch.save(self.w * 2, 'w.pt'); self.w = torch.load('w.pt')"},
        {"made": "import copy; self.w = copy.deepcopy(self.w); self.float()"},
        {"made": "self.table = np.zeros(4); self.w = torch.tensor(self.table).float()"},
        {"made": "del self.w; self.w = self.other"},
        {"before": "state['w'] = ThreadPoolExecutor().submit(state['w'].double).result()"},
    ],
    ids=["from numpy", "from a file", "copied", "beside an array", "tied", "cast in a thread"],
)
def test_an_ordinary_model_depends_on_no_value(consulted, lines):
    assert consulted(**lines) == set()


@pytest.mark.parametrize(
    ("before", "expected"),
    [
        ("state['w'] = torch.cat([state['a'], state['b']])", ""),
        ("state['w'] = torch.stack([state['a'], state['b']]).flatten()", ""),
        ("state['w'], state['other'] = state['both'].chunk(2)", ""),
        ("state['w'], state['other'] = torch.cat([state['a'], state['both'][:6]]).chunk(2)", "both"),
        ("state['w'] = state['both'][2:6]", "both"),
        ("state['w'], state['other'] = state['both'][::2], state['both'][1::2]", "both"),
        ("state['w'] = torch.stack([state['a'], state['b']], 1).flatten()", "a b"),
        ("state['w'] = torch.cat([state['a'], torch.ones(2)])", "a"),
        ("state['w'] = torch.cat([state['a'], state['b'].double()])", "a b"),
        ("state['w'] = torch.cat([state['a'], state['b']]) * 2", "a b"),
        ("state['w'] = torch.cat([state['a'], state['b']]); KEPT['w'] = state['w'].numpy()", "a b"),
        ("state['w'] = torch.cat([state['a'], state['b'], state['none']])", "a b none"),
    ],
    ids=[
        *("joined", "stacked", "split", "a part is left over", "cut short", "strided", "interleaved"),
        *("with a constant", "of two dtypes", "then computed", "then handed out", "with an empty one"),
    ],
)
def test_a_split_or_a_join_counts_only_if_it_cannot_be_replayed(consulted, before, expected):
    import torch

    more = {"a": torch.rand(2), "b": torch.rand(2), "both": torch.rand(8), "none": torch.rand(0)}
    # The tensors that are replaced stay in the state dict, or they would count as lost.
    lines = f"state['replaced'] = state['w'], state['other']\n{before}"
    assert consulted(before=lines, strict=False, **more) == set(expected.split())


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("self.w.half()", "w"),
        ("self.w.view(2, 2).t().reshape(4)", "w"),
        ("torch.stack([self.w, self.other]).t().contiguous()", "w other"),
        ("self.w.float().contiguous().reshape(2, 2)", ""),
    ],
)
def test_a_copy_that_passes_for_a_view_in_inference_mode_counts(consulted, value, expected):
    after = f"with torch.inference_mode(): self.register_buffer('made', {value}, persistent=False)"
    assert consulted(after=after) == set(expected.split())


@pytest.mark.parametrize(("rows", "expected"), [(1024, set()), (4096, {"table"})])
def test_a_join_of_very_many_pieces_counts(consulted, rows, expected):
    import torch

    after = "self.register_buffer('made', torch.stack(table.unbind()))"
    assert consulted(before="table = state.pop('table')", after=after, table=torch.rand(rows, 2)) == expected


def test_a_tensor_that_the_model_has_no_use_for_does_not_count(consulted):
    import torch

    assert consulted(strict=False, head=torch.rand(2)) == set()


def test_an_exported_program_from_a_factory_depends_on_no_value(consulted):
    assert consulted(code="net.py:program") == set()


@pytest.fixture
def consulted_in_folder(job, tmp_path):
    """Loads a tiny model of transformers, whose file holds each tie once or, from a state dict, twice."""
    import torch
    import transformers

    from modelmake.stages.torch.pretrained import files

    def consulted_in_folder(name, is_state_dict=False, task=None):
        kind = getattr(transformers, name)
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
        model = kind(kind.config_class(**sizes, vocab_size=200, pad_token_id=0, tie_word_embeddings=True))
        model.save_pretrained(folder := tmp_path / "saved")
        if is_state_dict:
            (folder / "model.safetensors").unlink()
            torch.save(model.state_dict(), folder / "pytorch_model.bin")
        sorted_files = files.run(job, ArchitectureArgs(folder=folder, label=name, trust_remote_code=False))
        source = {"architecture": sorted_files["architecture"], "has_own_weights": True, "task": task}
        return consulted_by(job, lambda checkpoint: PretrainedSource(checkpoint=checkpoint, **source), folder)

    return consulted_in_folder


@pytest.mark.parametrize("is_state_dict", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        *(f"{family}ForMaskedLM" for family in ("Bert", "Roberta", "DistilBert", "Albert", "ModernBert")),
        *("BertLMHeadModel", "GPT2LMHeadModel", "LlamaForCausalLM"),
    ],
)
def test_a_tie_depends_at_most_on_its_tensors_being_equal(consulted_in_folder, name, is_state_dict):
    members = consulted_in_folder(name, is_state_dict)
    assert all(member.endswith(" equals") for member in members) and bool(members) == is_state_dict


def test_the_head_of_another_task_does_not_count(consulted_in_folder):
    assert consulted_in_folder("BertForMaskedLM", task="feature-extraction") == set()


def test_a_weight_that_transformers_copies_out_of_sight_counts(consulted_in_folder, monkeypatch):
    import torch
    from transformers import core_model_loading

    def unseen_copy(tensor, *_):
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            return tensor.clone() if tensor.shape == (200, 8) else tensor

    monkeypatch.setattr(core_model_loading, "_materialize_copy", unseen_copy)
    assert consulted_in_folder("BertModel") == {"embeddings.word_embeddings.weight"}
