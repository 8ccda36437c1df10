import pytest

from modelmake.core.base.errors import UsageError

NET = 'model="models/net.py:Net"'


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ("", "model must say where the model is"),
        ("model=object()", "not a object"),
        ('model="models/net.py"', 'Write "models/net.py:Name"'),
        ('model="models/gone.py:Net"', "models/gone.py"),
        ('model="microsoft/resnet-50"', "hf://owner/name"),
        (f'{NET}, weights="models/gone.pt"', "models/gone.pt"),
        (f'{NET}, weight="models/net.pt"', 'Did you mean "weights"?'),
        (f'{NET}, weights_key="ema"', "which is not given"),
        (f'{NET}, task="fill-mask"', "task is for a model from the hub"),
        ('model="hf://a/b", task="fill_mask"', 'Did you mean "fill-mask"?'),
        (f'{NET}, dtype="int8"', "dtype must be one of"),
        (f"{NET}, opset=7", "from 11 to 28"),
        (f"{NET}, opset=17, opset_version=17", "say the same thing"),
        (f'{NET}, inputs={{"x": (1, 3)}}', '"dtype[dims]"'),
        (f'{NET}, inputs={{"x": "flaot32[1]"}}', 'Did you mean "float32"?'),
        (f'{NET}, inputs={{"x": "float32[-1,3]"}}', 'the dimension "-1"'),
        (f'{NET}, inputs={{"x": "float32[n=2,n=3]"}}', "two example sizes"),
        (f'{NET}, inputs={{"x": "float32[seq]"}}, ranges={{"sq": (1, 2)}}', 'Did you mean "seq"?'),
        (f'{NET}, inputs={{"x": "float32[n]"}}, ranges={{"n": (4, 2)}}', "must be above the lowest"),
        (f'{NET}, inputs={{"x": "float32[n=9]"}}, ranges={{"n": (1, 8)}}', "outside its range"),
        (f'{NET}, inputs={{"x": "float32[n]"}}, outputs=["x"]', "both an input and an output"),
        (f'{NET}, inputs={{"x": "float32[n]"}}, kwargs={{"x": 1}}', "both inputs and kwargs"),
        (f'{NET}, outputs=["y", "y"]', '"y" twice'),
    ],
)
def test_a_bad_declaration_is_refused_with_its_line(project, keywords, message):
    project.write("models/net.py", "")
    project.rules(f'export("net", {keywords})')
    with pytest.raises(UsageError) as error:
        project.attempt()
    assert message in str(error.value)
    assert "rules/main.py:2" in str(error.value)
