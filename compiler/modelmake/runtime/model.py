"""The base of every format's model: a signature, and a call that is checked against it."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np

from modelmake.core.base.errors import UsageError, suggest
from modelmake.core.base.extras import how_to_install
from modelmake.core.base.long_lists import with_short_lists
from modelmake.runtime.decoding import Part, is_decoder
from modelmake.runtime.errors import InputError, MachineFault, NotOnnx, OutOfRange
from modelmake.runtime.generation import generate
from modelmake.runtime.tensors import (
    Array,
    TensorSpec,
    Values,
    describe,
)
from modelmake.stage_args.dimensions import Relations, names_of

Provider: TypeAlias = str | tuple[str, Mapping[str, Any]]
"""An execution provider's name, alone or with its options."""

CPU = "CPUExecutionProvider"
DESCRIPTION = "modelmake_description"
"""The name under which a format with no room for a whole signature holds one. See `DescribedModel`."""


def import_runtime(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except (ImportError, OSError) as error:  # OSError is from a package that opens its libraries itself.
        raise MachineFault(
            f'this model needs {module}, from the extra "{extra}", which does not import: {error}.\n'
            + how_to_install(extra)
        ) from None


class Model(ABC):
    """A loaded model. Call it with arrays, in order or by name, to get the list of its outputs."""

    path: Path

    @property
    @abstractmethod
    def inputs(self) -> list[TensorSpec]:
        """The inputs that a call must give."""

    @property
    def optional_inputs(self) -> list[TensorSpec]:
        """The inputs that have a default, and can be given by name."""
        return []

    @property
    @abstractmethod
    def outputs(self) -> list[TensorSpec]: ...

    @property
    @abstractmethod
    def metadata(self) -> dict[str, str]: ...

    @abstractmethod
    def run(self, feeds: Values) -> dict[str, Any]:
        """The outputs by name, for inputs that are known to fit."""

    @property
    def parts(self) -> dict[str, "Model"]:
        """Its graphs by name, such as an encoder and a decoder. Most models are one part, "model"."""
        return {"model": self}

    @property
    def generates(self) -> bool:
        """Whether it is a language or speech model, with the inputs and outputs that `generate` needs."""
        decoder = list(self.parts.values())[-1]
        return is_decoder(
            decoder.inputs, [spec.name for spec in decoder.outputs], has_encoder=len(self.parts) > 1
        )

    def generate(self, *, max_new_tokens: int | None = None, **inputs: Any) -> Array:
        """Decode greedily, and return the token ids as transformers' `generate` does."""
        if not self.generates:
            raise UsageError(
                f"{self.path.name} is no language model that takes input_ids and gives logits.\n"
                'Export it with a task such as "text-generation-with-past".'
            )
        return generate(decoding_parts(self), self.path, max_new_tokens, inputs)

    @property
    def session(self) -> Any:
        """For an ONNX model, the `onnxruntime.InferenceSession`. Set it to run another."""
        raise self._not_onnx("has no session")

    @session.setter
    def session(self, session: Any) -> None:
        raise self._not_onnx("has no session")

    def as_cpu(self, **options: Any) -> Self:
        """Run an ONNX model on the CPU from now on. Here and below, keywords are the provider's options."""
        return self._open([(CPU, options)])

    def as_cuda(self, device_id: int = 0, **options: Any) -> Self:
        """Run an ONNX model on an NVIDIA GPU from now on."""
        return self._open([("CUDAExecutionProvider", {"device_id": device_id, **options})])

    def as_tensorrt(self, device_id: int = 0, **options: Any) -> Self:
        """Run an ONNX model with TensorRT from now on. CUDA takes the nodes that it cannot."""
        device = {"device_id": device_id}
        return self._open(
            [("TensorrtExecutionProvider", device | options), ("CUDAExecutionProvider", device)]
        )

    def as_openvino(self, device_type: str = "GPU", **options: Any) -> Self:
        """Run an ONNX model with OpenVINO from now on, on its "CPU", "GPU" or "NPU"."""
        return self._open([("OpenVINOExecutionProvider", {"device_type": device_type, **options})])

    def _open(self, providers: Sequence[Provider]) -> Self:
        raise self._not_onnx("cannot change its provider")

    def _not_onnx(self, what: str) -> NotOnnx:
        return NotOnnx(f"{self.path.name} {what}, since ONNX Runtime does not run it.\nLoad its ONNX source.")

    def __call__(self, /, *arrays: Any, **named: Any) -> list[Any]:
        return list(self.run(self._bind(arrays, named)).values())

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(f"{s.name}: {s}" for s in side) for side in (self.inputs, self.outputs))
        return f"<{type(self).__name__} ({inputs}) -> ({outputs})>"

    def _bind(self, arrays: tuple[Any, ...], named: Values) -> Values:
        required = self.inputs
        specs = {spec.name: spec for spec in (*required, *self.optional_inputs)}
        listed = with_short_lists(", ".join(f"{s.name}: {s}" for s in required))
        takes = f"The model takes {listed or 'nothing'}."
        if len(arrays) > len(required):
            raise InputError(f"{len(arrays)} inputs were given. {takes}")
        given = {spec.name: array for spec, array in zip(required, arrays, strict=False)}
        for name in named:
            if name not in specs:
                raise InputError(f'there is no input "{name}".{suggest(name, specs)} {takes}')
            if name in given:
                raise InputError(f'input "{name}" was given twice: by position and by name.')
        given |= named
        if missing := [s.name for s in required if s.name not in given and s.dtype != "optional"]:
            raise InputError(f'input "{missing[0]}" is missing. {takes}')
        for name, value in given.items():
            if specs[name].is_tensor:
                given[name] = specs[name].cast(value)
                if not specs[name].fits(given[name].shape):
                    raise specs[name].misfit(given[name])
        return given


