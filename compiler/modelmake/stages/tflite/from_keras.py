"""Converts a Keras file or a SavedModel with TensorFlow's converter."""

import re
from typing import Any

from modelmake.core.base.errors import StageError
from modelmake.core.worker.job import Job, Outputs
from modelmake.runtime.tensors import TensorSpec
from modelmake.stage_args.tflite import FromKerasArgs
from modelmake.stages.tflite.inputs import TO_CHANNELS_FIRST, fixed_inputs
from modelmake.stages.tflite.keras_source import KerasSource
from modelmake.stages.tflite.signature import converted, lacking_operators, stand_ins


def run(job: Job, args: FromKerasArgs) -> Outputs:
    import tensorflow as tf  # After keras_source, which sets its environment.

    job.progress("loading the model")
    model = KerasSource(job, args.source)
    fixed = fixed_inputs(model.inputs, {}, args.inputs, images_are_last=True)
    outputs: list[TensorSpec] = []

    def call(*tensors: Any) -> dict[str, Any]:
        results = model.function(
            [
                tf.transpose(tensor, TO_CHANNELS_FIRST) if spec.name in fixed.channels_last else tensor
                for spec, tensor in zip(fixed.specs, tensors, strict=True)
            ]
        )
        outputs[:] = [TensorSpec(name, tensor.dtype.name, None) for name, tensor in results.items()]
        return dict(zip(stand_ins("output", len(results)), results.values(), strict=True))

    job.progress("converting")
    pairs = zip(stand_ins("args", len(fixed.specs)), fixed.as_laid_out(), strict=True)
    specs = [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in pairs]
    module = tf.Module()
    module.tracked = model.tracked
    folder = str(job.scratch / "fixed")
    try:
        # Given a function and not a SavedModel, the converter aborts on Keras's variables.
        tf.saved_model.save(module, folder, tf.function(call, autograph=False).get_concrete_function(*specs))
        content = tf.lite.TFLiteConverter.from_saved_model(folder).convert()
    except Exception as error:  # The converter's own error class is private.
        raise _explained(str(error)) from error
    return converted(job, content, fixed, outputs)


def _explained(text: str) -> StageError:
    if lacking := re.findall(r"(?:TF Select|Custom) ops: (.*)", text):
        return lacking_operators([names.strip() for names in lacking])
    reason = next((line for line in text.splitlines() if "error: " in line), text.strip().partition("\n")[0])
    return StageError(
        f"TensorFlow cannot convert the model: {reason[-400:]}\n"
        "Check the sizes in shapes=. `compile log` has the whole trace."
    )
