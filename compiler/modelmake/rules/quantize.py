"""The rule that makes an ONNX model smaller, and checks how much quality it loses."""

from collections.abc import Sequence
from typing import Literal, Unpack, get_args

from modelmake.rules.actions.quantization import narrow, quantized_artifact
from modelmake.rules.actions.verify import QualityGate
from modelmake.rules.base.keyword_checker import as_unordered_list
from modelmake.rules.base.rule import Artifact, Data, Rule, Source, Target
from modelmake.rules.inputs.onnx_source import onnx_source, source_label
from modelmake.rules.inputs.samples import CalibrationOptions, calibration_input, own_samples
from modelmake.rules.keywords.limits import checked_limits
from modelmake.rules.keywords.options import OnnxOptions
from modelmake.stage_args.quantize import CalibrationMethod, QuantizeMode, Scheme


class QuantizeOptions(OnnxOptions, CalibrationOptions, total=False):
    """The keywords of every rule that makes ONNX, and those that say how to read `calibration`."""


def quantize(
    name: str,
    source: Source,
    *,
    mode: Literal["fp16", "int8-dynamic", "int8", "int8-weights", "int4"] = "int8-dynamic",
    calibration: Data | Sequence[Data] | None = None,
    min_cosine: float = 0.99,
    min_agreement: float | None = None,
    min_channel_cosine: float | None = None,
    max_kl: float | None = None,
    judge: str | Sequence[str] | None = None,
    per_channel: bool = True,
    exclude: str | Sequence[str] | None = None,
    auto_exclude: bool = False,
    block_size: int = 32,
    symmetric: bool = False,
    portable: bool = True,
    calibration_method: Literal["minmax", "percentile"] = "minmax",
    **options: Unpack[QuantizeOptions],
) -> Target:
    """Store weights, and compute, in a narrower type. Inputs and outputs keep theirs.

    Args:
        name: The target's name.
        source: A target, a target's name, or the location of an ONNX file.
        mode: "fp16", which leaves in float32 what float16 cannot hold; "int8-dynamic", which finds the range
            of each activation as it runs; "int8", which fixes them from `calibration`, in the QDQ format; or
            "int8-weights" or "int4", which round only the weights.
        calibration: Real inputs: `.npz` files, "file.py:fn", a folder of images, a CSV, TSV, JSON Lines or
            Parquet file, or the name or folder of a `datasets` data set.
        min_cosine: The build fails if a float output is further than this from the source's, on any sample.
        min_agreement: The least share of choices that must equal the source's: integer and boolean outputs,
            and a classifier's best class. By default 0.8.
        min_channel_cosine: The least cosine of each channel, over all samples and without its mean.
        max_kl: For a language model, in place of those: the most that its distribution of the next token may
            diverge from the source's, on average. By default 1.0.
        judge: The outputs that these limits apply to, as names or globs. The others must only be finite.
            By default, all but key-value caches.
        per_channel: One scale for each output channel of a weight, not one for the whole.
        exclude: Layers that stay as they are, by node name, operator, weight name or module. Globs work.
            After a merge, "part:module" is that module in one part only.
        auto_exclude: Also leave in float32 the fewest layers that can be found for the limits to hold.
        block_size: For "int8-weights" and "int4", the number of weights that share a scale.
        symmetric: For the same modes, store no zero points. That is smaller, and loses more.
        portable: False gives "int8-dynamic" and "int8" signed weights of the full range. They are faster
            or more exact, but overflow on x86 processors without VNNI.
        calibration_method: For "int8". "percentile" leaves the rarest values out of each range.
    """
    rule = Rule(quantize, name, options, QuantizeOptions)
    source_label(rule, source)
    rule.choice("mode", mode, get_args(QuantizeMode))
    if mode == "int8" and calibration is None:
        raise rule.error(
            'mode="int8" needs calibration data, to find the range of each activation.\n'
            'Give calibration="data/*.npz" or "file.py:fn", or use mode="int8-dynamic", which needs none.'
        )
    limits = checked_limits(rule, min_cosine, min_agreement, min_channel_cosine, judge, max_kl)
    scheme = Scheme(
        mode=mode,
        per_channel=rule.flag("per_channel", per_channel, default=True),
        portable=rule.flag("portable", portable, default=True),
        block_size=rule.expect("block_size", block_size, int, "a count"),
        symmetric=rule.flag("symmetric", symmetric, default=False),
    )
    rule.choice("calibration_method", calibration_method, get_args(CalibrationMethod))
    _check_scheme(rule, scheme, calibration_method)
    is_searched = rule.flag("auto_exclude", auto_exclude, default=False)
    patterns = as_unordered_list(exclude)
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise rule.error(f"exclude must be a list of names, not {exclude!r}.")
    excluded = sorted(patterns)

    def plan() -> Artifact:
        model = onnx_source(rule, source)
        own_samples(rule, model.graph)
        data = calibration_input(rule, calibration, model.linked, graph=model.graph)
        gate = QualityGate(limits.replace(in_16_bits=mode == "fp16"), data)
        narrowed = narrow(
            rule,
            model,
            scheme,
            exclude=excluded,
            calibration=data,
            method=calibration_method,
            until=gate if is_searched else None,
        )
        return quantized_artifact(rule, model, narrowed, gate)

    return rule.declare(plan, source=source)


def _check_scheme(rule: Rule, scheme: Scheme, calibration_method: CalibrationMethod) -> None:
    default = Scheme(mode=scheme.mode)
    for keyword, is_given, modes in (
        ("block_size", scheme.block_size != default.block_size, ("int4", "int8-weights")),
        ("symmetric", scheme.symmetric, ("int4", "int8-weights")),
        ("portable", not scheme.portable, ("int8-dynamic", "int8")),
        ("calibration_method", calibration_method != "minmax", ("int8",)),
    ):
        if is_given and scheme.mode not in modes:
            wanted = " or ".join(f'"{mode}"' for mode in modes)
            raise rule.error(f'{keyword} is for mode={wanted}, and not for "{scheme.mode}". Leave it out.')
    if scheme.block_size not in (16, 32, 64, 128, 256):
        raise rule.error(f"block_size must be 16, 32, 64, 128 or 256, not {scheme.block_size!r}.")
