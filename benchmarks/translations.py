"""How long our translations of some operators take to run, beside torch's, which are wrong at their edges.

python -m benchmarks.translations [--rounds 3]
"""

import argparse
from collections.abc import Callable
from functools import partial

import onnx_ir as ir
import onnxruntime
import torch
from onnx_ir.passes.common import InlinePass
from torch.onnx._internal.exporter import _core
from torch.onnx._internal.exporter._registration import ONNXRegistry

from benchmarks.exports import in_turns
from benchmarks.tables import table, timed
from modelmake.stages.export.translations import registry_for
from modelmake.stages.onnx.simplify import simplify

OPSET, SHAPE = 20, (5, 20_000)
Operator = Callable[[torch.Tensor], torch.Tensor]
OPERATORS: dict[str, tuple[Operator, torch.dtype]] = {
    "`logsigmoid`": (torch.nn.functional.logsigmoid, torch.float32),
    "`log1p`": (torch.log1p, torch.float32),
    "float `%`": (lambda x: x % 0.7, torch.float32),
    "int64 `sum`": (lambda x: x.sum(-1), torch.int64),
    "`logcumsumexp`": (lambda x: x.logcumsumexp(-1), torch.float32),
}


class Alone(torch.nn.Module):
    def __init__(self, operator: Operator) -> None:
        super().__init__()
        self.operator = operator

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.operator(x)


def runner(operator: Operator, x: torch.Tensor, registry: ONNXRegistry) -> Callable[[], object]:
    """A function that runs the exported operator on `x`, on one thread."""
    program = torch.export.export(Alone(operator), (x,))
    model = _core.export(program, registry=registry, verbose=False, optimize=False, opset_version=OPSET).model
    InlinePass()(model)
    simplify(model)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString(), options)
    return partial(session.run, None, {"x": x.numpy()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    registries, rows = (ONNXRegistry.from_torchlib(OPSET), registry_for(OPSET, None)), []
    torch.manual_seed(0)
    for name, (operator, dtype) in OPERATORS.items():
        x = (10 * torch.rand(SHAPE)).to(dtype)
        runners = [runner(operator, x, registry) for registry in registries]
        sides = zip(*(in_turns(runners) for _ in range(rounds)), strict=True)
        rows.append([name, *map(timed, sides)])
    print(table(["operator", "torch's translation", "ours"], rows))


if __name__ == "__main__":
    main()
