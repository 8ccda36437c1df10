"""ExecuTorch programs, run by its Python bindings."""

import json
import re
import threading
from pathlib import Path
from typing import Any

import numpy as np

from modelmake.runtime.errors import CannotRunHere, ModelError
from modelmake.runtime.model import DESCRIPTION, DescribedModel, import_runtime
from modelmake.runtime.tensors import Values

# In the order of ExecuTorch's ScalarType.
_DTYPES = dict(enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")))
_DTYPES |= {11: "bool", 15: "bfloat16"}
_OPERATOR_MISSING = re.compile(r"0x:?14\b")


class ExecuTorchModel(DescribedModel):
    """An ExecuTorch model. A call runs `forward` of `program`, the `executorch.runtime.Program`."""

    def __init__(self, path: Path, *, threads: int = 0) -> None:
        self._torch = import_runtime("torch", "executorch")
        self._lock = threading.Lock()
        """The method's memory is planned for one call, so calls take turns."""
        runtime = import_runtime("executorch.runtime", "executorch").Runtime.get()
        if threads:
            # The process has one pool, and only this sets its size.
            import_runtime(
                "executorch.extension.pybindings.portable_lib", "executorch"
            )._unsafe_reset_threadpool(threads)
        try:
            self.program = runtime.load_program(path)
            if "forward" not in self.program.method_names:
                raise ModelError("it has no method forward")
            self._forward = self.program.load_method("forward")
        except RuntimeError as error:
            if _OPERATOR_MISSING.search(str(error)):
                raise CannotRunHere(
                    f"ExecuTorch's bindings have no kernel for {_missing(path, runtime)}"
                ) from None
            raise ModelError(f"ExecuTorch cannot load {path.name}: {error}") from error
        if DESCRIPTION in self.program.method_names:
            super().__init__(path, json.loads(self.program.load_method(DESCRIPTION).execute([])[0]))
        else:
            super().__init__(path, _described(self._forward.metadata))

    def run(self, feeds: Values) -> dict[str, Any]:
        self.check_ranges(feeds)
        with self._lock:
            try:
                results = self._forward.execute([self._tensor(feeds[spec.name]) for spec in self.inputs])
            except RuntimeError as error:
                raise ModelError(f"ExecuTorch failed: {error}") from error
            return {s.name: self._array(result) for s, result in zip(self.outputs, results, strict=True)}

    def _tensor(self, array: Any) -> Any:
        array = np.array(array, order="C")
        if array.dtype.name == "bfloat16":
            return self._torch.from_numpy(array.view(np.int16)).view(self._torch.bfloat16)
        return self._torch.from_numpy(array)

    def _array(self, tensor: Any) -> Any:
        if tensor.dtype == self._torch.bfloat16:
            return tensor.view(self._torch.int16).numpy().view("bfloat16").copy()
        return tensor.numpy().copy()


def _missing(path: Path, runtime: Any) -> str:
    from executorch.exir._serialize._program import deserialize_pte_binary

    plans = deserialize_pte_binary(path.read_bytes()).program.execution_plan
    names = {f"{op.name}.{op.overload}".rstrip(".") for plan in plans for op in plan.operators}
    return ", ".join(sorted(names - runtime.operator_registry.operator_names))


def _described(method: Any) -> dict[str, Any]:
    """A program from elsewhere has no names, and tells only the highest size of each dimension."""
    sides = {
        "input": map(method.input_tensor_meta, range(method.num_inputs())),
        "output": map(method.output_tensor_meta, range(method.num_outputs())),
    }
    return {
        f"{side}s": [
            {
                "name": f"{side}_{i}",
                "dtype": _DTYPES.get(t.dtype(), "unknown"),
                "shape": [None] * len(t.sizes()),
            }
            for i, t in enumerate(tensors)
        ]
        for side, tensors in sides.items()
    }
