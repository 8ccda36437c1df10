"""A stand-in for the `tensorrt` package on a GPU. It parses with TensorRT-RTX, and runs with ONNX Runtime.

It shows that our side of a run is put together right. It cannot show that TensorRT behaves like this.
"""

import ctypes
import os
import pickle
from pathlib import Path

import numpy as np
import onnxruntime
import tensorrt_rtx_bindings as real

__version__ = "10.0.simulated"
_parsed = {}


def __getattr__(name):
    if name == "ComputeCapability":
        raise AttributeError(name)
    return getattr(real, name)


def like(model):
    """Allow a class only the public names that the real one has."""

    def check(stand_in):
        assert {name for name in vars(stand_in) if not name.startswith("_")} <= set(dir(model))
        return stand_in

    return check


class OnnxParser(real.OnnxParser):
    def parse_from_file(self, path):
        _parsed["model"] = Path(path).read_bytes()
        return super().parse_from_file(path)


class Builder(real.Builder):
    def create_optimization_profile(self):
        return _parsed.setdefault("profile", super().create_optimization_profile())

    def build_serialized_network(self, network, config):
        inputs = [network.get_input(index) for index in range(network.num_inputs)]
        outputs = [network.get_output(index) for index in range(network.num_outputs)]
        tensors = {t.name: (t.dtype.name, tuple(t.shape)) for t in inputs + outputs}
        bounds = {t.name: list(map(tuple, _parsed["profile"].get_shape(t.name))) for t in inputs}
        return pickle.dumps((_parsed["model"], tensors, bounds))


@like(real.Runtime)
class Runtime:
    def __init__(self, logger):
        self.logger = logger

    def deserialize_cuda_engine(self, serialized):
        return Engine(*pickle.loads(serialized))


@like(real.ICudaEngine)
class Engine:
    def __init__(self, model, tensors, bounds):
        self._session, self._tensors, self._bounds = onnxruntime.InferenceSession(model), tensors, bounds
        self.num_io_tensors = len(tensors)

    def create_execution_context(self):
        return Context(self)

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_dtype(self, name):
        return real.DataType.__members__[self._tensors[name][0]]

    def get_tensor_shape(self, name):
        return real.Dims(self._tensors[name][1])

    def get_tensor_mode(self, name):
        return real.TensorIOMode.INPUT if name in self._bounds else real.TensorIOMode.OUTPUT

    def get_tensor_location(self, name):
        return real.TensorLocation.DEVICE

    def get_tensor_profile_shape(self, name, profile):
        return list(map(real.Dims, self._bounds[name]))


@like(real.IExecutionContext)
class Context:
    """The first dimension of each output is the first input's. Any other is known only after a run."""

    def __init__(self, engine):
        self.engine, self._shapes, self._addresses, self._allocators = engine, {}, {}, {}

    def set_input_shape(self, name, shape):
        self._shapes[name] = tuple(shape)
        return True

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return True

    def set_output_allocator(self, name, allocator):
        self._allocators[name] = allocator

    def get_tensor_shape(self, name):
        first, *rest = self.engine.get_tensor_shape(name)
        return real.Dims([next(iter(self._shapes.values()))[0] if first < 0 else first, *rest])

    def execute_async_v3(self, stream):
        feeds = {}
        for name, shape in self._shapes.items():
            feeds[name] = array = np.empty(shape, real.nptype(self.engine.get_tensor_dtype(name)))
            ctypes.memmove(array.ctypes.data, self._addresses[name], array.nbytes)
        session = self.engine._session
        for output, array in zip(session.get_outputs(), session.run(None, feeds), strict=True):
            address = self._addresses[output.name]
            if allocator := self._allocators.get(output.name):
                address = allocator.reallocate_output_async(output.name, address, array.nbytes, 256, stream)
                allocator.notify_shape(output.name, real.Dims(array.shape))
            array += array.dtype.type(os.environ.get("SIMULATED_FAULT", 0))
            ctypes.memmove(address, array.ctypes.data, array.nbytes)
        return True
