"""A program that prints the first CUDA device, as "sm_89 NVIDIA L4, CUDA 13.0", or nothing if there is none.

If the driver fails, it prints the error's number alone.
"""

import ctypes
import sys

_COMPUTE_MAJOR, _COMPUTE_MINOR = 75, 76
_NO_DEVICE = 100


def first_device(driver: ctypes.CDLL) -> str:
    device, major, minor, version = (ctypes.c_int() for _ in range(4))
    name = ctypes.create_string_buffer(256)
    failed = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetAttribute(ctypes.byref(major), _COMPUTE_MAJOR, device)
        or driver.cuDeviceGetAttribute(ctypes.byref(minor), _COMPUTE_MINOR, device)
        or driver.cuDeviceGetName(name, len(name), device)
        or driver.cuDriverGetVersion(ctypes.byref(version))
    )
    if failed:
        return "" if failed == _NO_DEVICE else str(failed)
    cuda = f"{version.value // 1000}.{version.value % 1000 // 10}"
    return f"sm_{major.value}{minor.value} {name.value.decode()}, CUDA {cuda}"


if __name__ == "__main__":
    print(first_device(ctypes.CDLL(sys.argv[1])))
