"""New weights reach every ONNX target without a graph stage, and give the files of a clean build."""

import os
import random
import re

import numpy as np
import onnx
import pytest

from tests.stages.onnx.classifier import operators
from tests.stages.onnx.small_models import floats, parse, run

GRAPH = """g (float[b,3,6,6] image, int64[b] ids) => (float[b,40] y) {
    c = Conv(image, kernel)
    n = BatchNormalization(c, gain, shift, mean, variance)
    f = Flatten(n)
    h = Gemm<transB=1, alpha=0.5>(f, dense, bias)
    e = Gather(table, ids)
    s = Add(h, e)
    masked = Mul(left, right)
    m = MatMul(s, masked)
    head = Transpose(table)
    y = MatMul(m, head)
}"""
SHAPES = {
    "kernel": (4, 3, 3, 3),
    **dict.fromkeys(("gain", "shift", "mean", "variance"), (4,)),
    "dense": (32, 64),
    "bias": (32,),
    "table": (40, 32),
    "left": (32, 32),
    "right": (32, 32),
}
STEPS = [
    "optimize(NAME, SOURCE)",
    'optimize(NAME, SOURCE, metadata={"a": 1}, external_data=True)',
    "convert(NAME, SOURCE, opset=21)",
    'merge(NAME, [SOURCE], prefixes=[NAME + "-"])',
]
QUANTIZERS = [
    'mode="fp16"',
    'mode="int8-dynamic"',
    'mode="int8-dynamic", portable=False, per_channel=False',
    'mode="int8-weights", symmetric=True',
    'mode="int4"',
    'mode="int4", block_size=16, symmetric=False',
]


def drawn(seed=0):
    weights = {name: floats(*shape, seed=seed + n) for n, (name, shape) in enumerate(SHAPES.items())}
    return weights | {"variance": np.abs(weights["variance"]) + 0.5}


def save(project, weights):
    project.write("net.onnx", parse(GRAPH, **weights).SerializeToString())


def kinds(report):
    return {entry.partition(":")[2] for entry in report.ran()}


def computed(project, target):
    return re.findall(r"computed (\d+) of (\d+) tensors", project.compile("log", target).stdout)


def test_only_what_is_derived_from_a_changed_tensor_is_computed(project):
    save(project, weights := drawn())
    project.rules('optimize("fast", "net.onnx")')
    project.build()
    assert operators(project.path("fast")).keys() == {"Conv", "Flatten", "Gemm", "Gather", "Add", "MatMul"}
    assert computed(project, "fast") == [("4", "4")]

    # The mean is in the convolution's bias, and the gain in its kernel too.
    for name, count in (("mean", 1), ("gain", 2), ("left", 1)):
        weights[name] = weights[name] + 1
        save(project, weights)
        assert f"fast: {count} of 4 derived tensors changed" in project.compile("explain", "fast").stdout
        assert kinds(project.build()) == {"derive", "link", "verify"}
        assert computed(project, "fast") == [(str(count), "4")]
    assert project.output("fast") == project.clean_build().output("fast")

    project.build(force=True)
    assert computed(project, "fast") == [("4", "4")]


def test_a_damaged_derived_tensor_is_computed_again(project):
    save(project, weights := drawn())
    project.rules('optimize("fast", "net.onnx")')
    project.build()
    product = (weights["left"] * weights["right"]).tobytes()
    (blob,) = (path for path in project.store.glob("v1/blobs/*/*") if path.read_bytes() == product)
    blob.write_bytes(bytes(len(product)))
    save(project, weights | {"mean": weights["mean"] + 1})
    project.build()
    assert computed(project, "fast") == [("2", "4")]
    assert project.output("fast") == project.clean_build().output("fast")


def changed(weights, draw):
    """Values that tempt a shortcut: zeros, ones, a change of sign, and the value of another tensor."""
    weights = dict(weights)
    for name in draw.sample(sorted(SHAPES.keys() - {"variance"}), 3):
        old = weights[name]
        twins = [weights[other] for other in SHAPES if other != name and SHAPES[other] == old.shape]
        weights[name] = draw.choice([np.zeros_like(old), np.ones_like(old), -old, *twins])
    return weights


