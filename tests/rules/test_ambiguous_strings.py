"""A string that could be a target's name, a path or a data set, and is the wrong one."""

import pytest

from modelmake import UsageError
from tests.stages.download.server import serving
from tests.stages.onnx.small_models import dense


@pytest.fixture
def project(project):
    project.write("net.onnx", dense(0).SerializeToString())
    project.write("x.py", "def make(out, **given): (out / 'a').touch()")
    return project


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ('tflite("t", "model.hdf5")', 'write "./model.hdf5"'),
        ('tflite("t", "saved")', 'write "./saved"'),
        ('convert("t", "./model.hdf5")', "is a Keras model"),
        ('custom("t", "x.py:make", inputs={"m": "made"})', 'To mean the target "made", write "//made"'),
        ('command("t", ["ls", "{m}"], inputs={"m": "made/a"})', 'as target.file("a")'),
        ('quantize("t", "net.onnx", calibration="made")', 'To mean the target "made"'),
    ],
)
def test_the_error_gives_the_other_reading(project, call, words):
    project.write("saved/saved_model.pb", "")
    project.rules(f'{call}\ncustom("made", "x.py:make")')
    with pytest.raises(UsageError) as raised:
        project.attempt("t")
    assert words in str(raised.value)


def test_a_path_that_exists_wins_over_a_target(project):
    project.write("made", "")
    project.rules('custom("t", "x.py:make", inputs={"m": "made"})\ncustom("made", "x.py:make")')
    assert project.build("t").ran() == ["t:custom"]


def test_a_missing_calibration_path_is_named_whatever_the_hub_says(project):
    project.write("images/a.npz", "")
    project.rules('quantize("t", "net.onnx", calibration="imgaes/train")')
    with serving() as server:
        hub = server.as_hub(project / ".cache")
        for flags in ([], ["--offline"]):
            said = project.compile("build", *flags, status=1, **hub).stderr
            assert 'calibration: there is no file or folder imgaes/train. Did you mean "images"?' in said
