"""`transform`: the user's function on an ONNX model, verified."""

import numpy as np
import onnx
import pytest
from onnx import compose

import modelmake
from modelmake.stages.onnx.generative import TASK
from modelmake.stages.onnx.parts import PARTS
from tests.stages.onnx.small_models import dense, floats, parse, run
from tests.stages.verify.test_generation import decoder

PASSES = """
    import numpy as np
    import onnx
    from onnx import helper, numpy_helper

    def weight(model, name):
        return next(t for t in model.graph.initializer if t.name == name)

    def rename(model, **names):
        for value in (*model.graph.input, *model.graph.output):
            value.name = names.get(value.name, value.name)
            for dim in value.type.tensor_type.shape.dim:
                if dim.dim_param in names:
                    dim.dim_param = names[dim.dim_param]
        for node in model.graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        return model

    def append(model, op, *operands):
        name = model.graph.output[0].name
        for node in model.graph.node:
            node.output[:] = [op if out == name else out for out in node.output]
        # In front, and so out of order.
        model.graph.node.insert(0, helper.make_node(op, [op, *operands], [name], name=op))
        return model

    def gemm(model):
        graph = model.graph
        w = numpy_helper.from_array(numpy_helper.to_array(weight(model, "w")).T, "wt")
        node = helper.make_node("Gemm", ["input", "wt", "b"], ["output"], transB=1)
        fresh = helper.make_graph([node], "g", graph.input, graph.output, [w, weight(model, "b")])
        return helper.make_model(fresh, opset_imports=model.opset_import, ir_version=model.ir_version)

    def shift(model, by):
        model.graph.initializer.append(numpy_helper.from_array(np.full(32, by, np.float32), "by"))
        return append(model, "Add", "by")

    def shifted(run_source, input):
        return [run_source(input=input)[0] + np.float64(2)]

    def negated(run_source, **inputs):
        first, *rest = run_source(**inputs)
        return [-first, *rest]

    def take_bytes(model):
        rename(model, input="floats").graph.input[0].name = "input"
        model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8
        model.graph.node.append(helper.make_node("Cast", ["input"], ["floats"], to=onnx.TensorProto.FLOAT))
        return model

    def on_bytes(run_source, input):
        return run_source(input.astype(np.float32))

    def extra(model, op):
        model.graph.node.append(helper.make_node(op, [model.graph.output[0].name], ["extra"]))
        model.graph.output.add(name="extra", type=model.graph.output[0].type)
        return model

    def with_abs(run_source, **inputs):
        outputs = run_source(**inputs)
        return [*outputs, abs(outputs[0])]
"""


@pytest.fixture
def project(project):
    project.write("net.onnx", dense(0).SerializeToString())
    project.write("passes.py", PASSES)
    return project


def errors(project, **options):
    report = project.attempt(keep_going=True, **options)
    return {name: target["error"] for name, target in report.targets.items()}


def test_it_keeps_what_its_source_hands_on_and_is_a_source_itself(project):
    np.savez(project / "real.npz", input=floats(5, 32))
    project.rules("""
        net = onnx_file("net", "net.onnx", samples="real.npz", ranges={"batch": (1, 9)}, metadata={"a": "b"})
        fused = transform("fused", net, "passes.py:gemm")
        names = {"input": "x", "output": "y", "batch": "n"}
        quantize("small", transform("renamed", fused, "passes.py:rename", params=names, weights=False))
    """)
    report = project.compile_json("--require-verified")
    assert report.warnings == {"net": [], "fused": [], "renamed": [], "small": []}
    assert project.manifest("fused")["operators"] == {"Gemm": 1}
    manifest = project.manifest("renamed")
    assert manifest["metadata"] == {"a": "b"}
    assert manifest["verification"]["data"] == "samples"
    assert {5, 9} <= set(manifest["verification"]["sizes"]["n"]) <= set(range(10))
    x = floats(2, 32, seed=5)
    np.testing.assert_allclose(run(project.path("renamed"), x=x)["y"], run(dense(0), input=x)["output"], 1e-3)


