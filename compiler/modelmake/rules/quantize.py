"""The rule that makes an ONNX model smaller, and checks how much quality it loses."""

from collections.abc import Sequence
from typing import Literal, Unpack, get_args

from modelmake.rules.actions.quantization import narrow, quantized_artifact
from modelmake.rules.actions.verify import QualityGate
from modelmake.rules.base.keyword_checker import as_list
from modelmake.rules.base.rule import Artifact, Data, Rule, Source, Target
from modelmake.rules.inputs.onnx_source import onnx_source, source_label
from modelmake.rules.inputs.samples import CalibrationOptions, calibration_input
from modelmake.rules.keywords.limits import checked_limits
from modelmake.rules.keywords.options import OnnxOptions
from modelmake.stage_args.quantize import QuantizeMode


class QuantizeOptions(OnnxOptions, CalibrationOptions, total=False):
    """The keywords of every rule that makes ONNX, and those that say how to read `calibration`."""


def quantize(
    name: str,
    source: Source,
    *,
    mode: Literal["fp16", "int8-dynamic", "int8"] = "int8-dynamic",
    calibration: Data | Sequence[Data] | None = None,
    min_cosine: float = 0.99,
    min_agreement: float | None = None,
    min_channel_cosine: float | None = None,
    judge: str | Sequence[str] | None = None,
    per_channel: bool = True,
    exclude: str | Sequence[str] | None = None,
    **options: Unpack[QuantizeOptions],
) -> Target:
    """Store weights, and compute, in a narrower type. Inputs and outputs keep theirs.

    Args:
        name: The target's name.
        source: A target, a target's name, or the location of an ONNX file.
        mode: "fp16", which leaves in float32 what float16 cannot hold; "int8-dynamic", which finds the range
            of each activation as it runs; or "int8", which fixes them from `calibration`, in the QDQ format.
        calibration: Real inputs: `.npz` files, "file.py:fn", a folder of images, a CSV, TSV, JSON Lines or
            Parquet file, or the name or folder of a `datasets` data set.
        min_cosine: The build fails if a float output is further than this from the source's, on any sample.
        min_agreement: The least share of choices that must equal the source's: integer and boolean outputs,
            and a classifier's best class. By default 0.8.
        min_channel_cosine: The least cosine of each channel, over all samples and without its mean.
        judge: The outputs that these limits apply to, as names or globs. The others must only be finite.
            By default, all but key-value caches.
        per_channel: One scale for each output channel of a weight, not one for the whole.
        exclude: Layers that stay as they are, by node name, operator, weight name or module. Globs work.
            After a merge, "part:module" is that module in one part only.
    """
    rule = Rule(quantize, name, options, QuantizeOptions)
    source_label(rule, source)
    rule.choice("mode", mode, get_args(QuantizeMode))
    if mode == "int8" and calibration is None:
        raise rule.error(
            'mode="int8" needs calibration data, to find the range of each activation.\n'
            'Give calibration="data/*.npz" or "file.py:fn", or use mode="int8-dynamic", which needs none.'
        )
    limits = checked_limits(rule, min_cosine, min_agreement, min_channel_cosine, judge)
    per_channel = rule.flag("per_channel", per_channel, default=True)
    patterns = list(exclude) if isinstance(exclude, set) else as_list(exclude)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise rule.error(f"exclude must be a list of names, not {exclude!r}.")
    excluded = sorted(map(str, patterns))

    def plan() -> Artifact:
        model = onnx_source(rule, source)
        data = calibration_input(rule, calibration, model.linked, graph=model.graph)
        narrowed = narrow(rule, model, mode, per_channel=per_channel, exclude=excluded, calibration=data)
        gate = QualityGate(limits.replace(in_16_bits=mode == "fp16"), data)
        return quantized_artifact(rule, model, narrowed, gate)

    return rule.declare(plan)
