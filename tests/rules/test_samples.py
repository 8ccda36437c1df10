import json

import numpy as np
import pytest

from modelmake import UsageError
from tests.stages.onnx.small_models import floats, unary
from tests.stages.tflite.tiny import save_model

TOOLS = """
    import numpy as np

    def rows():
        for count in (5, 11):
            yield {"input": np.ones((count, 3))}

    def write(out):
        np.savez(out / "made.npz", input=np.ones((13, 3), np.float32))

    def arrays():
        yield np.ones((1, 3))

    def nothing():
        return []
"""


@pytest.fixture
def project(project):
    project.write("net.onnx", unary("Relu").SerializeToString())
    project.write("tools.py", TOOLS)
    return project


def batch_sizes(project):
    return set(project.manifest("net")["verification"]["sizes"]["batch"])


def test_samples_come_from_files_globs_functions_and_targets(project):
    (project / "data").mkdir()
    np.savez(project / "data/a.npz", input=floats(21, 3), label=np.array(1))
    project.rules("""
        made = custom("made", "tools.py:write")
        onnx_file("net", "net.onnx", samples=["data/*.npz", "tools.py:rows", made.file("made.npz")])
    """)
    project.build()
    assert {21, 5, 11, 13} <= batch_sizes(project)

    np.savez(project / "data/b.npz", input=floats(29, 3))
    project.edit("tools.py", "(5, 11)", "(5, 17)")
    assert project.build().ran("link") == []
    assert {29, 17} <= batch_sizes(project)


def test_a_later_full_build_does_only_the_missing_check(project):
    project.rules('onnx_file("net", "net.onnx", samples="tools.py:rows")')
    project.build(verify="quick")
    assert project.manifest("net")["verification"]["level"] == "quick"
    assert project.build().ran() == ["net:verify"]


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ("cut.npz", "cut.npz is damaged"),
        ("pickled.npz", "more than plain arrays"),
        ("pointer.npz", "Git LFS pointer"),
        ("one.npy", "one array with no name"),
        ("tools.py:arrays", "must yield a dict"),
        ("tools.py:nothing", "gives no samples"),
    ],
)
def test_bad_samples_are_explained(project, samples, message):
    np.savez(project / "pickled.npz", input=np.array([{}]))
    np.save(project / "one.npy", floats(1, 3))
    project.write("cut.npz", (project / "pickled.npz").read_bytes()[:60])
    project.write("pointer.npz", "version https://git-lfs.github.com/spec/v1\n")
    project.rules(f'onnx_file("net", "net.onnx", samples="{samples}")')
    assert message in project.failure()


@pytest.mark.parametrize(
    ("samples", "message"), [("none/*.npz", "no file matches"), ("tools.py", "name a function")]
)
def test_samples_that_name_nothing_are_refused(project, samples, message):
    project.rules(f'onnx_file("net", "net.onnx", samples="{samples}")')
    with pytest.raises(UsageError, match=message):
        project.attempt()


def photos(project, *sizes):
    from PIL import Image

    (project / "photos").mkdir()
    project.write("net.onnx", unary("Neg", "float[1,3,h,w]").SerializeToString())
    for number, (width, height) in enumerate(sizes):
        pixels = np.random.default_rng(number).integers(0, 256, (height, width, 3), np.uint8)
        Image.fromarray(pixels).save(project / f"photos/{number}.png")
    return Image.open(project / "photos/0.png")


def first_sample(project):
    """The arrays that were made for the model are `.npy` files in the store."""
    (blob,) = (p for p in project.store.glob("v1/blobs/*/*") if p.read_bytes().startswith(b"\x93NUMPY"))
    return np.load(blob)


TIMM = {
    "input_size": [3, 8, 8],
    "crop_pct": 0.8,
    "interpolation": "bicubic",
    "mean": [0.1, 0.2, 0.3],
    "std": [0.5] * 3,
}


@pytest.mark.parametrize(
    "preprocessor",
    [
        '{"resize": 10, "crop": 8, "mean": [0.1, 0.2, 0.3], "std": 0.5, "interpolation": "bicubic"}',
        '"timm-model"',
        f'type("Model", (), {{"pretrained_cfg": {TIMM}}})()',
    ],
)
def test_images_are_resized_cropped_and_normalized_as_the_rule_says(project, preprocessor):
    image = photos(project, (40, 20))
    project.write("timm-model/config.json", json.dumps({"pretrained_cfg": TIMM}))
    project.rules(f'convert("net", "net.onnx", opset=13, samples="photos", preprocessor={preprocessor})')
    project.build()
    assert project.manifest("net")["verification"]["data"] == "samples"
    pixels = np.asarray(image.resize((20, 10), 3))[1:9, 6:14] / 255
    np.testing.assert_allclose(
        first_sample(project)[0].transpose(1, 2, 0), (pixels - TIMM["mean"]) / 0.5, atol=1e-6
    )


def test_a_bad_preprocessor_is_explained(project):
    photos(project, (9, 9))
    for given, words in (
        ('{"meen": 1}', 'Did you mean "mean"'),
        ('{"crop": 0.9}', "a size"),
        ('{"std": 0}', "above"),
    ):
        project.rules(f'onnx_file("net", "net.onnx", samples="photos/*.png", preprocessor={given})')
        with pytest.raises(UsageError, match=words):
            project.attempt()
    for given, words in (
        ('{"mean": [1, 2]}', "has 2 numbers, and the model takes 3"),
        ("None", '{"resize": 256'),
    ):
        project.rules(f'onnx_file("net", "net.onnx", samples="photos/*.png", preprocessor={given})')
        assert words in project.failure()


@pytest.mark.slow
def test_an_export_is_checked_on_texts(project):
    save_model(project / "saved", "bert")
    project.write("texts.csv", "text,note\na good film,what is it\nbad,what is it\n")
    project.rules("""
        net = export("net", model="./saved", samples="texts.csv", primary_key="text")
        engine("compiled", net, samples="texts.csv", primary_key="note")
    """)
    project.build()
    for target, length in (("net", 3), ("compiled", 5)):
        report = project.manifest(target)["verification"]
        assert (report["status"], report["data"]) == ("passed", "samples")
        assert length in report["sizes"]["sequence_length"]
