"""Importing the lowering takes many seconds, so all but one test call the stage in this process."""

import textwrap
from importlib.util import find_spec

import numpy as np
import pytest

import modelmake
from modelmake.core.base.errors import StageError
from modelmake.runtime import CannotRunHere
from modelmake.stage_args.engines import ExecuTorchArgs
from modelmake.stage_args.export import Call, CodeSource
from modelmake.stage_args.refit import TorchInput
from tests.stages.export.exports import Exports
from tests.stages.onnx.small_models import floats

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_spec("executorch"), reason='needs the extra "executorch"'),
]

CONVOLUTIONAL = """
    class Net(nn.Module):
        ADDITIONAL_METADATA = {"kind": "tiny"}

        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(1, 2, 3)

        def forward(self, image):
            features = self.conv(image).relu().flatten(1)
            return {"features": features, "best": features.argmax(1)}
"""


def test_it_is_lowered_and_verified_with_no_onnx_export(project):
    import torch

    exports = Exports(project)
    exports.code(CONVOLUTIONAL)
    state = exports.state(seed=1)
    project.rules(f"""
        net = export("net", model="models/net.py:Net", weights="{exports.save(state)}",
                     inputs={{"image": "float32[batch,1,4,4]"}}, ranges={{"batch": (1, 40)}})
        engine("phone", net, backend="executorch")
    """)
    report = project.build("phone", require_verified=True)
    assert {action for action in report.ran() if action.startswith("net:")} == {"net:checkpoint"}
    assert {"phone:engine", "phone:refit", "phone:verify"} <= set(report.ran())
    assert {1, 40} <= set(project.manifest("phone")["verification"]["sizes"]["batch"])
    assert b"XnnpackBackend" in project.path("phone", "model.pte").read_bytes()
    assert project.build("phone").statuses == {"net": "fresh", "phone": "fresh"}

    model, image = modelmake.load("phone", project.root), floats(17, 1, 4, 4)
    assert "(image: float32[batch,1,4,4]) -> (features: float32[batch,8], best: int64[batch])" in repr(model)
    assert model.metadata == {"kind": "tiny"}
    expected = exports.eager(state)(torch.tensor(image))["features"].detach()
    np.testing.assert_allclose(model(image=image)[0], expected, atol=1e-5)
    with pytest.raises(ValueError, match='"batch" from 1 to 40'):
        model(floats(41, 1, 4, 4))

    exports.save(exports.state(seed=2))
    with pytest.raises(modelmake.ModelmakeError, match="out of date"):
        modelmake.load("phone", project.root)


@pytest.fixture
def lower(job, tmp_path, monkeypatch):
    from modelmake.stages.engines import executorch

    monkeypatch.chdir(tmp_path)

    def lower(body, before="", ranges=None, inputs=("x",)):
        """The first line of `body` is line 4, if nothing comes `before`."""
        head = f"import torch\n{textwrap.dedent(before)}class Net(torch.nn.Module):\n"
        forward = f"def forward(self, {', '.join(inputs)}):\n{textwrap.indent(body, '    ')}"
        (tmp_path / "net.py").write_text(head + textwrap.indent(forward, "    "))
        call = Call(inputs=[{"place": [name], "dtype": "float32", "dims": ["n", 4]} for name in inputs])
        ranges = {"n": [1, None, 9]} if ranges is None else ranges
        outputs = executorch.run(
            job,
            ExecuTorchArgs(
                source=TorchInput(model=CodeSource(code="net.py:Net"), call=call), ranges=ranges, system=""
            ),
        )
        job.store.extract(outputs["model"].files, tmp_path / "out")
        return tmp_path / "out"

    return lower


def test_inputs_may_be_written_to_unused_or_returned(lower):
    model = modelmake.load(lower("x += 1\nreturn x, y", inputs=("x", "unused", "y")))
    x, y = floats(3, 4), floats(3, 4, seed=1)
    assert [r.tolist() for r in model(x, x, y)] == [(x + 1).tolist(), y.tolist()]
    with pytest.raises(ValueError, match='"n" is 2 in input "y", and 3 before it'):
        model(x, x, y[:2])


def test_a_range_of_one_size_fixes_a_dimension(lower):
    model = modelmake.load(lower("return x.reshape(4)", ranges={"n": [1, None, 1]}))
    assert "(x: float32[1,4]) -> (output: float32[4])" in repr(model)


def test_a_program_from_elsewhere_loads(tmp_path):
    import torch
    from executorch.exir import to_edge

    program = to_edge(torch.export.export(torch.nn.ReLU(), (torch.ones(2),))).to_executorch()
    (tmp_path / "relu.pte").write_bytes(program.buffer)
    assert modelmake.load(tmp_path / "relu.pte")(input_0=np.float32([-1, 2]))[0].tolist() == [0, 2]
    (tmp_path / "cut.pte").write_bytes(program.buffer[:20])
    with pytest.raises(modelmake.ModelmakeError, match=r"cannot load cut\.pte"):
        modelmake.load(tmp_path / "cut.pte")


CUSTOM = """
    library = torch.library.Library("{0}", "DEF")
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: x * 2, "CompositeExplicitAutograd")
"""
OUT_VARIANT = """
    library.define("twice.out(Tensor x, *, Tensor(a!) out) -> Tensor(a!)")
"""


@pytest.mark.parametrize(
    ("body", "keywords", "words"),
    [
        (
            "return torch.ops.acme.twice(x)",
            {"before": CUSTOM.format("acme")},
            ["acme::twice has no out-variant kernel", "schema: acme::twice(Tensor x) -> Tensor", "net.py:8"],
        ),
        ("return torch.lgamma(x)", {}, ["no out-variant kernel", "schema: aten::lgamma", "net.py:4"]),
        ("return x", {"ranges": {}}, ['ranges={"n": (1, 8)}']),
        ("return x.reshape(len(x) * 4)", {}, ['"n" is declared dynamic', "net.py:4"]),
        ("return x + 1 if x.shape[0] < 5 else x", {}, ["holds only up to 4", "net.py:4"]),
        ("return x if x.sum() > 0 else -x", {}, ["data-dependent control flow", "net.py:4"]),
    ],
    ids=["custom operator", "operator", "no range", "fixed", "branch on a size", "branch on a value"],
)
def test_what_cannot_be_lowered_says_why(lower, body, keywords, words):
    with pytest.raises(StageError) as raised:
        lower(body, **keywords)
    assert all(word in str(raised.value) for word in words), raised.value


def test_an_operator_that_the_app_links_is_built_but_cannot_run_here(lower):
    folder = lower("return torch.ops.app.twice(x)", CUSTOM.format("app") + OUT_VARIANT)
    with pytest.raises(CannotRunHere, match=r"no kernel for app::twice\.out"):
        modelmake.load(folder)
