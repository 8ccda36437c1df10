"""New weights are linked without a trace where that is sound, and only there."""

import pytest

from tests.stages.download.server import serving
from tests.stages.export.exports import LINEAR, ROWS

pytestmark = pytest.mark.slow

PLAIN = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(4, 4)
            self.norm = nn.BatchNorm1d(4)
            self.twin = nn.Linear(4, 4)
            self.twin.weight = self.fc.weight
            self.gain = nn.Parameter(torch.from_numpy(torch.ones(4).numpy()))
            self.register_buffer("table", torch.rand(400, 4), persistent=False)
            self.drop = nn.Dropout(0.5)

        def forward(self, x):
            return self.drop(self.twin(self.norm(self.fc(x))) * self.gain.data + self.table.mean(0))
"""


def test_new_weights_are_linked_without_tracing(exports, project):
    from safetensors.torch import save_file

    def save(state):
        save_file({k: v for k, v in state.items() if k != "twin.weight"}, project / "models/net.safetensors")

    exports.code(PLAIN)
    # Zeros, ones and equal tensors are what an optimizer would drop or merge.
    state = {name: value * 0 + name.endswith(("gain", "var")) for name, value in exports.state(1).items()}
    save(state | {"norm.num_batches_tracked": state["norm.num_batches_tracked"]})
    exports.build(weights="models/net.safetensors")

    state = exports.state(2)
    save(state)
    assert project.build().ran() == ["net:checkpoint", "net:link", "net:verify"]
    exports.assert_equals_clean_build()

    save(state | {"fc.bias": state["fc.bias"] + 1})
    assert project.build().reason("net", "link") == "models/net.safetensors: 1 of 9 tensors changed"


@pytest.mark.parametrize(("stored", "dtype"), [("float16", None), ("bfloat16", None), ("float64", "float16")])
def test_a_cast_is_replayed(exports, project, stored, dtype):
    import onnx
    import torch

    exports.code(LINEAR)
    for seed in (1, 2):
        state = {
            name: (value.double() / 3).to(getattr(torch, stored))
            for name, value in exports.state(seed).items()
        }
        report = exports.build(weights=exports.save(state), dtype=dtype)
    assert report.ran("trace") == []
    expected = exports.eager(state).to(getattr(torch, dtype or "float32")).state_dict()
    linked = {t.name: onnx.numpy_helper.to_array(t).tolist() for t in exports.model.graph.initializer}
    assert linked == {name: value.tolist() for name, value in expected.items()}


RESHAPED = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second, self.last = (nn.Linear(512, 512, bias=False) for _ in range(3))

        def load_state_dict(self, state, strict=True):
            halves = state.pop("both").chunk(2)
            joined = torch.cat([state.pop("top"), state.pop("bottom")])
            return super().load_state_dict(dict(zip(self.state_dict(), [*halves, joined])), strict)

        def forward(self, x):
            return self.last(self.first(x) * self.second(x).sigmoid())
"""


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_split_and_a_join_are_replayed_down_a_chain(exports, project, dtype):
    import onnx
    import torch

    exports.code(RESHAPED)
    project.rules("""
        inputs = {"x": "float32[n,512]"}
        net = export("net", model="models/net.py:Net", weights="models/net.pt", inputs=inputs)
        quantize("int4", optimize("folded", net), mode="int4", min_cosine=0.9)
    """)
    rows = {"both": 1024, "top": 3, "bottom": 509}
    for _ in range(2):
        state = {name: (torch.randn(n, 512) / 20).to(getattr(torch, dtype)) for name, n in rows.items()}
        exports.save(state)
        report = project.build()
    assert {action.partition(":")[2] for action in report.ran()} == {"checkpoint", "derive", "link", "verify"}
    linked = {t.name: onnx.numpy_helper.to_array(t) for t in exports.model.graph.initializer}
    in_order = [linked[f"{layer}.weight"].tolist() for layer in ("first", "second", "last")]
    assert in_order == torch.cat(list(state.values())).view(3, 512, 512).tolist()
    clean = project.clean_build(verify="off")
    assert all(
        project.path(name).read_bytes() == clean.path(name).read_bytes() for name in ("folded", "int4")
    )


