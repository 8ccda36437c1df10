"""TensorRT engines, run on the first GPU by the `tensorrt` package or by TensorRT-RTX."""

import ctypes
import re
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from modelmake.core.tracking.importer import Importer
from modelmake.runtime.cuda import Gpu
from modelmake.runtime.errors import CannotRunHere, MachineFault, ModelError
from modelmake.runtime.library_alias import add_alias
from modelmake.runtime.model import DescribedModel, import_runtime
from modelmake.runtime.tensors import Values, dimension_name
from modelmake.stage_args.engines import TENSORRT_PACKAGES

_DTYPES = {"FLOAT": "float32", "HALF": "float16", "BF16": "bfloat16", "FP8": "float8_e4m3fn"}
_SHOWN_FAULTS = 5
_DEFAULT_STREAM = 0
_RTX_LIBRARY = "libtensorrt_rtx.so"

# TensorRT keeps plain pointers to its first logger and to each plugin's creator, for the whole process.
_loggers: list[Any] = []
_plugins: dict[Path, object] = {}


def _import_script(path: Path) -> object:
    with (importer := Importer(Path.cwd(), ".")).installed():
        return importer.import_file(str(path))


class TensorRt:
    """The library, under whichever of its names is installed."""

    def __init__(self, package: str | None = None, *, verbose: bool = False) -> None:
        installed = (name for name in TENSORRT_PACKAGES if name in sys.modules or find_spec(name))
        self.module = import_runtime(package or next(installed, TENSORRT_PACKAGES[0]), "tensorrt")
        self.is_rtx = hasattr(self.module, "ComputeCapability")
        self.name = "TensorRT-RTX" if self.is_rtx else "TensorRT"
        if not _loggers:
            if self.is_rtx and sys.platform == "linux":
                # For a plugin it opens itself by a name that its wheel lacks, and aborts if that fails.
                add_alias(_RTX_LIBRARY, f"{_RTX_LIBRARY}.{self.module.__version__.partition('.')[0]}")
            _loggers.append(_new_logger(self.module, verbose))
            self.module.init_libnvinfer_plugins(_loggers[0], "")
        self.logger = _loggers[0]

    def add_plugins(
        self, files: Sequence[str | Path], run_script: Callable[[Path], object] = _import_script
    ) -> None:
        for path in (Path(file).absolute() for file in files):
            if path in _plugins:
                continue
            if path.suffix.lower() == ".py":
                # A plugin that was written for one of its names then works with the others.
                for name in TENSORRT_PACKAGES[:2]:
                    sys.modules.setdefault(name, self.module)
                _plugins[path] = run_script(path)
            else:
                _plugins[path] = self._load_library(path)

    def faults(self) -> str:
        """The errors that it has logged since the last call, each on a line of its own."""
        lines = dict.fromkeys(re.sub(r"In \w+ at /\S+:\d+ ?", "", line) for line in self.logger.errors)
        self.logger.errors.clear()
        return "".join(f"\n  {line.strip()}" for line in list(lines)[:_SHOWN_FAULTS])

    def dtype(self, kind: Any) -> str:
        return _DTYPES.get(kind.name) or str(kind.name).lower()

    def _load_library(self, path: Path) -> object:
        """A library registers its plugins either as it is loaded, or when it is asked for them."""
        try:
            library = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise ModelError(
                f"cannot load the plugin library {path.name}: {str(error).removeprefix(f'{path}: ')}\n"
                f"It must be built for this machine, and against {self.name} {self.module.__version__}."
            ) from error
        if hasattr(library, "getCreators") or hasattr(library, "getPluginCreators"):
            # TensorRT refuses a library that also registers its plugins itself, which is then done already.
            self.module.get_plugin_registry().load_library(str(path))
        return library


