"""A Keras file or a SavedModel, as its converter and its verification both call it."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from modelmake.core.base.errors import StageError
from modelmake.core.worker.job import Job
from modelmake.runtime.tensors import Array, TensorSpec
from modelmake.runtime.tflite import SIGNATURE
from modelmake.stage_args.tflite import KerasReference
from modelmake.stages.file_checks.placeholders import refuse_lfs_pointer, refuse_web_page

os.environ["KERAS_BACKEND"] = "tensorflow"
# The user's keras.json would be a hidden input: it sets the default dtype, layout and epsilon.
os.environ["KERAS_HOME"] = os.devnull
# oneDNN folds constants to other last digits on other processors.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"

import tensorflow as tf


class KerasSource:
    inputs: list[TensorSpec]
    function: Callable[[Sequence[Any]], dict[str, Any]]
    """Takes the input tensors in order, and gives the output tensors by name."""
    tracked: Any
    """The object that owns the variables, in a form that a SavedModel can hold."""

    def __init__(self, job: Job, args: KerasReference) -> None:
        path, label = args.path, args.label
        try:
            if path.is_dir():
                self._load_saved_model(path, label)
            else:
                self._load_keras(job, path, label, args.trust_pickle)
        except (ValueError, TypeError, KeyError, OSError, tf.errors.OpError) as error:
            raise _unloadable(label, str(error).replace(str(job.scratch), "")) from error

    def __call__(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        outputs = self.function([tf.constant(feeds[spec.name]) for spec in self.inputs])
        return {name: np.asarray(tensor) for name, tensor in outputs.items()}

    def _load_keras(self, job: Job, path: Path, label: str, trust_pickle: bool) -> None:
        refuse_lfs_pointer(path, label)
        refuse_web_page(path, label)
        # Keras goes by the extension, in lower case only, and files are often saved under the other one.
        with path.open("rb") as file:
            copy = job.scratch / ("source.keras" if file.read(2) == b"PK" else "source.h5")
        shutil.copyfile(path, copy)
        import keras

        model = keras.saving.load_model(copy, compile=False, safe_mode=not trust_pickle)
        if not getattr(model, "inputs", None):
            raise StageError(
                f"{label} does not say what its inputs are.\n"
                "Start the model with keras.Input, or write a SavedModel with model.export()."
            )
        functional = getattr(model, "_functional", None) or model
        names = _keys(functional.input) or [tensor.name for tensor in model.inputs]
        self.inputs = [
            TensorSpec(name, str(tensor.dtype), tuple(tensor.shape))
            for name, tensor in zip(names, model.inputs, strict=True)
        ]
        output_names = _keys(functional.output) or _numbered(functional.output_names)

        def call(tensors: Sequence[Any]) -> dict[str, Any]:
            outputs = model(keras.tree.pack_sequence_as(functional.input, list(tensors)), training=False)
            return dict(zip(output_names, keras.tree.flatten(outputs), strict=True))

        self.function, self.tracked = call, [variable.value for variable in model.variables]

    def _load_saved_model(self, path: Path, label: str) -> None:
        self.tracked = tf.saved_model.load(str(path))
        signatures = dict(self.tracked.signatures)
        if SIGNATURE not in signatures and len(signatures) != 1:
            raise StageError(
                f'{label} has no signature "{SIGNATURE}", only: {", ".join(signatures) or "none"}.\n'
                "Save it with model.export(), or pass signatures= to tf.saved_model.save."
            )
        signature = signatures.get(SIGNATURE, next(iter(signatures.values())))
        specs = signature.structured_input_signature[1]
        names = _in_order(self.tracked, sorted(specs, key=_natural))
        self.inputs = [
            TensorSpec(n, specs[n].dtype.name, None if specs[n].shape.rank is None else tuple(specs[n].shape))
            for n in names
        ]

        def call(tensors: Sequence[Any]) -> dict[str, Any]:
            outputs = signature(**dict(zip(names, tensors, strict=True)))
            # So that "output_10" comes after "output_9".
            return {name: outputs[name] for name in sorted(outputs, key=_natural)}

        self.function = call


def _in_order(saved: Any, names: list[str]) -> list[str]:
    """A signature has no order, but the function that it was made from may have been saved beside it."""
    for attribute in ("serve", "__call__"):
        for function in getattr(getattr(saved, attribute, None), "concrete_functions", ()):
            leaves = tf.nest.flatten(function.structured_input_signature)
            order = [str(leaf.name) for leaf in leaves if isinstance(leaf, tf.TensorSpec)]
            if sorted(order) == sorted(names):
                return order
    return names


def _keys(structure: Any) -> list[str]:
    """Keras flattens a dict in the order of its keys."""
    is_flat = isinstance(structure, Mapping) and all(hasattr(value, "dtype") for value in structure.values())
    return sorted(structure) if is_flat else []


def _numbered(names: Sequence[str]) -> list[str]:
    """An output is named after its layer, and one layer may give several."""
    return [
        f"{name}_{names[:i].count(name)}" if names.count(name) > 1 else name for i, name in enumerate(names)
    ]


def _natural(name: str) -> tuple[str, int]:
    stem = name.rstrip("0123456789")
    return stem, int(name[len(stem) :] or -1)


def _unloadable(label: str, reason: str) -> StageError:
    remedy = "Save the whole model again, with model.save() or model.export()."
    if "safe_mode" in reason or "unsafe_deserialization" in reason:
        reason = "it has a Lambda layer, whose code would run as it loads"
        remedy = "If you trust the file, set trust_pickle=True."
    elif "Could not locate" in reason or "Unknown layer" in reason or "could not be deserialized" in reason:
        reason = reason.rpartition("Exception encountered: ")[2]
        remedy = "For a model with layers of your own, write a SavedModel with model.export()."
    return StageError(
        f"cannot load {label}: {reason.strip().partition('. ')[0][:300].rstrip('.')}.\n{remedy}"
    )
