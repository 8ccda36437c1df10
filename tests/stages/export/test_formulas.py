"""Dimensions that are sums and multiples of others, from the rule to the graph and what is made from it."""

import numpy as np
import pytest

from modelmake.core.base.errors import UsageError

NET = """
    class Net(nn.Module):
        def forward(self, image, x, past, mask):
            small = nn.functional.max_pool2d(nn.functional.max_pool2d(image, 3, 2, 1), 4)
            whole = torch.cat([past, x], 1)
            return image + nn.functional.interpolate(small, scale_factor=8), small, whole * mask
"""
INPUTS = {
    "image": "float32[1,1,8*h=3,8]",
    "x": "float32[1,seq]",
    "past": "float32[1,past=0]",
    "mask": "int64[1,past + seq]",
}


@pytest.mark.slow
def test_formulas_reach_the_graph_and_hold_in_what_is_made_from_it(exports):
    exports.code(NET)
    project, sample = exports.project, {"image": (1, 1, 16, 8), "x": (1, 5), "past": (1, 3)}
    arrays = {name: np.ones(shape, "f") for name, shape in sample.items()}
    np.savez(project / "good.npz", **arrays, mask=np.int64([[0, 0, 1, 1, 1, 1, 1, 1]]))
    np.savez(project / "bad.npz", **arrays, mask=np.ones((1, 7), np.int64))
    project.rules(f"""
        given = dict(model="models/net.py:Net", inputs={INPUTS}, ranges={{"h": (2, 5), "past": (None, 9)}})
        net = export("net", **given, samples="good.npz")
        export("bad", **given, samples="bad.npz")
        optimize("step", net, shapes={{"seq": 1, "image": [1, 1, 40, 8]}})
        optimize("odd", net, shapes={{"image": [1, 1, 20, 8]}})
    """)
    report = project.attempt(keep_going=True)
    assert report.statuses == {"net": "built", "step": "built", "bad": "failed", "odd": "failed"}
    assert '"mask" is 7, but must be past + seq, which is 8 with past=3, seq=5' in report.error
    assert '"image" is 20, but must be 8*h, such as 16 with h=2' in report.error
    net, step = project.manifest("net"), project.manifest("step")
    assert [o["shape"] for o in net["outputs"]] == [[1, 1, "8*h", 8], [1, 1, "h", 1], [1, "past + seq"]]
    assert [i["shape"] for i in step["inputs"]] == [[1, 1, 40, 8], [1, 1], [1, "past"], [1, "past + 1"]]
    sizes = net["verification"]["sizes"]
    assert [(min(sizes[name]), max(sizes[name])) for name in ("h", "past")] == [(2, 5), (0, 9)]


@pytest.mark.slow
def test_an_example_size_of_0_is_checked(exports):
    exports.forward("return x * 2 if mask.shape[0] == x.shape[0] else x", parameters="x, mask")
    error = exports.failure(inputs={"x": "float32[seq]", "mask": "int64[(past=0)+seq]"})
    assert "the check made up the size past=0" in error


@pytest.mark.slow
def test_derived_dims_of_torch_are_formulas(exports):
    exports.forward("return a[1::2][2:] + b", parameters="a, b")
    exports.project.rules("""
        from torch.export import Dim

        n = Dim("n", max=20)
        inputs = {"a": "float32[13]", "b": "float32[n-2]"}
        export("net", model="models/net.py:Net", inputs=inputs, dynamic_shapes={"a": {0: 2 * n + 1}})
    """)
    exports.project.build()
    assert exports.interface[:2] == ["a: float32[2*n + 1]", "b: float32[n-2]"]
    sizes = exports.project.manifest("net")["verification"]["sizes"]["n"]
    assert (min(sizes), max(sizes)) == (3, 20)


@pytest.mark.slow
def test_a_model_that_needs_a_multiple_is_told_so(exports):
    exports.code(NET)
    error = exports.failure(inputs=INPUTS | {"image": "float32[1,1,height=32,8]"}, exporter="dynamo")
    assert "Declare that dimension as a multiple" in error


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ("n/2", 'has the dimension "n/2"'),
        ("a,b,a-b", 'has the dimension "a-b"'),
        ("2*3", r'has the dimension "2\*3"'),
        ("a+b", r'do not tell "a" and "b" from "a\+b"'),
        ("n=2,2*n=3", '"n" has two example sizes'),
    ],
)
def test_a_formula_that_cannot_be_used_is_refused(exports, dims, message):
    exports.forward("return x")
    with pytest.raises(UsageError, match=message):
        exports.build(inputs={"x": f"float32[{dims}]"})
