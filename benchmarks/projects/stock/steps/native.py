"""Convert the network to TFLite and ExecuTorch with the stock converters: `python -m steps.native`."""

from pathlib import Path

import torch
from part import Part
from parts import net


def to_tflite(part: Part, output: str) -> None:
    import litert_torch

    litert_torch.convert(part.module.eval(), tuple(part.inputs.values()), enable_x64=True).export(output)


def to_executorch(part: Part, output: str) -> None:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    program = torch.export.export(part.module.eval(), tuple(part.inputs.values()))
    edge = to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()])
    Path(output).write_bytes(edge.to_executorch().buffer)


if __name__ == "__main__":
    to_tflite(net(), "stock.tflite")
    to_executorch(net(), "stock.pte")
