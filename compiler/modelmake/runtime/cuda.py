"""Memory on the first GPU, through the CUDA driver alone, so that an engine needs no other package."""

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

import numpy as np

from modelmake.runtime.errors import MachineFault, ModelError
from modelmake.runtime.tensors import Array


class Gpu:
    def __init__(self) -> None:
        device, self._context = c_int(), c_void_p()
        try:
            self._driver = ctypes.CDLL("libcuda.so.1")
            self._call("cuInit", 0)
            self._call("cuDeviceGet", byref(device), 0)
            # The primary context is the one that TensorRT, and torch or CuPy beside it, work in.
            self._call("cuDevicePrimaryCtxRetain", byref(self._context), device)
        except (OSError, ModelError) as error:
            raise MachineFault(
                f"a TensorRT engine needs an NVIDIA GPU, and none is usable: {error}"
            ) from None

    @contextmanager
    def in_use(self) -> Iterator[ExitStack]:
        """Make this the current thread's GPU. What is allocated on the stack is freed afterwards."""
        self._call("cuCtxPushCurrent_v2", self._context)
        with ExitStack() as stack:
            stack.callback(self._driver.cuCtxPopCurrent_v2, byref(c_void_p()))
            yield stack

    def allocate(self, stack: ExitStack, size: int) -> int:
        address = c_uint64()
        # TensorRT takes a null address for a tensor that was not set, even if it is empty.
        self._call("cuMemAlloc_v2", byref(address), c_size_t(max(size, 1)))
        stack.callback(self._driver.cuMemFree_v2, address)
        return address.value

    def upload(self, stack: ExitStack, array: Array) -> int:
        address = self.allocate(stack, array.nbytes)
        if array.nbytes:
            self._call(
                "cuMemcpyHtoD_v2", c_uint64(address), c_void_p(array.ctypes.data), c_size_t(array.nbytes)
            )
        return address

    def download(self, address: int, dtype: str, shape: tuple[int, ...]) -> Array:
        array = np.empty(shape, dtype)
        if array.nbytes:
            self._call(
                "cuMemcpyDtoH_v2", c_void_p(array.ctypes.data), c_uint64(address), c_size_t(array.nbytes)
            )
        return array

    def wait(self) -> None:
        self._call("cuCtxSynchronize")

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._driver, function)(*arguments):
            raise ModelError(f"{function} gave CUDA error {status}")
