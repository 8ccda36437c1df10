"""The digits models in TFLite. `make demo` installs neither its converters nor scikit-learn."""

from importlib.util import find_spec

from modelmake import tflite

if find_spec("litert_torch") and find_spec("sklearn"):
    tflite(
        "digits-int8",
        "digits",
        shapes={"batch": 1},
        quantize="int8",
        calibration="models/digits_data.py:training_images",
        samples="models/digits_data.py:held_out_images",
        inputs_dtype="int8",
        outputs_dtype="int8",
    )
    tflite("digits-pipeline-tflite", "digits-pipeline", shapes={"batch": 1})
