import pytest

from modelmake import UsageError
from modelmake.core.graph.action import Pin, actions_for
from modelmake.workspace.workspace import Workspace


def stages(project, source):
    project.rules(f"""
        export("code", model="net.py:Net", inputs={{"x": "float32[1]"}})
        export("program", model="net.pt2")
        export("script", model="net.ts", inputs={{"x": "float32[1]"}})
        merge("both", ["code", "program"])
        made = custom("made", "tools.py:make")
        tflite("mobile", {source})
    """)
    actions = actions_for([Workspace(project.root).node("mobile").files])
    return {action.stage.removeprefix("modelmake.stages.").partition(":")[0] for action in actions}


@pytest.mark.parametrize(
    ("source", "converter"),
    [
        *(
            (source, "torch")
            for source in ('"code"', '"program"', '"hf://a/b"', '"./hub"', 'made.file("hub")')
        ),
        *((source, "keras") for source in ('"a.keras"', '"A.H5"', '"./saved"', '"hf://a/b/c.keras@v1"')),
        ('made.file("saved/saved_model.pb")', "keras"),
        ('made.file("old.hdf5")', "keras"),
        *((source, "onnx") for source in ('"both"', '"script"', '"a.onnx"', '"hf://a/b/c.onnx"', "made")),
    ],
)
def test_each_kind_of_source_has_its_route(project, source, converter):
    project.write("hub/config.json", "{}")
    project.write("saved/saved_model.pb", "")
    found = stages(project, source)
    assert {stage for stage in found if ".from_" in stage} == {f"tflite.from_{converter}"}
    assert converter == "onnx" or "export.trace" not in found


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ('quantize="int4"', 'quantize must be one of "fp16", "int8-dynamic", "int8", "int8x16"'),
        ('quantize="int8x16"', 'quantize="int8x16" needs calibration data'),
        ('calibration="a.npz"', "calibration is for a quantized model"),
        ('quantize="fp16", inputs_dtype="int8"', 'inputs_dtype needs quantize="int8"'),
        ('layout="nchw"', 'layout must be one of "nhwc"'),
        ('shapes={"batch": 0}', "must be a size of 1 or more"),
        ('task="fill-mask"', "task is for a model from the hub"),
        ('calibration_split="test"', "calibration_split says how to read calibration, which is not given"),
        ('quantize="int8", calibration="a.csv", num_calibration_samples=0', "must be above zero"),
        (
            'quantize="int8", calibration="a.csv", question_key="q"',
            "question_key and context_key go together",
        ),
        ('primary="text"', 'Did you mean "primary_key"?'),
    ],
)
def test_a_bad_declaration_is_refused(project, keywords, message):
    project.rules(f'tflite("mobile", "net.onnx", {keywords})')
    with pytest.raises(UsageError) as raised:
        project.attempt()
    assert message in str(raised.value) and "rules/main.py:2" in str(raised.value)


@pytest.mark.parametrize(
    ("calibration", "pin"),
    [
        ("nyu-mll/glue", "hf://datasets/nyu-mll/glue"),
        ("hf://datasets/data/set@v2", "hf://datasets/data/set@v2"),
        ("data/typo", None),
        ("other/texts.csv", None),
    ],
)
def test_a_name_is_a_pinned_data_set_unless_it_reads_as_a_path(project, calibration, pin):
    project.write("data/a.csv", "")
    project.rules(f'tflite("mobile", "net.onnx", quantize="int8", calibration="{calibration}")')
    actions = actions_for([Workspace(project.root).node("mobile").files])
    pins = [leaf.location for action in actions for leaf in action.leaves.values() if isinstance(leaf, Pin)]
    assert pins == ([pin] if pin else [])