def test_a_change_of_the_results_needs_a_reference_that_expects_it(project):
    project.write(
        "bad.py",
        """
        def many(run, input): return [input, input]
        def typo(run, x): pass
        def raises(run, input): return run(x=input)
        """,
    )
    project.rules("""
        def shift(name, by, **options):
            transform(name, "net.onnx", "passes.py:shift", params={"by": by}, **options)

        shift("plain", 2)
        shift("meant", 2, reference="passes.py:shifted")
        shift("missed", 3, reference="passes.py:shifted")
        shift("many", 2, reference="bad.py:many")
        shift("typo", 2, reference="bad.py:typo")
        shift("raises", 2, reference="bad.py:raises")
        transform("extra", "net.onnx", "passes.py:extra", params={"op": "Abs"})
    """)
    said = errors(project)
    assert said["meant"] is None
    assert 'transform "plain" (rules/main.py:5)' in said["plain"]
    assert 'output "output" differs from the source' in said["plain"] and "reference=" in said["plain"]
    assert 'output "output" differs' in said["missed"]
    assert "bad.py:many returned 2 arrays" in said["many"]
    assert 'the reference bad.py:raises raised InputError: there is no input "x"' in said["raises"]
    assert "It is called as typo(run_source, input=...)" in said["typo"]
    assert 'outputs differ from those of its source: it has "extra"' in said["extra"]


def test_a_reference_that_takes_one_size_only_leaves_the_check_inconclusive(project):
    project.write(
        "one.py", "def row(run_source, input):\n    return [run_source(input)[0].reshape(1, 32) + 2]"
    )
    project.rules('transform("net", "net.onnx", "passes.py:shift", params={"by": 2}, reference="one.py:row")')
    verification = project.build().targets["net"]["verification"]
    assert verification["status"] == "inconclusive"
    assert (
        "one size only" in verification["reason"] and "one.py:row raised ValueError" in verification["reason"]
    )


def test_samples_that_no_longer_fit_are_left_behind_with_a_warning(project):
    np.savez(project / "real.npz", input=floats(5, 32))
    project.rules("""
        net = onnx_file("net", "net.onnx", samples="real.npz")
        transform("plain", net, "passes.py:take_bytes")
        transform("meant", net, "passes.py:take_bytes", reference="passes.py:on_bytes")
    """)
    assert '"input" is uint8[batch,32], and not float32[batch,32]' in errors(project)["plain"]
    manifest = project.manifest("meant")
    assert (manifest["verification"]["status"], manifest["verification"]["data"]) == ("passed", "seeded")
    assert "does not inherit its source's samples" in manifest["warnings"][0]


def test_it_reruns_for_what_its_function_uses_and_without_weights_not_for_those(project):
    project.write("amount.txt", "2")
    project.write(
        "own.py",
        "import passes\ndef shift(model): return passes.shift(model, int(open('amount.txt').read()))",
    )
    project.rules("""
        transform("blind", "net.onnx", "own.py:shift", reference="passes.py:shifted", weights=False)
        transform("seeing", "net.onnx", "passes.py:gemm")
    """)
    project.build()
    project.write("net.onnx", dense(1).SerializeToString())
    assert project.build().ran("transform") == ["seeing"]
    assert project.output("blind") == project.clean_build("blind").output("blind")
    project.write("amount.txt", "3")
    assert "differs" in project.failure("blind")
    project.edit("passes.py", "np.float64(2)", "3")
    assert project.build("blind").ran("transform") == ["blind"]


FAULTS = {
    "none": ("pass", "returned None"),
    "graph": ("return model.graph", "GraphProto.\nHave it return an onnx.ModelProto"),
    "raises": ("return 1 / 0", "bad.py:"),
    "dangling": ("del model.graph.initializer[0]; return model", "not valid ONNX"),
    "types": ("return append(model, 'Not')", "not valid ONNX"),
    "short": ("weight(model, 'w').raw_data = b'1234'; return model", '"w", whose values do not fit'),
    "saves": ("onnx.save(model, 'saved.onnx', save_as_external_data=True); return model", "external file"),
    "blind_reads": ("return gemm(model)", "tried to use the values of a weight"),
    "blind_peeks": ("np.frombuffer(weight(model, 'b').raw_data).any(); return model", "tried to use"),
    "blind_compares": ("weight(model, 'b').raw_data == weight(model, 'w').raw_data", "tried to use"),
    "blind_lists": ("any(weight(model, 'b').float_data); return model", "tried to use"),
    "blind_writes": ("weight(model, 'b').raw_data = bytes(128); return model", 'changed the weight "b"'),
    "blind_casts": ("weight(model, 'b').data_type = 6; return model", 'changed the weight "b"'),
    "blind_replaces": (
        "weight(model, 'b').CopyFrom(numpy_helper.from_array(np.ones(32, 'f'), 'b')); return model",
        'changed the weight "b"',
    ),
}


