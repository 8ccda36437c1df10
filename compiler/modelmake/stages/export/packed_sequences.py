"""Corrects what TorchScript's exporter makes of packed sequences.

ONNX has none. The exporter gives the lengths to the recurrent layer, and drops the packing around it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import onnx
import torch
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from modelmake.stages.torch.flat_module import FlatModule

_UNPACK = "aten::_pad_packed_sequence"


class WithLastSteps(FlatModule):
    """A model with more outputs after its own: the packed steps that its recurrent layers give.

    The exporter fails on packed steps that nothing uses, as in a model that takes only the final state.
    """

    def __init__(self, flat: FlatModule) -> None:
        super().__init__(flat.model, flat.method, flat.signature, flat.dtype)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        steps: list[Any] = []

        def note(layer: torch.nn.Module, args: Any, result: Any) -> None:
            steps.append(result[0])

        with ExitStack() as hooks:
            for layer in self.modules():
                if isinstance(layer, torch.nn.RNNBase):
                    hooks.enter_context(layer.register_forward_hook(note))
            outputs = super().forward(*tensors)
        # The layers of one stack share their batch sizes, and only its last one may go unused.
        last = {id(packed.batch_sizes): packed for packed in steps if isinstance(packed, PackedSequence)}
        return (*outputs, *(pad_packed_sequence(packed)[0] for packed in last.values()))


@contextmanager
def exact_unpacking(opset: int) -> Iterator[None]:
    """A context in which `pad_packed_sequence` ends at the longest sequence, unless it is given a length."""
    torch.onnx.register_custom_op_symbolic(_UNPACK, _unpack, opset)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch.onnx.unregister_custom_op_symbolic(_UNPACK, opset)  # type: ignore[attr-defined]


def _unpack(g: Any, data: Any, batch_sizes: Any, batch_first: Any, padding: Any, length: Any) -> Any:
    _, traced_sizes, *_, traced_length = g.original_node.inputs()
    while traced_length.node().kind() in ("aten::Int", "prim::NumToTensor", "aten::size"):
        traced_length = traced_length.node().inputsAt(0)
    data, lengths = g.op("prim::PadPacked", data, batch_sizes, outputs=2)
    lengths = g.op("Cast", lengths, to_i=onnx.TensorProto.INT64)
    if traced_length.unique() == traced_sizes.unique():
        zero = g.op("Constant", value_t=torch.tensor([0]))
        data = g.op("Slice", data, zero, g.op("ReduceMax", lengths, keepdims_i=1), zero)
    if batch_first.node().t("value").item():
        data = g.op("Transpose", data, perm_i=[1, 0, 2])
    return data, lengths
