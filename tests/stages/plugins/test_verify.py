"""The three ways to check a plugin: its kernel, its numpy reference, or its wiring alone."""

from pathlib import Path

import onnx
import pytest

from modelmake.core.base.errors import StageError
from modelmake.stages.onnx.slots import Graph
from tests.stages.onnx.small_models import floats, linked, parse
from tests.stages.plugins.plugin_folders import (
    ALPHA,
    GATE_REFERENCE,
    QUICK_GELU,
    branching,
    chain,
    fixed,
    gate,
    gated,
    graph,
    looping,
)

PLAIN = graph("h = MatMul(x, w)\n" + gated("h", "a") + "y = MatMul(a, w)", alpha=ALPHA, w=floats(4, 4))
SOURCES = pytest.mark.parametrize("source", [PLAIN, branching(), looping()], ids=["plain", "If", "Loop"])
WAYS = {"kernel": (QUICK_GELU, ""), "reference": ({}, GATE_REFERENCE), "wiring only": ({}, "")}


def failure(result, **options):
    with pytest.raises(StageError) as raised:
        result.verify(**options)
    return str(raised.value)


@SOURCES
@pytest.mark.parametrize("way", WAYS)
def test_each_way_passes_a_right_model(plugins, source, way):
    metadata, reference = WAYS[way]
    plugins.add("gate", gate(version="1", **metadata), reference)
    result = plugins.replace(source)
    for level in ("full", "quick"):
        report = result.verify(level)
        assert report["plugins"] == {"gate": way}
        assert report["status"] == ("wiring only" if way == "wiring only" else "passed")
        assert report["summary"].startswith(f"gate ×{result.plugins['gate']['replaced']}; ")


@SOURCES
@pytest.mark.parametrize("way", ["kernel", "reference"])
def test_a_wrong_attribute_fails(plugins, source, way):
    metadata, reference = WAYS[way]
    plugins.add("gate", gate(alpha="alpha.values.item() + 0.05", **metadata), reference)
    message = failure(plugins.replace(source))
    assert "differs from the source" in message
    assert f'"gate" (run by its {way})' in message


@pytest.mark.parametrize(
    ("metadata", "reference"),
    [({"op": "FusedMatMul", "domain": "com.microsoft"}, ""), ({}, "def reference(a, b):\n    return a @ b")],
    ids=["kernel", "reference"],
)
def test_swapped_inputs_fail(plugins, metadata, reference):
    source = graph("y = MatMul(x, w)", kind="float[4,4]", w=floats(4, 4))
    plugins.add("fused", fixed((["x", "w"], ["y"]), **metadata), reference)
    assert plugins.replace(source).verify()["status"] == "passed"
    plugins.add("fused", fixed((["w", "x"], ["y"]), **metadata), reference)
    assert "differs from the source" in failure(plugins.replace(source))


def test_an_attribute_that_the_kernel_lacks_fails_though_a_reference_would_pass(plugins):
    pattern = fixed((["x"], ["y"], {"beta": 1.0}), **QUICK_GELU)
    plugins.add("fused", pattern, "def reference(x, beta):\n    return -x")
    assert "beta" in failure(plugins.replace(graph("y = Neg(x)")))


def test_wiring_that_is_wrong_fails(plugins, job):
    plugins.add("fused", fixed((["x", "u"], ["y"])))
    result = plugins.replace(graph("y = Sub(x, u)", inputs="x u"))
    assert result.verify()["status"] == "wiring only"
    crossed = Graph.load(job.store, result.outputs["graph"])
    crossed.model.graph.node[0].input[:] = ["u", "x"]
    model = linked(job, crossed.save(job.store), [])
    result.files.files["model.onnx"] = job.store.put(model.SerializeToString())
    assert "differs from the source" in failure(result)


@pytest.mark.parametrize("external_data", [False, True])
def test_one_model_may_need_all_three(plugins, external_data):
    plugins.add("gate", gate(**QUICK_GELU))
    plugins.add("fused", fixed((["a", "w"], ["b"])), "def reference(x, w):\n    return x @ w")
    plugins.add("wave", chain("wave", "Sin"))
    body = gated("x", "a") + "b = MatMul(a, w)\nc = Sin(b)\ny = MatMul(c, w)"
    source = graph(body, kind="float[n,32]", alpha=ALPHA, w=floats(32, 32))
    report = plugins.replace(source, external_data=external_data).verify()
    assert report["plugins"] == {"fused": "reference", "gate": "kernel", "wave": "wiring only"}
    assert report["status"] == "wiring only"
    assert '"wave"' in report["reason"]


