import numpy as np
import onnx
import pytest

from modelmake.core.base.errors import UsageError
from modelmake.stage_args.onnx import IR_VERSIONS
from tests.stages.onnx.opset.comparing import assert_gives, floats, parse, run


def write_block(project, seed):
    model = parse(
        20,
        """g (float[batch, 3, 64] x) => (float[batch, 3, 64] y) {
            h = MatMul(x, w)
            n = LayerNormalization(h, scale)
            a = Gelu(n)
            y = Softmax<axis = 1>(a)
        }""",
    )
    for name, shape in (("w", (64, 64)), ("scale", (64,))):
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(floats(*shape, seed=0 if name != "w" else seed), name)
        )
    project.write("models/block.onnx", model.SerializeToString())
    return model


def test_a_model_is_converted_and_verified_and_new_weights_convert_nothing(project):
    write_block(project, seed=1)
    project.rules('convert("old", "models/block.onnx", opset=11, metadata={"for": "the fleet"})')
    assert project.build().ran("verify") == ["old"]

    source = write_block(project, seed=2)
    assert project.build().ran() == ["old:import", "old:link", "old:verify"]
    result = onnx.load(project.path("old"))
    assert (result.opset_import[0].version, result.ir_version) == (11, 6)
    assert {entry.key: entry.value for entry in result.metadata_props} == {"for": "the fleet"}
    feeds = {"x": floats(2, 3, 64) / np.float32(8)}
    assert_gives(result, feeds, run(source, feeds))
    assert project.output("old") == project.clean_build().output("old")


def test_the_ir_version_is_set_alone_or_refused_if_too_low(project):
    write_block(project, seed=1)
    project.rules("""
        convert("newer", "models/block.onnx", ir_version=11)
        convert("older", "newer", ir_version=7)
    """)
    project.build("newer")
    result = onnx.load(project.path("newer"))
    assert (result.opset_import[0].version, result.ir_version) == (20, 11)
    assert "opset 20: IR version 9" in project.failure("older")


def test_the_command_names_what_stands_in_the_way(project):
    model = parse(20, "g (string[2] a) => (string[2] b) { [join] b = StringConcat(a, a) }")
    project.write("text.onnx", model.SerializeToString())
    project.rules('convert("old", "text.onnx", opset=17)')
    error = project.compile_json(status=1).error
    for part in ("rules/main.py:2", 'node "join"', "The lowest opset that would work is 20."):
        assert part in error
    assert not project.path("old").exists()


@pytest.mark.parametrize("argument", ["opset=10", "opset=99", 'opset="17"', "opset=True", "ir_version=2"])
def test_a_bad_version_is_a_bad_declaration(project, argument):
    project.rules(f'convert("old", "model.onnx", {argument})')
    with pytest.raises(UsageError, match="must be a whole number from"):
        project.attempt()


def test_the_rule_takes_the_versions_that_the_stage_can_write():
    assert IR_VERSIONS[-1] == onnx.IR_VERSION


def test_a_fault_of_the_source_is_laid_at_the_source(project):
    for name, opset, body in (("new", 29, "Relu(x)"), ("broken", 18, "Add(x, missing)")):
        model = parse(opset, f"g (float[3] x) => (float[3] y) {{ y = {body} }}")
        project.write(f"{name}.onnx", model.SerializeToString())
    project.rules('convert("old", "new.onnx", opset=17)')
    project.build()
    assert project.manifest("old")["verification"]["reason"] == (
        "ONNX Runtime cannot load its source: it has opset 29, and this version loads only those up to 28."
    )
    project.edit("rules/main.py", "new.onnx", "broken.onnx")
    assert "cannot load its source: Invalid model. Node input 'missing'" in project.failure()


@pytest.mark.models
@pytest.mark.parametrize(
    "declaration",
    [
        'export("source", model="hf://sentence-transformers/all-MiniLM-L6-v2")',
        'export("source", model="hf://microsoft/resnet-50")',
        'export("source", model="hf://distilbert/distilgpt2")',
        'onnx_file("source", "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx")',
    ],
    ids=["minilm", "resnet-50", "distilgpt2", "minilm-onnx"],
)
def test_pretrained_models_convert_and_verify(project, declaration):
    project.rules(f"""
        source = {declaration}
        for opset in (13, 17, 21):
            convert(f"opset{{opset}}", source, opset=opset)
    """)
    assert set(project.build().ran("verify")) >= {"opset13", "opset17", "opset21"}
    for opset in (13, 17, 21):
        path = project.path(f"opset{opset}")
        onnx.checker.check_model(path, full_check=True)
        assert [entry.version for entry in onnx.load(path).opset_import if not entry.domain] == [opset]


def test_a_new_opset_is_named_as_the_reason_to_convert_again(project):
    write_block(project, seed=1)
    project.rules('convert("old", "models/block.onnx", opset=13)')
    project.build()
    project.rules('convert("old", "models/block.onnx", opset=17)')
    assert project.build().reason("old", "convert") == "opset 13 → 17"
