"""The digits models in TFLite. `make demo` does not install its converters."""

from importlib.util import find_spec

from modelmake import tflite
from rules._digits_gates import ACCURATE, AS_GOOD_AS_ITS_SOURCE, HELD_OUT

if find_spec("litert_torch"):
    tflite(
        "digits-int8",
        "digits",
        shapes={"batch": 1},
        quantize="int8",
        calibration="models/digits_data.py:training_images",
        samples=HELD_OUT,
        inputs_dtype="int8",
        outputs_dtype="int8",
        gates=[AS_GOOD_AS_ITS_SOURCE],
    )
    tflite("digits-pipeline-tflite", "digits-pipeline", shapes={"batch": 1}, gates=[ACCURATE])