class TensorRtModel(DescribedModel):
    """A TensorRT model. A call uses the first optimization profile of `engine`, the `ICudaEngine`."""

    def __init__(self, path: Path, *, plugins: Sequence[Path] = ()) -> None:
        self._library = library = TensorRt()
        self._gpu = Gpu()
        self._lock = threading.Lock()
        """The execution context holds one call's shapes and addresses, so calls take turns."""
        library.add_plugins(plugins)
        with self._gpu.in_use():
            self._runtime = library.module.Runtime(library.logger)
            self.engine = self._deserialize(path)
            self._context = self.engine.create_execution_context()
        if self._context is None:
            raise ModelError(f"{library.name} cannot prepare {path.name} to run:{library.faults()}")
        super().__init__(path, self._described())

    def run(self, feeds: Values) -> dict[str, Any]:
        self.check_ranges(feeds)
        context, library = self._context, self._library
        arrays = {spec.name: np.asarray(feeds[spec.name], spec.dtype, order="C") for spec in self.inputs}
        with self._lock, self._gpu.in_use() as stack:
            for name, array in arrays.items():
                on_host = self.engine.get_tensor_location(name) == library.module.TensorLocation.HOST
                address = array.ctypes.data if on_host else self._gpu.upload(stack, array)
                if not (
                    context.set_input_shape(name, array.shape) and context.set_tensor_address(name, address)
                ):
                    raise ModelError(f'{library.name} refuses the input "{name}":{library.faults()}')
            places = {spec.name: self._place_output(stack, spec.name, spec.dtype) for spec in self.outputs}
            self._gpu.wait()  # A copy to the GPU may return before it has arrived.
            started = context.execute_async_v3(_DEFAULT_STREAM)
            self._gpu.wait()
            if not started:
                raise ModelError(f"{library.name} failed:{library.faults()}")
            return {
                s.name: self._gpu.download(places[s.name].address, s.dtype, places[s.name].shape)
                for s in self.outputs
            }

    def _deserialize(self, path: Path) -> Any:
        library, serialized = self._library, path.read_bytes()
        if library.is_rtx and len(serialized) >= (size := self._runtime.engine_header_size):
            validity, reasons = self._runtime.get_engine_validity(serialized[:size])
            kinds = library.module.EngineInvalidityDiagnostics.__members__
            named = [name.lower().replace("_", " ") for name, bit in kinds.items() if int(reasons) & int(bit)]
            # Where CUDA itself fails, as with a driver that is too old, it names no reason and only logs.
            named += (errors := re.findall(r"cudaError \d+: ([^)]*)", library.faults()))
            if (
                validity == library.module.EngineValidity.INVALID
                and named
                and "malformed engine" not in named
            ):
                is_fault = errors or any("cuda" in reason or "memory" in reason for reason in named)
                kind = MachineFault if is_fault else CannotRunHere
                raise kind(f"{library.name} cannot run this engine on this GPU: {', '.join(named)}")
        engine = self._runtime.deserialize_cuda_engine(serialized)
        if engine is None:
            raise ModelError(
                f"{library.name} cannot load {path.name}:{library.faults()}\n"
                "An engine needs its plugins, in plugins=, and the release of TensorRT that built it."
            )
        return engine

    def _described(self) -> dict[str, Any]:
        engine = self.engine
        description: dict[str, Any] = {"inputs": [], "outputs": [], "dimensions": {}}
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            shape = [None if size < 0 else size for size in engine.get_tensor_shape(name)]
            entry = {
                "name": name,
                "dtype": self._library.dtype(engine.get_tensor_dtype(name)),
                "shape": shape,
            }
            is_input = engine.get_tensor_mode(name) == self._library.module.TensorIOMode.INPUT
            description["inputs" if is_input else "outputs"].append(entry)
            if is_input and None in shape:
                lowest, _, highest = engine.get_tensor_profile_shape(name, 0)
                for axis, bounds in enumerate(zip(lowest, highest, strict=True)):
                    description["dimensions"][dimension_name(name, axis)] = dict(
                        zip(("low", "high"), bounds, strict=True)
                    )
        return description

    def _place_output(self, stack: ExitStack, name: str, dtype: str) -> Any:
        """Memory for an output. Where its shape depends on values, TensorRT asks for it during the run."""
        gpu, base = self._gpu, self._library.module.IOutputAllocator

        class Place(base):  # type: ignore[misc,valid-type]
            def __init__(self, shape: Sequence[int]) -> None:
                base.__init__(self)
                self.address, self.shape = 0, tuple(shape)

            def reallocate_output(self, name: str, memory: Any, size: int, alignment: int) -> int:
                self.address = gpu.allocate(stack, size)
                return self.address

            def reallocate_output_async(
                self, name: str, memory: Any, size: int, alignment: int, stream: Any
            ) -> int:
                return self.reallocate_output(name, memory, size, alignment)

            def notify_shape(self, name: str, shape: Sequence[int]) -> None:
                self.shape = tuple(shape)

        place = Place(self._context.get_tensor_shape(name))
        if any(size < 0 for size in place.shape):
            self._context.set_output_allocator(name, place)
        else:
            place.address = gpu.allocate(stack, int(np.prod(place.shape)) * np.dtype(dtype).itemsize)
        self._context.set_tensor_address(name, place.address)
        return place


def _new_logger(trt: Any, verbose: bool) -> Any:
    levels = trt.ILogger.Severity

    class Logger(trt.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(levels.ERROR):
                self.errors.append(message)
            if verbose and int(severity) <= int(levels.INFO):
                print(message)

    return Logger()
