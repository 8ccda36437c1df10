import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from modelmake.core.base.errors import UsageError
from tests.stages.onnx.small_models import dense, floats, parse, run, unary

X = floats(2, 32)


def save(project, name, model, **options):
    onnx.save(model, project.write(name, b""), **options)


def in_turn(*models):
    value = X
    for model in models:
        value = run(model, input=value)["output"]
    return value


def test_new_weights_a_new_name_and_new_metadata_do_not_merge_again(project):
    save(project, "models/a.onnx", dense(1))
    save(project, "models/b.onnx", dense(2))
    project.rules("""
        merge("both", ["first", "models/b.onnx"], metadata={"stage": "test"})
        onnx_file("first", "models/a.onnx", metadata={"stage": "draft", "owner": "ann"})
    """)
    project.build("both")
    assert project.manifest("both")["verification"]["status"] == "passed"
    metadata = {entry.key: entry.value for entry in onnx.load(project.path("both")).metadata_props}
    assert metadata == {"owner": "ann", "stage": "test"}

    save(project, "models/b.onnx", dense(3))
    report = project.build("both")
    assert report.ran() == ["both:import", "both:link", "both:verify"]
    assert "models/b.onnx: 2 of 2 tensors changed" in report.reason("both", "link")
    assert_allclose(run(project.path("both"), input=X)["output"], in_turn(dense(1), dense(3)), atol=1e-4)
    assert project.output("both") == project.clean_build("both").output("both")

    project.edit("rules/main.py", '"first"', '"renamed"')
    assert project.build("both").ran() == []
    project.edit("rules/main.py", '"test"', '"release"')
    assert project.build("both", verify="off").ran() == ["both:link"]


def test_parts_whose_data_files_share_a_name_keep_their_own_weights(project):
    for seed in (1, 2):
        save(project, f"v{seed}/net.onnx", dense(seed), save_as_external_data=True, location="weights.bin")
    project.rules('merge("both", ["v1/net.onnx", "v2/net.onnx", "./v1/net.onnx"])')
    project.build()
    expected = in_turn(dense(1), dense(2), dense(1))
    assert_allclose(run(project.path("both"), input=X)["output"], expected, atol=1e-3)
    assert len(onnx.load(project.path("both")).graph.initializer) == 4


def test_a_composite_of_a_composite_and_of_a_prefixed_model_with_inherited_samples(project):
    lookup = parse("g (int64[n] input) => (float[n,32] output) { output = Gather(rows, input) }", rows=X)
    save(project, "lookup.onnx", lookup)
    save(project, "dense.onnx", dense(1))
    np.savez(project / "sample.npz", input=np.int64([1, 0, 1]))
    project.rules("""
        lookup = onnx_file("lookup", "lookup.onnx", samples="sample.npz")
        net = prefix("net", "dense.onnx", "net/")
        inner = merge("inner", [lookup, net], prefixes=["l-", "n-"], prefix_io=True)
        merge("outer", {"head": net, "trunk": inner}, connect={"head": "trunk"},
              outputs={"y": "head.net/output", "features": "trunk.l-output"})
    """)
    project.build("outer")
    results = run(project.path("outer"), **{"l-input": np.int64([0, 1])})
    assert_array_equal(results["features"], X)
    assert_allclose(results["y"], in_turn(dense(1), dense(1)), atol=1e-4)
    assert project.manifest("outer")["verification"]["data"] == "samples"


@pytest.mark.parametrize("level", ["full", "quick"])
def test_samples_of_inputs_that_are_connected_are_not_inherited(project, level):
    save(project, "dense.onnx", dense(1))
    np.savez(project / "sample.npz", input=X)
    project.rules('merge("both", ["dense.onnx", onnx_file("net", "dense.onnx", samples="sample.npz")])')
    project.build("both", verify=level)
    assert project.manifest("both")["verification"].get("data") != "samples"


def test_a_mismatch_fails_the_target_and_names_both_parts(project):
    save(project, "pre.onnx", unary("Neg"))
    save(project, "net.onnx", dense(1))
    project.rules('merge("pipeline", [onnx_file("pre", "pre.onnx"), onnx_file("net", "net.onnx")])')
    assert project.failure("pipeline", verify="off").splitlines()[:3] == [
        'merge "pipeline" (rules/main.py:2): cannot connect pre.output to net.input',
        "  pre.output is float32[batch,3]",
        "  net.input  is float32[batch,32]",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("[]", "parts must be a list or a dict"),
        ('"a.onnx"', "parts must be a list or a dict"),
        ('["a.onnx", 3]', "a source is a target"),
        ('["a.onnx", "b.keras"]', "is a Keras model"),
        ('{1: "a.onnx"}', "keys of parts must be names"),
        ("AB, io_maps=[]", "for each joint, 1 here"),
        ('AB, io_maps=[("output", "input")]', r"io_maps\[0\] must be a list of \(output, input\) pairs"),
        ('AB, io_maps=[[("p", "x"), ("q", "x")]]', 'connects the input "x" twice'),
        ("AB, io_maps=[[]], connect={}", "not both"),
        ('AB, connect={"head.x": "trnk.y"}', 'no part is called "trnk". Did you mean "trunk"'),
        ('AB, connect={"head.x": "trunk.y", "trunk.x": "head.y"}', "a cycle: trunk → head → trunk"),
        ('AB, connect=[("head.x", "trunk.y")]', "connect must be like"),
        ('["a.onnx"] * 2, connect={"a.onnx.x": "y"}', "is a part twice"),
        ('AB, prefixes=["p-"]', "one string for each of the 2 parts"),
        ('AB, prefixes=["p-", "p-"]', "must differ"),
        ('AB, prefixes={"haed": "h-"}', 'Did you mean "head"'),
        ("AB, outputs=[]", "outputs must be like"),
        ('AB, outputs=["y", "y"]', 'lists "y" twice'),
    ],
)
def test_bad_arguments_are_refused_where_they_stand(project, arguments, message):
    project.rules(f'AB = {{"trunk": "a.onnx", "head": "b.onnx"}}\nmerge("m", {arguments})')
    with pytest.raises(UsageError, match=rf'merge "m" \(rules/main\.py:3\): .*{message}'):
        project.attempt()