def test_only_the_reading_runs_for_new_optimizer_state(exports, project):
    import torch

    exports.code(LINEAR)
    module = exports.eager()
    optimizer = torch.optim.Adam(module.parameters(), lr=0)
    exports.build(weights=exports.save({"model": module.state_dict(), "optimizer": optimizer.state_dict()}))
    module(torch.ones(4)).sum().backward()
    optimizer.step()
    exports.save({"model": dict(module.state_dict()), "optimizer": optimizer.state_dict(), "epoch": 1})
    assert project.build().ran() == ["net:checkpoint"]


def test_a_part_that_is_not_loaded_is_not_verified_again(exports, project):
    import torch

    exports.code(LINEAR)
    content = {"generator": exports.state(1), "critic": {"head.weight": torch.ones(2)}}
    exports.build(weights=exports.save(content))
    content["critic"]["head.weight"] += 1
    exports.save(content)
    assert project.build().ran() == ["net:checkpoint", "net:link"]
    exports.save(content | {"generator": exports.state(2)})
    assert project.build().ran() == ["net:checkpoint", "net:link", "net:verify"]


def test_another_file_of_the_same_skeleton_is_only_linked(exports, project):
    exports.code(LINEAR)
    exports.build(weights=exports.save(exports.state(1), "models/first.pt"))
    assert exports.build(weights=exports.save(exports.state(2), "models/second.pt")).ran("trace") == []
    exports.assert_matches(exports.eager(exports.state(2)))


def test_weights_from_a_training_target_and_from_a_url_share_one_trace(exports, project):
    exports.code(LINEAR, "def train(out): torch.save({'model': Net().state_dict()}, out / 'best.pt')")
    state = exports.state(1)
    with serving() as server:
        server.files["/net.pt"] = (project / exports.save({"model": state})).read_bytes()
        project.rules(f"""
            best = custom("train", "models/net.py:train").file("best.pt")
            export("trained", model="models/net.py:Net", weights=best, inputs={ROWS})
            export("net", model="models/net.py:Net", weights="{server.url}/net.pt", inputs={ROWS})
        """)
        assert len(project.build().ran("trace")) == 1
    exports.assert_matches(exports.eager(state))