def test_a_faulty_function_fails_even_with_no_check(project):
    bodies = [f"def {name}(model): {body}" for name, (body, _) in FAULTS.items()]
    project.write("bad.py", "\n".join(["from passes import *", *bodies]))
    project.rules(f"""
        net = onnx_file("net", "net.onnx")
        for name in {list(FAULTS)}:
            transform(name, net, f"bad.py:{{name}}", weights=not name.startswith("blind"))
    """)
    said = errors(project, verify="off")
    for name, (_, words) in FAULTS.items():
        assert words in said[name], said[name]
        assert not project.path(name).exists()


def test_a_decoder_is_checked_as_one_with_all_its_outputs(project):
    project.write("lm.onnx", decoder().SerializeToString())
    project.rules("""
        lm = onnx_file("lm", "lm.onnx", ranges={"p": (0, 30), "s": (1, 30)}, verify=False)
        for name, op in {"right": "Abs", "wrong": "Relu"}.items():
            transform(name, lm, "passes.py:extra", params={"op": op}, reference="passes.py:with_abs")
    """)
    said = errors(project)
    assert said["right"] is None and project.manifest("right")["verification"]["steps"] > 5
    assert 'output "extra" differs' in said["wrong"]


def encoder_decoder():
    """Two parts, side by side as an export has them, that share the weight "table"."""
    encoder = parse("""g (int64[b,e] input_ids) => (float[b,e,8] last_hidden_state) {
        last_hidden_state = Gather(table, input_ids)
    }""")
    decoder = parse("""g (int64[b,s] input_ids, float[b,e,8] encoder_hidden_states)
    => (float[b,s,40] logits) {
        words = Gather(table, input_ids)
        axis = Constant<value_ints=[1]>()
        context = ReduceMean(encoder_hidden_states, axis)
        mixed = Add(words, context)
        logits = MatMul(mixed, head)
    }""")
    model = parse("g () => () {}", table=floats(40, 8), head=floats(8, 40, seed=1))
    for name, part in {"encoder_model": encoder, "decoder_model_merged": decoder}.items():
        graph = compose.add_prefix_graph(part.graph, f"{name}/")
        for node in graph.node:
            node.input[:] = [n.split("/")[-1] if n.endswith(("table", "head")) else n for n in node.input]
        for field in ("node", "input", "output"):
            getattr(model.graph, field).extend(getattr(graph, field))
    parts = {PARTS: "encoder_model,decoder_model_merged", TASK: "text2text-generation-with-past"}
    onnx.helper.set_model_props(model, parts)
    return model


def test_each_part_of_a_model_is_transformed(project):
    project.write("both.onnx", encoder_decoder().SerializeToString())
    project.rules("""
        both = onnx_file("both", "both.onnx", verify=False)
        same = transform("same", both, "passes.py:append", params={"op": "Identity"})
        transform("flipped", both, "passes.py:append", params={"op": "Neg"}, weights=False)
        transform("meant", same, "passes.py:append", params={"op": "Neg"}, reference="passes.py:negated")
        transform("renamed", both, "passes.py:rename", params={"logits": "y"})
    """)
    said = errors(project)
    assert said["same"] is None and said["meant"] is None
    assert "differs from the source" in said["flipped"]
    assert 'changed the inputs or outputs of "decoder_model_merged"' in said["renamed"]
    before, after = (modelmake.load(project.path(name).parent).parts for name in ("both", "meant"))
    ids = np.array([[3, 4]])
    np.testing.assert_array_equal(after["encoder_model"](ids)[0], -before["encoder_model"](ids)[0])
    assert [str(spec) for spec in after["decoder_model_merged"].outputs] == ["float32[b,s,40]"]