@pytest.mark.parametrize("number", range(3))
def test_random_chains_need_no_graph_stage_and_equal_a_clean_build(project, number):
    seed = os.environ.get("PROPERTY_SEED", "0").replace("random", os.urandom(4).hex())
    print(f"PROPERTY_SEED={seed}")
    draw, lines, source = random.Random(f"{seed}/{number}"), [], '"net.onnx"'
    for n, step in enumerate(draw.choices(STEPS, k=draw.randint(1, 3))):
        lines.append(step.replace("NAME", f'"step{n}"').replace("SOURCE", source))
        source = f'"step{n}"'
    for n, options in enumerate(QUANTIZERS[number::3]):
        lines.append(f'quantize("small{n}", {source}, {options})')
    lines.append('convert("last", "small1", opset=22)')
    project.rules("\n".join(lines))
    save(project, weights := drawn())
    names = list(project.build().targets)
    for _ in range(2):
        save(project, weights := changed(weights, draw))
        report = project.build(verify="quick")
        if "calibrate" not in kinds(report) or not report.ran("quantize"):
            assert kinds(report) <= {"import", "derive", "calibrate", "link", "verify"}
        else:
            # Other nodes need float32 now.
            assert report.ran("quantize") == ["small0"]
            assert kinds(report) <= {"import", "derive", "calibrate", "quantize", "link", "verify"}
        clean = project.clean_build(verify="quick")
        assert [project.output(name) for name in names] == [clean.output(name) for name in names]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_batch_norm_is_fused_into_each_kind_of_layer(project, dtype):
    layers = {
        "conv": ("[1,4,5]", "Conv<group=2>(x, w, b)", (6, 2, 2), (6,)),
        "up": ("[1,4,5]", "ConvTranspose<group=2>(x, w)", (4, 3, 2), (6,)),
        "gemm": ("[3,4]", "Gemm<alpha=2.0>(x, w, b)", (4, 6), (3, 1)),
        "transposed": ("[3,4]", "Gemm<transB=1>(x, w, b)", (6, 4), ()),
    }
    if dtype == np.float64:
        layers = {name: layer for name, layer in layers.items() if "Gemm" in layer[1]}
    kind = {np.float16: "float16", np.float32: "float", np.float64: "double"}[dtype]
    norm = {name: np.abs(floats(6, seed=n)).astype(dtype) + 0.1 for n, name in enumerate("gsmv")}
    for name, (shape, layer, w, b) in layers.items():
        result = "[3,6]" if "Gemm" in layer else "[1,6,n]"
        text = f"""g ({kind}{shape} x) => ({kind}{result} y) {{
            a = {layer}\n y = BatchNormalization<epsilon=0.25>(a, g, s, m, v) }}"""
        model = parse(text, w=floats(*w).astype(dtype), b=np.asarray(floats(*b, 1)[..., 0], dtype), **norm)
        project.write(f"{name}.onnx", model.SerializeToString())
    project.rules("\n".join(f'optimize("{name}", "{name}.onnx")' for name in layers))
    project.build()
    for name in layers:
        assert sum(operators(project.path(name)).values()) == 1
        assert project.manifest(name)["verification"]["status"] == "passed"


def test_weights_fold_in_branches_but_not_where_the_file_would_grow_or_a_caller_may_give_them(project):
    text = """g (bool c, float[600] x, float[600] default) => (float[600] y, float[600,600] z, float[600] d) {
        y = If(c) <
            then_branch = yes () => (float[600] a) { a = Neg(w) },
            else_branch = no () => (float[600] b) { t = Abs(w)\n b = Mul(x, t) }>
        outer = Mul(column, w)\n z = Add(outer, x)\n d = Exp(default) }"""
    w = floats(600)
    project.write("net.onnx", parse(text, w=w, column=floats(600, 1), default=w).SerializeToString())
    project.rules('optimize("fast", "net.onnx")')
    project.build()
    onnx.checker.check_model(project.path("fast"), full_check=True)
    assert project.manifest("fast")["operators"] == {"Add": 1, "Exp": 1, "Identity": 1, "If": 1, "Mul": 2}
    results = run(project.path("fast"), c=np.array(True), x=w, default=np.zeros(600, np.float32))
    np.testing.assert_array_equal(results["y"], -w)
    np.testing.assert_array_equal(results["d"], 1)


def test_weights_fold_in_old_opsets_and_in_branches_that_use_the_same_names(project):
    old = """g (float[4,2,2] x) => (float[4,2,2] y) {
        u = Unsqueeze<axes=[1,2]>(s)\n c = Clip<min=0.0>(u)\n y = Mul(x, c) }"""
    branches = """g (bool c, float[2,4] x) => (float[2,4] y) { y = If(c) <
        then_branch = yes () => (float[2,4] r) { t = Transpose(a)\n r = MatMul(x, t) },
        else_branch = no () => (float[2,4] r) { t = Transpose(b)\n r = MatMul(x, t) }> }"""
    a, b, x = floats(4, 4), floats(4, 4, seed=1), floats(2, 4)
    project.write("old.onnx", parse(old, 10, s=floats(4)).SerializeToString())
    project.write("branches.onnx", parse(branches, a=a, b=b).SerializeToString())
    project.rules('optimize("old", "old.onnx")\noptimize("branches", "branches.onnx")')
    project.build()
    assert operators(project.path("old")) == {"Mul": 1}
    for condition, weight in ((True, a), (False, b)):
        result = run(project.path("branches"), c=np.array(condition), x=x)["y"]
        np.testing.assert_allclose(result, x @ weight.T, atol=1e-5)
