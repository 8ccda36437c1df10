"""Exports TorchScript with torch's older exporter, the only one that keeps its loops and branches."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import torch

from modelmake.core.base.errors import StageError
from modelmake.stages.torch.flat_module import FlatModule
from modelmake.stages.torch.load import ScriptedFunction

NEWEST_OPSET = 20


def is_scripted(module: torch.nn.Module) -> bool:
    return any(isinstance(part, torch.jit.ScriptModule | ScriptedFunction) for part in module.modules())


def export(
    flat: FlatModule, sizes: Mapping[str, int], opset: int, folder: Path
) -> tuple[ir.Model, list[str]]:
    """The model and the names of its outputs."""
    inputs = flat.signature.inputs
    names = list(flat.named_outputs(flat.signature.examples(sizes)))
    path = folder / "scripted.onnx"
    try:
        torch.onnx.export(
            # The exporter's own tracer refuses a scripted module inside a plain one.
            torch.jit.trace(flat, flat.signature.examples(sizes), check_trace=False),  # type: ignore[no-untyped-call]
            flat.signature.examples(sizes),
            str(path),
            dynamo=False,
            opset_version=opset,
            do_constant_folding=False,
            training=torch.onnx.TrainingMode.PRESERVE,
            input_names=[spec.name for spec in inputs],
            dynamic_axes={s.name: {a: d for a, d in enumerate(s.dims) if isinstance(d, str)} for s in inputs},
        )
    except RuntimeError as error:
        raise StageError(
            f"the TorchScript model cannot be exported: {str(error).strip().splitlines()[0]}\n"
            'Export the Python module that it was made from, with model="file.py:Name".'
        ) from error
    model = ir.from_proto(onnx.load(path))
    # The TorchScript exporter drops the inputs that nothing uses.
    present = {value.name: value for value in model.graph.inputs}
    model.graph.inputs.clear()
    for spec in inputs:
        dtype = ir.DataType.from_numpy(np.dtype(spec.dtype))
        model.graph.inputs.append(present.get(spec.name) or ir.val(spec.name, dtype, spec.dims))
    return model, names