def decoding_parts(model: Model) -> dict[str, Part]:
    """A model's parts, as `Decoding` takes them."""
    return {name: Part(part.inputs, part.run) for name, part in model.parts.items()}


class DescribedModel(Model):
    """A model whose signature comes from a description.

    The description has `inputs` and `outputs`, as a manifest does, and maybe `dimensions` and `metadata`.
    """

    def __init__(self, path: Path, description: Mapping[str, Any]) -> None:
        self.path = path
        self._description = description
        self._inputs = [TensorSpec.described(entry) for entry in description["inputs"]]
        self._outputs = [TensorSpec.described(entry) for entry in description["outputs"]]

    @property
    def inputs(self) -> list[TensorSpec]:
        return list(self._inputs)

    @property
    def outputs(self) -> list[TensorSpec]:
        return list(self._outputs)

    @property
    def metadata(self) -> dict[str, str]:
        return dict(sorted(self._description.get("metadata", {}).items()))

    @property
    def description(self) -> Mapping[str, Any]:
        return self._description

    def check_ranges(self, feeds: Values) -> None:
        """Past a range, a runtime fails obscurely. With one name at two sizes, it may read out of bounds."""
        dimensions = self._description.get("dimensions", {})
        traced = [name for name, bounds in dimensions.items() if bounds.get("example") is not None]
        relations = Relations({spec.name: spec.shape for spec in self._inputs}, traced)
        shapes = {spec.name: np.shape(feeds[spec.name]) for spec in self._inputs}
        if fault := relations.fault(shapes):
            raise OutOfRange(fault)
        related = relations.measure(shapes)
        sizes: dict[str, int] = {}
        for spec in self._inputs:
            axes = list(zip(spec.dimension_names(), shapes[spec.name], strict=False))
            inner = [name for dim, _ in axes if dim in relations.formulas for name in names_of(dim)]
            for name, size in (*axes, *((name, related[name]) for name in inner if name in related)):
                if (bounds := dimensions.get(name)) is None:
                    continue
                if sizes.setdefault(name, size) != size:
                    raise OutOfRange(
                        f'"{name}" is {size} in input "{spec.name}", and {sizes[name]} before it.'
                    )
                if not (bounds["low"] or 0) <= size <= (bounds["high"] or size):
                    raise OutOfRange(
                        f'input "{spec.name}" is {describe(feeds[spec.name])}, but the model was built for '
                        f'"{name}" from {bounds["low"] or 1} to {bounds["high"] or "any size"}.\n'
                        "Widen its ranges, and build it again."
                    )
