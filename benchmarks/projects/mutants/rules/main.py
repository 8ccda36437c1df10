"""The models of models.json in each precision, and each file under mutants/, checked as its original."""

import json
from pathlib import Path

from modelmake import Target, export, quantize
from modelmake.rules.actions.onnx_artifact import onnx_artifact
from modelmake.rules.actions.quantization import Narrowed, fold, quantized_artifact
from modelmake.rules.actions.verify import QualityGate, eager_reference
from modelmake.rules.base.rule import Artifact, Rule
from modelmake.rules.inputs.onnx_source import import_file
from modelmake.rules.keywords.options import OnnxOptions
from modelmake.stage_args.quantize import Scheme
from modelmake.stage_args.verify import QualityLimits

HERE = Path(__file__).parent.parent


def mutant(name: str, file: Path, **limits: float) -> Target:
    """No public rule damages a model, so this one stands in for a faulty converter."""
    model, precision, _ = file.stem.split(".")
    rule = Rule(mutant, name, {}, OnnxOptions)

    def plan() -> Artifact:
        damaged, source = import_file(rule, "file", file), rule.artifact(f"{model}.float")
        if precision == "float":
            reference, inherited = eager_reference(source.torch), source.onnx.inherited
            return onnx_artifact(rule, damaged.graph, damaged.weights, reference, inherited=inherited)
        narrowed = Narrowed(
            Scheme(mode=precision), damaged.graph, damaged.weights, fold(rule, source.onnx, precision)
        )
        data = rule.artifact(f"{model}.{precision}").onnx.inherited.samples
        gate = QualityGate(QualityLimits(**limits, in_16_bits=precision == "fp16"), data)
        return quantized_artifact(rule, source.onnx, narrowed, gate)

    return rule.declare(plan)


for name, keywords in json.loads((HERE / "models.json").read_text()).items():
    source = export(f"{name}.float", **keywords["export"])
    for mode in ("fp16", "int8-dynamic", "int8"):
        quantize(f"{name}.{mode}", source, mode=mode, **keywords["quantize"])
for file in sorted(HERE.glob("mutants/*.onnx")):
    mutant(file.stem, file)
    # A target that fails has no figures, and this one fails only if a channel is constant.
    mutant(f"{file.stem}.figures", file, min_cosine=-1)
