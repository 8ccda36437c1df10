"""Each task's artifacts, and each file under mutants/ as one more, checked as the one that it damages."""

import json
from pathlib import Path

from modelmake import Target, export, quantize
from modelmake.rules.declaration import Rule
from modelmake.rules.onnx_artifact import (
    OnnxOptions,
    QualityGate,
    eager_reference,
    model_reference,
    onnx_artifact,
)
from modelmake.rules.onnx_source import import_file
from modelmake.rules.target import Artifact

HERE = Path(__file__).parent.parent


def mutant(file: Path) -> Target:
    """No public rule damages a model, so this one stands in for a faulty converter."""
    task, precision, _ = file.stem.split(".")
    rule = Rule(mutant, file.stem, {}, OnnxOptions)

    def plan() -> Artifact:
        damaged, source = import_file(rule, "file", file), rule.artifact(f"{task}.float")
        is_lossy = precision != "float"
        return onnx_artifact(
            rule,
            damaged.graph,
            damaged.weights,
            model_reference(source.onnx) if is_lossy else eager_reference(source.torch),
            samples=source.onnx.samples,
            gate=QualityGate({"in_16_bits": precision == "fp16"}, None) if is_lossy else None,
        )

    return rule.declare(plan)


for task, signature in json.loads((HERE / "signatures.json").read_text()).items():
    samples = f"samples/{task}"
    source = export(
        f"{task}.float",
        model="tasks.py:make",
        config={"task": task},
        weights=f"{task}.pt",
        samples=samples,
        **signature,
    )
    quantize(f"{task}.fp16", source, mode="fp16")
    quantize(f"{task}.int8-dynamic", source, mode="int8-dynamic")
    quantize(f"{task}.int8", source, mode="int8", calibration=f"calibration/{task}.npz")
for file in sorted(HERE.glob("mutants/*.onnx")):
    mutant(file)
