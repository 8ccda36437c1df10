"""Real exports: the wrong ones are caught, and the right ones are not refused."""

import sys

import pytest
import torch

MODELS = """
    import torch
    from torch import nn
    from torch.onnx import is_in_onnx_export

    class Awkward(nn.Module):
        def forward(self, x):
            return *x.round().topk(5), x.sqrt(), x + torch.randn_like(x), nn.functional.gelu(x - 5)

    def half():
        return nn.Sequential(*(layer for _ in range(4) for layer in (nn.Linear(20, 20), nn.LayerNorm(20))))

    class Batch(nn.Module):
        def forward(self, x):
            return x * 2 if x.shape[0] > 1 else x

    class Mask(nn.Module):
        def forward(self, x, attention_mask):
            return (x if is_in_onnx_export() else x * attention_mask).sum(1)

    class Small(nn.Module):
        def forward(self, x):
            return x * 1e3, x * (1.01e-6 if is_in_onnx_export() else 1e-6)
"""


@pytest.mark.slow
def test_only_the_wrong_exports_fail(project):
    project.write("models.py", MODELS)
    project.rules("""
        x = {"x": "float32[batch,20]"}
        export("awkward", model="models.py:Awkward", inputs=x)
        export("half", model="models.py:half", inputs={"x": "float16[batch,20]"}, dtype="float16")
        export("batch", model="models.py:Batch", inputs=x)
        export("mask", model="models.py:Mask", inputs=x | {"attention_mask": "int64[batch,20]"})
        export("small", model="models.py:Small", inputs=x, outputs=["large", "small"])
    """)
    targets = project.attempt(keep_going=True).targets
    assert [targets[name]["error"] for name in ("awkward", "half")] == [None, None]
    assert "x: float32[1,20]" in targets["batch"]["error"]
    assert "differs from the source" in targets["mask"]["error"]
    assert 'output "small" differs' in targets["small"]["error"]


def test_a_check_does_not_depend_on_files_named_after_the_slots(project):
    project.write("net.py", "import torch\ndef net(): return torch.nn.Linear(64, 64)")
    torch.save(torch.nn.Linear(64, 64).state_dict(), project / "net.pt")
    project.rules('export("net", model="net.py:net", weights="net.pt", inputs={"x": "float32[b,64]"})')
    project.build()
    (project / "#0").mkdir()
    (project / "#0/weight").touch()
    assert project.build().ran() == []


READING = """
    import subprocess, threading, torch

    def net():
        assert threading.active_count() == 1
        subprocess.run(["cat", "notes"])
        return torch.nn.Tanh()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux reports reads")
def test_no_untracked_thread_is_left_when_a_check_loads_the_users_model(project):
    project.write("net.py", READING)
    project.rules('export("net", model="net.py:net", inputs={"x": "float32[b,4]"})')
    for text in ("old", "new"):
        project.write("notes", text)
        report = project.build()
    assert report.ran() == ["net:trace", "net:verify"]
    assert report.reason("net", "verify") == "notes changed"
