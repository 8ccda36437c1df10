"""The errors of loading and running a model."""

from modelmake.core.base.errors import ModelmakeError, UsageError


class InputError(UsageError, ValueError):
    """The arguments do not fit the model's inputs."""


class NotOnnx(UsageError, AttributeError):
    """The error for an attribute that only a model run by ONNX Runtime has."""


class ModelError(ModelmakeError, RuntimeError):
    """The runtime refuses a model, or fails while it runs it."""


class OutOfRange(InputError, ModelError):
    """A size is not one that the model was built for."""


class CannotRunHere(ModelError):
    """The model may be sound, but this machine lacks a provider or a kernel for it."""


class MachineFault(CannotRunHere):
    """A driver or a system library failed. No key covers those, so the next try may succeed."""
