import subprocess
import sys

import numpy as np
import pytest

from tests.stages.tflite.litert import call, edges

pytestmark = pytest.mark.slow

# In a process of its own, since TensorFlow's threads would stay in this one.
MAKE = """
    import os
    import keras
    import numpy as np
    from keras import layers

    keras.utils.set_random_seed(0)
    picture, age = keras.Input((6, 6, 3), name="picture"), keras.Input((2,), name="age")
    pooled = layers.Flatten()(layers.BatchNormalization()(layers.Conv2D(4, 3)(picture)))
    both = layers.Dropout(0.5)(layers.Concatenate()([pooled, age]))
    heads = [layers.Dense(3, name="kind")(both), layers.Dense(1, name="cost")(both)]
    model = keras.Model([picture, age], heads)
    model.save("two.keras")
    model.export("saved")
    feeds = {"picture": np.random.rand(2, 6, 6, 3).astype("f"), "age": np.random.rand(2, 2).astype("f")}
    kind, cost = model([feeds["picture"], feeds["age"]])
    np.savez("sample.npz", **feeds)
    np.savez("expected.npz", kind=kind, cost=cost)

    words = keras.Input((None,), dtype="int32", name="words")
    keras.Sequential([words, layers.Embedding(7, 4), layers.LSTM(3, name="state")]).save("text.h5")
    os.rename("text.h5", "TEXT.H5")
    keras.Sequential([keras.Input((2,)), layers.Lambda(lambda x: x + 1)]).save("code.keras")
"""


@pytest.fixture
def project(project):
    subprocess.run([sys.executable, project.write("make.py", MAKE)], cwd=project.root, check=True)
    return project


def test_a_keras_file_keeps_its_names_and_their_order(project):
    project.rules("""
        tflite("two", "two.keras", shapes={"batch": 2})
    """)
    project.build()
    assert edges(project, "two") == [
        ["picture:float32[2,6,6,3]", "age:float32[2,2]"],
        ["kind:float32[2,3]", "cost:float32[2,1]"],
    ]
    results = call(project, "two", **np.load(project / "sample.npz"))
    for name, expected in np.load(project / "expected.npz").items():
        np.testing.assert_allclose(results[name], expected, atol=1e-5)


@pytest.mark.models
def test_saved_models_h5_files_and_their_faults(project):
    project.write("cut.keras", (project / "two.keras").read_bytes()[:500])
    project.rules("""
        tflite("saved", "./saved", shapes={"batch": 1}, layout="nhwc", quantize="int8",
               calibration="sample.npz")
        tflite("text", "TEXT.H5", shapes={"words": [1, 5]})
        tflite("open", "TEXT.H5", shapes={"batch": 1})
        tflite("code", "code.keras", shapes={"batch": 1})
        tflite("cut", "cut.keras", shapes={"batch": 1})
    """)
    report = project.attempt(keep_going=True)
    errors = {name: target["error"] for name, target in report.targets.items()}
    assert errors["saved"] is errors["text"] is None, report.error
    assert edges(project, "saved") == [
        ["picture:float32[1,6,6,3]", "age:float32[1,2]"],
        ["output_0:float32[1,3]", "output_1:float32[1,1]"],
    ]
    assert edges(project, "text") == [["words:int32[1,5]"], ["state:float32[1,3]"]]
    assert 'axis 1 of "words" is left open' in errors["open"]
    assert "trust_pickle=True" in errors["code"]
    assert "cannot load cut.keras" in errors["cut"]
    assert project.output("text") == project.clean_build("text").output("text")
