"""A project with one exported model, which tests can also run in eager mode."""

import runpy
import textwrap
from dataclasses import dataclass, field

import numpy as np
import onnx

from modelmake.core.worker.job import Job

ROWS = {"x": "float32[batch,4]"}
LINEAR = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(4, 4)

        def forward(self, x):
            return self.fc(x)
"""


@dataclass
class RecordingJob(Job):
    warnings: list = field(default_factory=list)
    consulted: dict = field(default_factory=dict)

    def warn(self, text):
        self.warnings.append(text)

    def consult(self, bundle, member=None, *, why=""):
        self.consulted[member] = why


class Exports:
    def __init__(self, project):
        self.project = project

    def code(self, *texts):
        """Write models/net.py. Its imports take two lines, so the first text starts on line 3."""
        parts = (textwrap.dedent(text).strip("\n") + "\n" for text in texts)
        self.project.write("models/net.py", "import torch\nfrom torch import nn\n" + "".join(parts))

    def forward(self, *lines, parameters="x"):
        """A model without weights, whose first line of code is line 5."""
        body = "".join(f"        {line}\n" for line in lines)
        self.code(f"class Net(nn.Module):\n    def forward(self, {parameters}):\n{body}")

    def declare(self, **keywords):
        keywords = {"model": "models/net.py:Net", "inputs": ROWS} | keywords
        self.project.rules(f"export('net', **{keywords!r})")

    def build(self, **keywords):
        self.declare(**keywords)
        return self.project.build()

    def failure(self, **keywords):
        self.declare(**keywords)
        return self.project.failure()

    def eager(self, state=None, name="Net", **config):
        module = runpy.run_path(str(self.project / "models/net.py"))[name](**config)
        if state is not None:
            module.load_state_dict(state)
        return module.eval()

    def state(self, seed, name="Net"):
        """Other values for each floating-point tensor of the model's state."""
        import torch

        torch.manual_seed(seed)
        state = self.eager(name=name).state_dict()
        return {k: torch.rand_like(v) + 0.5 if v.is_floating_point() else v.clone() for k, v in state.items()}

    def save(self, content, name="models/net.pt"):
        import torch

        torch.save(content, self.project / name)
        return name

    @property
    def model(self):
        return onnx.load(self.project.path("net"))

    @property
    def interface(self):
        """Each input and output as "name: dtype[dims]"."""
        manifest = self.project.manifest("net")
        values = [*manifest["inputs"], *manifest["outputs"]]
        return [f"{v['name']}: {v['dtype']}[{','.join(map(str, v['shape']))}]" for v in values]

    def run(self, **feeds):
        import onnxruntime

        return onnxruntime.InferenceSession(self.project.path("net")).run(None, feeds)

    def assert_matches(self, module, rows=3):
        import torch

        x = np.random.default_rng(0).normal(size=(rows, 4)).astype(np.float32)
        with torch.no_grad():
            np.testing.assert_allclose(self.run(x=x)[0], module(torch.tensor(x)), rtol=1e-4, atol=1e-5)

    def assert_equals_clean_build(self):
        assert self.project.output("net") == self.project.clean_build().output("net")