BASE = """
    class Base(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc = nn.Linear(4, 4)
            self.other = nn.Linear(4, 4)
            self.register_buffer("width", torch.tensor(4))
            self.scale = 1.0
            self.set_up()

        def set_up(self):
            pass

        def forward(self, x):
            return self.other(self.fc(x)) * self.scale

    class Net(Base):
"""
DEPENDENT = {
    "a number from a load hook": """
        def set_up(self):
            self.register_load_state_dict_post_hook(lambda m, _: setattr(m, "scale", m.fc.bias.max().item()))
    """,
    "a tensor from a load hook": """
        def set_up(self):
            self.register_load_state_dict_post_hook(lambda m, _: setattr(m, "scale", m.fc.bias.data.exp()))
    """,
    "an overridden load_state_dict": """
        def load_state_dict(self, state):
            self.scale = state["fc.bias"].tolist()[0]
            super().load_state_dict(state)
    """,
    "a hook that changes values": """
        def set_up(self):
            self.register_load_state_dict_pre_hook(lambda m, s, *_: s.update({"fc.bias": s["fc.bias"] * 2}))
    """,
    "a hook that transposes": """
        def set_up(self):
            name = "fc.weight"
            self.register_load_state_dict_pre_hook(lambda m, s, *_: s.update({name: s[name].T}))
    """,
    "a clamp that the first weights do not feel": """
        def load_state_dict(self, state):
            super().load_state_dict(state)
            self.fc.bias.data.clamp_(max=2)
    """,
    "a write to a part that held that value already": """
        def load_state_dict(self, state):
            super().load_state_dict(state)
            self.fc.bias.data[:2].copy_(torch.ones(2))
    """,
    "a write through numpy": """
        def load_state_dict(self, state):
            super().load_state_dict(state)
            self.fc.bias.detach().numpy()[0] = 1
    """,
    "tying by value": """
        def load_state_dict(self, state):
            super().load_state_dict(state)
            if torch.equal(self.fc.bias, self.other.bias):
                self.other.bias = self.fc.bias
    """,
    "eval that folds": """
        def train(self, mode=True):
            self.scale = self.fc.bias.detach().sum().item()
            return super().train(mode)
    """,
    "another thread": """
        def load_state_dict(self, state):
            from concurrent.futures import ThreadPoolExecutor
            with ThreadPoolExecutor() as pool:
                self.scale = pool.submit(lambda: float(state["fc.bias"][0])).result()
            super().load_state_dict(state)
    """,
    "a view taken in __init__": """
        def set_up(self):
            self.scale = self.fc.weight.data[:, 0]
    """,
    "an array that shares memory": """
        def set_up(self):
            self.array = self.fc.bias.detach().numpy()
        def forward(self, x):
            return super().forward(x) * float(self.array[0])
    """,
    "an array in a closure": """
        def set_up(self):
            array = self.fc.bias.detach().numpy()
            self.first = lambda: float(array[0])
        def forward(self, x):
            return super().forward(x) * self.first()
    """,
    "a closure that forward calls in another thread": """
        def set_up(self):
            from concurrent.futures import ThreadPoolExecutor
            bias = self.fc.bias
            self.first = lambda: ThreadPoolExecutor().submit(bias.tolist).result()[0]
        def forward(self, x):
            return super().forward(x) * self.first()
    """,
    "a closure": """
        def set_up(self):
            bias = self.fc.bias
            self.first = lambda: bias.tolist()[0]
        def forward(self, x):
            return super().forward(x) * self.first()
    """,
    "a value as a shape": """
        def forward(self, x):
            return super().forward(x)[:, : int(self.width)]
    """,
    "a value as a branch": """
        def forward(self, x):
            return super().forward(x) * (2 if self.width.item() == 4 else 3)
    """,
    "a branch and a size computed from values": """
        def forward(self, x):
            y = super().forward(x)[:, : int(self.fc.bias.data[1:].max(0).values) + 1]
            return y * (2 if self.width == 4 else 3)
    """,
    "a list that holds a weight": """
        def set_up(self):
            self.biases = [self.fc.bias]
        def forward(self, x):
            return super().forward(x) * self.biases[0].data
    """,
}


@pytest.mark.parametrize("methods", DEPENDENT.values(), ids=DEPENDENT)
def test_a_graph_that_depends_on_values_is_traced_again(exports, project, methods):
    import torch

    exports.code(BASE + methods)
    ones = {"fc.bias": torch.ones(4), "other.bias": torch.ones(4)}
    exports.declare(weights=exports.save(exports.state(1) | ones))
    # Unverified, so that it is the audit that must notice.
    project.build(verify="off")

    state = exports.state(2) | {"fc.bias": torch.tensor([3.0, 4, 5, 6]), "width": torch.tensor(3)}
    exports.save(state)
    assert "the graph depends on the weight" in project.build(verify="off").reason("net", "trace")
    exports.assert_matches(exports.eager(state))
    assert project.output("net") == project.clean_build(verify="off").output("net")


def test_a_signature_that_depends_on_values_is_traced_again(exports):
    import torch

    exports.code(BASE + "\n        def example_arguments(self): return (torch.ones(int(self.width), 4),), {}")
    for rows in (2, 3):
        exports.build(inputs=None, weights=exports.save(exports.state(1) | {"width": torch.tensor(rows)}))
    assert exports.interface[0] == "x: float32[3,4]"


def test_weights_that_the_graph_does_not_depend_on_are_still_relinked(exports, project):
    exports.code(BASE + DEPENDENT["a number from a load hook"])
    state = exports.state(1)
    exports.build(weights=exports.save(state))
    state["other.weight"] *= 2
    exports.save(state)
    assert project.build().ran("trace") == []
    exports.assert_matches(exports.eager(state))


def test_a_file_that_the_constructor_reads_is_followed(exports, project):
    exports.code(
        BASE + '\n        def set_up(self):\n            self.scale = torch.load("models/net.pt").exp()'
    )
    import torch

    for value in (1.0, 2.0):
        exports.save(torch.full([4], value))
        assert exports.build().ran("trace") == ["net"]
    exports.assert_equals_clean_build()