def test_a_reference_may_give_several_outputs_in_float64_and_write_to_its_inputs(plugins):
    reference = """
    def reference(x, absent, scales, mode):
        assert absent is None and mode == "both"
        results = x * scales[:1], x * scales[1:]
        x[:] = 0
        return results
    """
    plugins.add("fused", fixed((["x", ""], ["a", "b"], {"scales": [2.0, -1.0], "mode": "both"})), reference)
    source = graph("a = Add(x, x)\nb = Neg(x)\ny = Sum(a, b, x)")
    assert plugins.replace(source).verify()["status"] == "passed"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("raise ValueError('no')", "reference() raised ValueError: no"),
        ("pass", "must give 1 arrays, not 0"),
        ("return -x[0]", "has another shape"),
        ("return x > 0", "has another dtype"),
    ],
)
def test_a_faulty_reference_fails(plugins, body, message):
    plugins.add("fused", fixed((["x"], ["y"])), f"def reference(x):\n    {body}")
    assert message in failure(plugins.replace(graph("y = Neg(x)")))


def test_seeded_indices_fit_a_table_that_only_the_plugin_looks_up(plugins):
    plugins.add(
        "fused", fixed((["ids", "table"], ["y"])), "def reference(ids, table):\n    return table[ids]"
    )
    source = parse("g (int64[n] ids) => (float[n,4] y) { y = Gather(table, ids) }", table=floats(2, 4))
    assert plugins.replace(source).verify()["max_error"] == 0


def test_a_reference_cannot_run_in_a_scan(plugins):
    plugins.add("gate", gate(), GATE_REFERENCE)
    body = (
        f"y = Scan(x) <num_scan_inputs = 1, body = row (float[4] r) => (float[4] t) {{ {gated('r', 't')} }}>"
    )
    assert plugins.replace(graph(body, alpha=ALPHA)).verify()["status"] == "wiring only"


@pytest.mark.parametrize("domain", ["", "acme."])
def test_a_source_that_cannot_run_is_not_run(plugins, domain):
    plugins.add("fused", fixed((["x"], ["a"])))
    source = graph(f"a = Neg(x)\ny = {domain}Mystery(a)", domains={"acme": 1})
    result = plugins.replace(source)
    assert result.verify()["status"] == result.verify("quick")["status"] == "not run"
    assert result.verify("quick") == result.verify("quick")


def test_a_kernel_from_a_library(plugins):
    from onnxruntime_extensions import get_library_path

    libraries = [Path(get_library_path())]
    body = "zero = Constant<value=float {0}>()\nlow = Min(x, zero)\nhigh = Max(x, zero)"
    source = graph(body, outputs="low high")
    plugins.add("fused", fixed((["x"], ["low", "high"]), op="NegPos", domain="ai.onnx.contrib"))
    result = plugins.replace(source)
    assert result.verify()["status"] == "wiring only"
    assert result.verify(libraries=libraries)["plugins"] == {"fused": "kernel"}

    Path("fake.so").write_text("not a library")
    assert "cannot load fake.so" in failure(result, libraries=[Path("fake.so").resolve()])
    plugins.add("fused", fixed((["x"], ["high", "low"]), op="NegPos", domain="ai.onnx.contrib"))
    assert "differs from the source" in failure(plugins.replace(source), libraries=libraries)


def test_half_precision_inside_a_plugin_is_no_false_alarm(plugins):
    plugins.add("fused", fixed((["x"], ["y"])), "import numpy as np\ndef reference(x):\n    return np.exp(x)")
    half = onnx.TensorProto.FLOAT16
    source = graph(f"h = Cast<to={half}>(x)\ne = Exp(h)\ny = Cast<to=1>(e)")
    assert plugins.replace(source).verify()["status"] == "passed"


def test_ties_after_a_reference_are_no_false_alarm(plugins):
    plugins.add("fused", fixed((["x"], ["s"])), "def reference(x):\n    return (x * 99 + 100) - x * 99")
    source = parse(
        """g (float[n,64] x) => (int64[n] y) {
            base = Constant<value=float {100}>()
            a = Add(x, base)
            s = Sub(a, x)
            y = ArgMax<axis=1, keepdims=0>(s)
        }"""
    )
    report = plugins.replace(source).verify()
    assert (report["status"], report["rounding_or_ties"]) == ("passed", ["y"])
